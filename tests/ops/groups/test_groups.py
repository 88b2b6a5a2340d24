"""`Groups` itself, and the corners of the group operators, on NumPy arrays."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import opwright as ow
from opwright.backends.cpu.runtime.memory import forget_blocks

IDS = [2, 0, 2, 0, 3]


def test_groups_hold_the_stable_sort():
    groups = ow.Groups(np.array(IDS, ">u2"), size=5)
    for each in (groups, pickle.loads(pickle.dumps(groups)), copy.deepcopy(groups), ow.Groups(groups, size=5)):
        held = each.size, each.ids.tolist(), each.order.tolist(), each.offsets.tolist()
        assert held == (5, IDS, [1, 3, 0, 2, 4], [0, 2, 2, 4, 5, 5])
    assert repr(groups) == "<Groups: 5 ids in [0, 5)>"


def test_groups_from_offsets():
    groups = ow.Groups.from_offsets([0, 2, 2, 5])
    assert (groups.size, groups.ids.tolist(), groups.order) == (3, [0, 0, 2, 2, 2], None)
    assert ow.group_reduce([1, 2, 3, 4, 5], groups).tolist() == [3, 0, 12]
    assert ow.group_reduce(np.zeros((0, 2)), ow.Groups.from_offsets([0])).shape == (0, 2)
    assert ow.group_reduce([], ow.Groups([], size=2), reduce="count", fill=9).tolist() == [9, 9]


@pytest.mark.parametrize("count", [2, 4096, 4098, 9000])
def test_only_ids_in_order_need_no_order(count):
    ids = np.arange(count)
    assert ow.Groups(ids, size=np.array(count)).order is None
    ids[-2:] = ids[-2:][::-1]
    assert ow.Groups(ids, size=count).order.tolist() == ids.tolist()


def test_groups_cannot_be_changed():
    ids, offsets = np.array(IDS, np.int32), np.array([0, 2, 5], np.int32)
    made = ow.Groups(ids, size=4), ow.Groups.from_offsets(offsets), pickle.loads(pickle.dumps(ow.Groups(ids, size=4)))
    ids[:] = offsets[:] = 1
    assert [ow.group_reduce([1] * 5, each).tolist() for each in made] == [[2, 0, 2, 1], [2, 3], [2, 0, 2, 1]]
    for groups in made:
        with pytest.raises(ValueError, match="WRITEABLE"):
            groups.ids.flags.writeable = True
        with pytest.raises(AttributeError):
            groups.size = 9


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ow.Groups([0, 2**32], size=2), "Groups: ids holds 4294967296 at position 1"),
        (lambda: ow.Groups(np.array(0), size=2), "Groups: ids has shape"),
        (lambda: ow.Groups([0.5], size=2), "Groups: ids has dtype"),
        (lambda: ow.Groups([0], size=-1), "Groups: size is -1"),
        (lambda: ow.Groups.from_offsets([]), "from_offsets: offsets has shape"),
        (lambda: ow.Groups.from_offsets([1, 2]), "offsets starts at 1"),
        (lambda: ow.Groups.from_offsets(np.array([0, 3, 2], np.uint8)), "offsets falls to 2 at position 2"),
        (lambda: ow.Groups.from_offsets([0.0, 1.0]), "offsets has dtype"),
        (lambda: ow.group_reduce([1], ow.Groups([0], size=2), size=3), "group_reduce: ids is a Groups of size 2"),
        (lambda: ow.group_softmax([1.0, 2.0], ow.Groups([0], size=2)), "group_softmax: ids has shape"),
        (
            lambda: ow.gather([1, 2, 3], ow.Groups([0], size=2)),
            "gather: indices is a Groups of size 2; expected size 3",
        ),
        (lambda: ow.gather_reduce([1.0], [4], ow.Groups([0], size=1)), "gather_reduce: sources holds 4"),
        (lambda: ow.group_reduce(ow.Groups([0], size=1), [0], size=1), "group_reduce: values is"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ow.OpError, match=message):
        make()


@pytest.mark.parametrize("width", [1, 200])
def test_a_bad_index_is_found_before_any_write(width):
    x, good = np.ones((3000, width), np.float32), np.arange(3000)
    bad = np.where(good == 2999, 3000, good)
    for function, inputs, attributes in [
        (ow.group_reduce, (x, bad), {"size": 3000}),
        (ow.group_softmax, (x, bad), {"size": 3000}),
        (ow.gather_reduce, (x, bad, ow.Groups(good, size=3000)), {}),
        (ow.gather_dot, (x, good, x, bad), {"keep": 1}),
    ]:
        out = np.full_like(x, 7)
        with pytest.raises(ow.IndexRangeError, match="holds 3000 at position 2999"):
            function(*inputs, **attributes, out=out)
        assert (out == 7).all()


@pytest.mark.parametrize("presorted", [False, True])
def test_precision(presorted):
    ids = np.zeros(3000, int)
    ids = ow.Groups(ids, size=1) if presorted else ids
    assert ow.group_reduce(np.ones(3000, np.float16), ids, size=1) == 3000
    assert ow.group_reduce(np.full(3000, 40000, np.float16), ids, size=1, reduce="mean") == 40000
    far = np.float32(1e7) + np.arange(3000, dtype=np.float32) % 2
    np.testing.assert_allclose(ow.group_reduce(far, ids, size=1, reduce="var"), 0.25, rtol=1e-5)
    np.testing.assert_allclose(ow.group_softmax(far, ids, size=1)[:2] * 1500 * (1 + np.e), [1, np.e], rtol=1e-4)


def test_infinities_are_not_taken_for_empty_groups():
    values, ids = [-np.inf, -np.inf, np.inf, np.inf], [0, 0, 1, 1]
    for reduce, expected in [("max", [-np.inf, np.inf, 5]), ("argmax", [0, 2, 5]), ("logsumexp", [-np.inf, np.inf, 5])]:
        assert ow.group_reduce(values, ids, size=3, reduce=reduce, fill=5).tolist() == expected


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_gather_reduce_makes_no_row_for_each_edge(reduce):
    rng = np.random.default_rng(0)
    x, (sources, ids) = np.ones((1000, 256), np.float32), rng.integers(1000, size=(2, 100_000))
    weights = np.ones(100_000, np.float32)
    result = ow.gather_reduce(x, sources, ids, weights, size=1000, reduce=reduce)
    forget_blocks()
    tracemalloc.start()
    try:
        ow.gather_reduce(x, sources, ids, weights, size=1000, reduce=reduce)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * result.nbytes + 16 * len(ids)
    finally:
        tracemalloc.stop()


def test_groups_in_a_graph():
    x, expected = np.arange(10.0).reshape(5, 2), [[4, 5], [0, 0], [2, 3], [8, 9]]
    graph = ow.Graph()
    values, ids = graph.input("x", (5, 2), "float64"), graph.input("ids", (None,), "int64")
    for groups in (ow.Groups(IDS, size=4), ow.Groups(ids, size=4)):
        means = ow.group_reduce(values, groups, reduce="mean")
        (grad,) = graph.gradients(means.sum(), [values])
        got = list(graph.run({"x": x, "ids": np.array(IDS)}, [means, grad]).values())
        assert (got[0].tolist(), got[1][:, 0].tolist()) == (expected, [0.5, 0.5, 0.5, 0.5, 1])


def test_an_infinity_makes_the_variance_nan_wherever_it_comes():
    values = np.array([np.inf, 1, 1, np.inf, 1, -np.inf, np.inf], np.float32)
    assert np.isnan(ow.group_reduce(values, [0, 0, 1, 1, 2, 2, 3], size=4, reduce="var")).all()


@pytest.mark.parametrize(("width", "size"), [(1, 3), (1, 100_000), (5, 3), (70, 3000)])
def test_a_very_large_group_does_not_drift(width, size):
    # A running float32 sum of these is off by 1e-3 or more. The large group has only odd places, as a period might.
    count, tenth = 2**21 // min(width, 8), np.float32(0.1)
    ids = np.where(np.arange(count) % 2, 1, np.arange(count) % size * 2 % size)
    values, expected = np.broadcast_to(tenth, (count, width)), np.bincount(ids)[1] * np.float64(tenth)
    sums = [
        ow.index_add(np.zeros((size, width), np.float32), ids, values),
        ow.group_reduce(values, ids, size=size, reduce="mean") * np.float64(np.bincount(ids)[1]),
        ow.gather_reduce(values[:1], np.zeros(count, int), ow.Groups(np.sort(ids), size=size)),
    ]
    np.testing.assert_allclose([each[1] for each in sums], expected, rtol=2e-7)
