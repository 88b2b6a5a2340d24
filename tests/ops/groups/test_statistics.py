"""`group_reduce` beside pandas and NumPy: missing values, ties, empty groups, skew, dtypes, and tuples of names."""

import numpy as np
import pytest

import opwright as ow
from opwright.ops.groups.several import _group_statistics

REFERENCE = ow.with_backend(ow.group_reduce, "reference")
NAT = np.iinfo(np.int64).min


def drawn(seed, dtype, count=900, size=20):
    """Values with ties and gaps, and skewed ids of which some are -1. Group 3 is empty, and group 4 has only gaps."""
    rng = np.random.default_rng(seed)
    ids = (rng.zipf(1.4, count) % (size + 1) - 1).astype(rng.choice(["int8", "int16", "int32", "int64"]))
    ids[ids == 3] = -1
    values = rng.integers(0 if dtype[0] in "ub" else -9, 9, count).astype(dtype)
    if values.dtype.kind in "fmM":
        values[(rng.random(count) < 0.2) | (ids == 4)] = np.nan if values.dtype.kind == "f" else "NaT"
    return values, ids


def assert_close(got, expected, name=""):
    if got.dtype.kind in "mM":
        assert (np.isnat(got) == np.isnat(expected)).all(), name
        assert (abs(got - expected.astype(got.dtype))[~np.isnat(got)].astype(np.int64) <= 1).all(), name
    else:
        np.testing.assert_allclose(got, expected.astype(float), rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("float32", ("sum", "mean", "std", "min", "first", "last", "count", "any", "all", "median", "nunique")),
        ("int32", ("sum", "mean", "var", "max")),
        ("datetime64[s]", ("mean", "min", "max", "first", "count", "median")),
        ("timedelta64[ms]", ("sum", "std", "last")),
        *(
            pytest.param(dtype, ("sum", "mean", "std", "max", "first", "last", "any"), marks=pytest.mark.exhaustive)
            for dtype in ("float64", "int8", "uint16", "int64", "uint64", "bool")
        ),
    ],
)
def test_agrees_with_pandas(dtype, names):
    pd = pytest.importorskip("pandas")
    for seed in range(3):
        values, ids = drawn(seed, dtype)
        grouped = pd.Series(values).groupby(pd.Categorical.from_codes(ids, range(20)), observed=False)
        options = {"size": 20, "skip_id": -1, "skip_nan": True, "ddof": 1}
        found = ow.group_reduce(values, ids, reduce=names, **options)
        filled = slice(None) if values.dtype.kind in "fmM" else np.isin(range(20), ids)
        for name, together in zip(names, found, strict=True):
            expected, alone = grouped.agg(name).to_numpy(), REFERENCE(values, ids, reduce=name, **options)
            assert together.dtype == alone.dtype
            for got in together, alone:
                assert_close(got[filled], expected[filled], name)


@pytest.mark.parametrize("name", ["max", "mean", pytest.param("argmax", marks=pytest.mark.exhaustive)])
def test_nat_propagates_and_means_are_exact(name):
    ticks = np.array([2**63 - 1, 2**63 - 4, 5, NAT, 7, -7, -2, 2**62, -(2**62)])
    dates, ids = ticks.view("datetime64[ns]"), [0, 0, 1, 1, 1, 3, 3, 4, 4]
    expected = {
        "max": [2**63 - 1, NAT, NAT, -2, 2**62],
        "mean": [2**63 - 3, NAT, NAT, -4, 0],
        "argmax": [0, 3, -1, 6, 7],
    }
    for function in ow.group_reduce, REFERENCE:
        assert function(dates, ids, reduce=name).view(np.int64).tolist() == expected[name]


def test_the_joint_operator():
    ow.testing.check_operator(_group_statistics)


def test_a_tuple_gives_a_tuple():
    values, ids = np.array([3.0, 1.0, 3.0, 8.0]), [2, 2, 2, 0]
    for given in ids, ow.Groups(ids):
        found = ow.group_reduce(values, given, reduce=["max", "count", "max"])
        assert [each.tolist() for each in found] == [[8, 0, 3], [1, 0, 3], [8, 0, 3]]
    (sums,) = ow.group_reduce(values, ids, reduce=("sum",), dtype="float32")
    assert sums.dtype == np.float32


def test_medians_and_distinct_counts_take_the_same_options():
    values, ids, out = np.float32([3, 1, 3, 8]), [2, 2, 2, -1], np.empty(3, np.float16)
    assert ow.group_reduce(values, ids, reduce="median", skip_id=-1, fill=7, dtype="float16", out=out) is out
    assert out.tolist() == [7, 7, 3]
    assert ow.group_reduce(values, ow.Groups(ids, skip_id=-1), reduce="nunique").tolist() == [0, 0, 2]


def test_a_median_in_a_wider_dtype_is_rounded_only_to_that():
    values = np.float32([2**24, 2**24 + 2])
    assert ow.group_reduce(values, [0, 0], reduce="median", dtype="float64").tolist() == [2**24 + 1]


def test_complex_sums_and_means():
    values, ids = np.array([[1 + 2j], [3 - 4j], [5j]], np.complex64), [2, 2, 0]
    sums, means = ow.group_reduce(values, ids, reduce=("sum", "mean"))
    assert sums.dtype == means.dtype == np.complex64
    assert (sums.ravel().tolist(), means.ravel().tolist()) == ([5j, 0, 4 - 2j], [5j, 0, 2 - 1j])


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1.0], {"reduce": ()}, r"reduce is \(\)"),
        ([1.0], {"reduce": ("sum", "mode")}, "group_reduce: reduce is"),
        ([1.0], {"reduce": ("sum", "max"), "out": np.zeros(1)}, "out is given"),
        ([1.0], {"reduce": ("sum", "count"), "fill": 0.5}, "group_reduce: fill is 0.5"),
        ([1.0], {"reduce": "any", "dtype": "int32"}, "dtype is int32"),
        ([1.0], {"reduce": "median", "dtype": "int32"}, "dtype is int32"),
        ([1.0], {"reduce": "median", "ddof": -1}, "ddof is -1"),
        (np.zeros(1, "datetime64[D]"), {"reduce": "median", "dtype": "float64"}, "dtype is float64"),
        ([1j], {"reduce": "median"}, "group_reduce: values has dtype"),
        ([1j], {"skip_nan": True}, "real numbers for skip_nan"),
        ([1j], {"fill": 1}, "fill is 1"),
        ([1j], {"dtype": "float64"}, "dtype is float64"),
        (np.zeros(1, "datetime64[D]"), {}, "real numbers for sum"),
        (np.zeros(1, "timedelta64[D]"), {"reduce": ("mean", "var")}, "real numbers for var"),
    ],
)
def test_refusals(values, options, message):
    with pytest.raises(ow.OpError, match=message):
        ow.group_reduce(values, [0], **options)


@pytest.mark.parametrize(
    ("dtype", "names"),
    [("float64", ("std", "argmin", "last")), ("datetime64[s]", ("mean", "first")), ("complex64", ("mean",))],
)
def test_dask(dtype, names):
    da = pytest.importorskip("dask.array")
    values, ids = drawn(0, dtype, 300)
    options = {"reduce": names, "skip_id": -1, "skip_nan": dtype != "complex64"}
    lazy = ow.group_reduce(da.from_array(values, 100), ids, **options)
    for got, expected in zip(da.compute(*lazy), REFERENCE(values, ids, **options), strict=True):
        assert got.dtype == expected.dtype
        np.testing.assert_allclose(
            *(each.view(np.int64) if dtype[0] == "d" else each for each in (got, expected)), 1e-6
        )


X, IDS = np.array([np.nan, 1.0, 4.0, 2.0, 7.0, np.nan, 5.0]), [0, 0, 0, 0, 2, 2, -1]
NAMES = ("first", "last", "std", "max", "count", "any")
DEVIATIONS = np.array([0, -4, 5, -1, 0, 0, 0]) / 3
GRADIENT = np.array([0, 1, 8, 2, 11, 0, 0]) + 4 * DEVIATIONS / (3 * np.std([1, 4, 2]))


def weighted(x):
    first, last, std, most, *_ = ow.group_reduce(x, IDS, reduce=NAMES, skip_id=-1, skip_nan=True, fill=0)
    return (first + 2 * last + 4 * std + 8 * most).sum()


def test_gradients_in_a_saved_graph(tmp_path):
    pytest.importorskip("onnx")
    graph = ow.Graph()
    x = graph.input("x", (None,), "float64")
    graph.output(graph.gradients(weighted(x), [x])[0], "grad")
    graph.save(tmp_path / "graph.onnx")
    np.testing.assert_allclose(ow.load(tmp_path / "graph.onnx").run({"x": X}, backend="reference")["grad"], GRADIENT)


def test_torch_gradients():
    torch = pytest.importorskip("torch")
    weighted(x := torch.tensor(X, requires_grad=True)).backward()
    np.testing.assert_allclose(x.grad, GRADIENT)
    z = torch.tensor([1j, 2, 3], dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(lambda z: ow.group_reduce(z, [2, 0, 2], reduce=("sum", "mean")), z)


def test_torch_compiles_a_tuple():
    torch = pytest.importorskip("torch")

    def summary(x, ids):
        return ow.group_reduce(x, ids, size=2, reduce=("mean", "count"))

    x = torch.tensor([1.0, 3.0, 5.0], requires_grad=True)
    means, counts = torch.compile(summary, backend="aot_eager", fullgraph=True)(x, torch.tensor([1, 1, 0]))
    means.sum().backward()
    assert (means.tolist(), counts.tolist(), x.grad.tolist()) == ([5, 2], [1, 2], [0.5, 0.5, 1])


def test_jax_gradients():
    jax = pytest.importorskip("jax")
    np.testing.assert_allclose(jax.jit(jax.grad(weighted))(jax.numpy.array(X, "float32")), GRADIENT, 1e-5)
    z, ids = jax.numpy.array([1j, 2, 3]), [2, 0, 2]
    assert jax.jvp(lambda z: ow.group_reduce(z, ids, reduce="mean"), [z], [z])[1].tolist() == [2, 0, 1.5 + 0.5j]
    assert jax.grad(lambda x: ow.group_reduce(x, ids, reduce="last").sum())(z.real).tolist() == [0, 1, 1]
