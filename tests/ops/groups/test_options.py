"""`size` left out, `skip_id` and ids of several axes, which the group operators share."""

import pickle

import numpy as np
import pytest

import opwright as ow
from opwright.backends.cpu.runtime import cpython, replay
from opwright.ops.groups.slots import _group_slots

RNG = np.random.default_rng(17)
CUBE, MASK = RNG.normal(size=(3, 4, 5)), RNG.integers(-1, 3, (4, 5))
SUMS = np.stack([CUBE[:, group == MASK].sum(1) for group in range(3)], 1)


def test_slots():
    ow.testing.check_operator(_group_slots)


def test_size_is_the_greatest_id_plus_one():
    assert ow.group_reduce([1.0, 2.0, 4.0], [3, 0, 3]).tolist() == [2, 0, 0, 5]
    assert ow.group_reduce([1.0, 2.0], [True, False]).tolist() == [2, 1]
    assert ow.group_reduce(np.zeros((0, 2)), []).shape == (0, 2)
    assert ow.group_softmax([1.0, 1.0], [4, 4]).tolist() == [0.5, 0.5]
    assert ow.gather_reduce([1.0, 2.0], [1, 1], [0, 1]).tolist() == [2, 2]
    assert ow.Groups([5, 0]).size == 6


@pytest.mark.parametrize("dtype", ["int64", "int16"])
def test_a_missing_size_is_found_in_the_replay(dtype, monkeypatch):
    values, ids = RNG.normal(size=(2, 60)), RNG.integers(20, size=60).astype(dtype)

    def check(greatest):
        ids[5] = greatest
        expected = [np.bincount(ids, row) for row in values]
        np.testing.assert_allclose(ow.group_reduce(values, ids, axis=-1), expected, atol=1e-12)

    check(21)
    with monkeypatch.context() as patch:
        if replay.IS_ON and cpython.api():
            patch.setattr("opwright.ops.groups.options._replayed", None)
        for greatest in range(22, 27):
            check(greatest)
    ids[5] = -1
    with pytest.raises(ow.IndexRangeError, match=r"group_reduce: ids holds -1 at position 5.*skip_id=-1"):
        ow.group_reduce(values, ids, axis=-1)
    assert ow.group_reduce(values[:, :0], ids[:0], axis=-1).shape == (2, 0)
    assert ow.with_backend(ow.group_reduce, "reference")(values[0], abs(ids)).shape == (abs(ids).max() + 1,)


@pytest.mark.parametrize("greatest", [10**12, 2**63 - 1])
def test_a_replay_refuses_sparse_ids(greatest):
    assert ow.group_reduce(np.ones(2), np.array([0, 2])).tolist() == [1, 0, 1]
    with pytest.raises(ow.IndexRangeError, match=f"holds {greatest}, which would leave"):
        ow.group_reduce(np.ones(2), np.array([0, greatest]))


@pytest.mark.parametrize("bad", [3, 4, -2, 2**40])
@pytest.mark.parametrize("given", [{"skip_id": -1}, {"padding_idx": 0}, {"skip_id": -1, "padding_idx": 0}])
def test_a_bad_id_that_is_met_late_is_reported_against_the_size_given(bad, given):
    fused = ow.fuse(lambda x, sources, ids: ow.gather_reduce(x, sources, ids, size=3, **given))
    with pytest.raises(ow.IndexRangeError, match=r"ids holds .* at position 1; expected values in \[0, 3\)"):
        fused(np.ones(2), np.array([0, 1]), np.array([2, bad]))


@pytest.mark.parametrize(
    ("dtype", "skip_id"), [("int8", -1), ("uint8", 255), ("int64", -(2**63)), ("uint64", 2**64 - 1), ("int32", 1)]
)
def test_skip_id(dtype, skip_id):
    values, ids = np.array([1.0, np.nan, 4.0, 8.0]), np.array([2, skip_id, 0, 2], dtype)
    for given, options in (ids, {"skip_id": skip_id}), (ow.Groups(ids, skip_id=skip_id), {}):
        assert ow.group_reduce(values, given, **options).tolist() == [4, 0, 9]
        assert ow.group_reduce(values, given, size=3, reduce="argmax", **options).tolist() == [2, -1, 3]
        assert ow.group_softmax(values * 0, given, **options).tolist() == [0.5, 0, 1, 0.5]
        assert ow.gather_reduce(values, [3, 1, 0, 0], given, **options).tolist() == [1, 0, 9]
    assert ow.group_reduce(values[:1], ids[1:2], skip_id=skip_id).shape == (0,)


def test_a_skip_id_that_the_dtype_cannot_hold_skips_nothing():
    assert ow.group_reduce([1.0], np.uint8([255]), skip_id=-1)[255] == 1


@pytest.mark.parametrize("axis", [1, -2])
def test_ids_of_several_axes(axis):
    groups = pickle.loads(pickle.dumps(ow.Groups(MASK, skip_id=-1)))
    for ids in MASK, MASK.tolist(), np.asfortranarray(MASK), groups:
        out = np.empty((3, 3))
        assert ow.group_reduce(CUBE, ids, axis=axis, skip_id=-1, out=out) is out
        np.testing.assert_allclose(out, SUMS)
        shares = ow.group_softmax(CUBE, ids, axis=axis, skip_id=-1, out=np.empty_like(CUBE))
        np.testing.assert_allclose(shares[:, MASK == 1].sum(1), 1)
        assert not shares[:, MASK < 0].any()
    reference = ow.with_backend(ow.group_reduce, "reference")
    np.testing.assert_allclose(reference(CUBE, MASK + 1, axis=axis)[:, 1:], SUMS)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ow.group_reduce([1.0], [10**12]), "group_reduce: ids holds 1000000000000, which would leave"),
        (lambda: ow.group_reduce(np.ones((1, 5000)), [10**6]), "factorize"),
        (lambda: ow.Groups([10**12]), "Groups: ids holds 1000000000000"),
        (lambda: ow.group_reduce([1.0, 1.0], [1, -1]), "ids holds -1 at position 1; .* skip_id=-1"),
        (lambda: ow.Groups([1, -9]), "Groups: ids holds -9 at position 1; .* skip_id=-9"),
        (lambda: ow.group_reduce([1.0, 1.0], [-1, 2], size=2, skip_id=-1), r"holds 2 at position 1; .* \[0, 2\)"),
        (lambda: ow.group_reduce([1.0], [2**32], size=2, skip_id=-1), "holds 4294967296"),
        (lambda: ow.Groups([-1, -2], size=2, skip_id=-1), "Groups: ids holds -2 at position 1"),
        (lambda: ow.group_reduce([1.0], [0.5]), "group_reduce: ids has dtype float64.*factorize"),
        (lambda: ow.group_reduce([1.0], [0], skip_id=0.5), "skip_id is 0.5"),
        (lambda: ow.group_reduce([1.0], ow.Groups([0]), skip_id=-1), "skip_id is -1"),
        (lambda: ow.group_reduce(CUBE, MASK.T + 1, axis=1), r"ids has shape \(5, 4\); expected \(4, 5\)"),
        (lambda: ow.group_reduce(CUBE, MASK + 1, axis=2), "ids has shape"),
        (lambda: ow.group_reduce(CUBE, MASK + 1, axis=3), "axis is 3"),
        (lambda: ow.gather([1.0, 2.0], ow.Groups([0, -1], skip_id=-1)), "gather: indices is a Groups with a skip_id"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ow.OpError, match=message):
        make()


def regional(cube, ids, **options):
    return ow.group_reduce(cube, ids, axis=1, skip_id=-1, **options)


def test_graphs_and_fused_functions(tmp_path):
    graph = ow.Graph()
    cube, ids = graph.input("cube", (None, 4, 5), "float64"), graph.input("ids", (4, 5), "int64")
    with pytest.raises(ow.ShapeError, match="size is missing"):
        regional(cube, ids)
    assert regional(cube, MASK).shape == (None, 3)
    graph.output(regional(cube, ids, size=3), "sums")
    np.testing.assert_allclose(graph.run({"cube": CUBE, "ids": MASK}, ["sums"])["sums"], SUMS)

    mask = MASK.copy()
    fused = ow.fuse(lambda cube: regional(cube, mask, size=3))
    np.testing.assert_allclose(fused(CUBE), SUMS)
    mask[...] = -1
    assert not fused(CUBE).any()
    np.testing.assert_allclose(ow.fuse(regional)(CUBE, ow.Groups(MASK, skip_id=-1)), SUMS)

    pytest.importorskip("onnx")
    graph.save(tmp_path / "graph.onnx")
    np.testing.assert_allclose(
        ow.load(tmp_path / "graph.onnx").run({"cube": CUBE, "ids": MASK}, ["sums"])["sums"], SUMS
    )


def test_dask():
    da = pytest.importorskip("dask.array")
    for ids in MASK, da.from_array(MASK, 2):
        np.testing.assert_allclose(regional(da.from_array(CUBE, 2), ids).compute(), SUMS)


def test_torch():
    torch = pytest.importorskip("torch")
    ids = torch.tensor(MASK)
    compiled = torch.compile(lambda cube, ids: regional(cube, ids, size=3), backend="aot_eager", fullgraph=True)
    for function, given in (regional, ids), (regional, ow.Groups(MASK, skip_id=-1)), (compiled, ids):
        sums = function(cube := torch.tensor(CUBE, requires_grad=True), given)
        sums.sum().backward()
        np.testing.assert_allclose(sums.detach(), SUMS)
        assert (cube.grad == (ids >= 0)).all()


def test_jax():
    jax = pytest.importorskip("jax")
    cube, ids = jax.numpy.array(CUBE, "float32"), jax.numpy.array(MASK, "int32")
    assert (jax.jit(jax.grad(lambda cube: regional(cube, ids).sum()))(cube) == (MASK >= 0)).all()
    np.testing.assert_allclose(jax.jit(regional)(cube, ow.Groups(ids, skip_id=-1)), SUMS, atol=1e-5)
    with pytest.raises(ow.ShapeError, match="size is missing, and the ids cannot be read"):
        jax.jit(regional)(cube, ids)
