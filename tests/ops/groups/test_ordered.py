"""Quantiles, the best k, ranks and running sums by group, against pandas and NumPy and over threads and layouts."""

from math import nan

import numpy as np
import pytest
from hypothesis import given, settings
from support.kernels import EXAMPLES, check, pick, randoms, same_bits, seeded, size_up_to, values

import opwright as ow
from opwright.ops.groups.group_nunique import _group_nunique

a_few = settings(seeded, max_examples=EXAMPLES // 3)
METHODS = "average", "min", "max", "dense", "first"


def skewed_ids(rng, count, size):
    """Even, Zipf, one dominant group or in order. Groups may be empty."""
    ids = rng.integers(size, size=count)
    return pick(
        rng, [ids, rng.zipf(1.4, count) % size, np.where(rng.random(count) < 0.8, size // 2, ids), np.sort(ids)]
    )


def with_ties_and_gaps(rng, shape, dtype):
    x = rng.integers(size_up_to(rng, 100_000), size=shape).astype(dtype)
    if x.dtype.kind in "fmM":
        x[rng.random(shape) < pick(rng, [0, 0.1, 0.9])] = nan if x.dtype.kind == "f" else np.array("NaT", dtype)
    return x


@a_few
@given(randoms)
def test_a_column_agrees_with_pandas(rng):
    pd = pytest.importorskip("pandas")
    count, dtype = size_up_to(rng, 20_000), pick(rng, ["float64", "int8", "timedelta64[ns]"])
    size, x = size_up_to(rng, 2 * count), with_ties_and_gaps(rng, count, dtype)
    ids = np.where(rng.random(count) < 0.1, -1, skewed_ids(rng, count, size))
    options, named = {"size": size, "skip_id": -1, "skip_nan": True}, ids >= 0
    grouped = pd.Series(x.astype("int64" if dtype == "int8" else dtype))[named].groupby(ids[named])
    method, descending, q = pick(rng, METHODS), pick(rng, [False, True]), pick(rng, [0, 0.5, 1, rng.random()])

    ranks = ow.group_rank(x, ids, method=method, descending=descending, **options)
    np.testing.assert_array_equal(ranks, grouped.rank(method=method, ascending=not descending).reindex(range(count)))
    sums = ow.group_cumsum(x, ids, **options)
    np.testing.assert_array_equal(sums[named], grouped.cumsum())
    assert (sums[~named] != sums[~named]).all() if x.dtype.kind in "fm" else not sums[~named].any()
    got, expected = ow.group_quantile(x, ids, q=q, **options), grouped.quantile(q).reindex(range(size)).to_numpy()
    if x.dtype.kind == "m":
        assert np.array_equal(got != got, expected != expected) and not (abs(got - expected).astype(int) > 1).any()
    else:
        np.testing.assert_allclose(got, expected, rtol=1e-14)
    distinct = _group_nunique(x, ids + 1, size=size + 1, skip_nan=descending)[1:]
    np.testing.assert_array_equal(distinct, grouped.nunique(dropna=descending).reindex(range(size), fill_value=0))
    best, indices = ow.group_top_k(x, ids, k=3, largest=descending, **options)
    firsts = grouped.rank(method="first", ascending=not descending).reindex(range(count)).to_numpy()
    (rows,), expected = np.nonzero(firsts <= 3), np.full((size, 3), -1)
    expected[ids[rows], firsts[rows].astype(int) - 1] = rows
    np.testing.assert_array_equal(indices, expected)
    np.testing.assert_array_equal(best[indices >= 0], x[indices[indices >= 0]])


def random_options(rng, function):
    own = {
        ow.group_quantile: {"q": pick(rng, [0.5, (0.7, 0.0, 0.3, 1.0), tuple(rng.random(9).tolist()), ()])},
        ow.group_top_k: {"k": size_up_to(rng, 300) - 1, "largest": pick(rng, [False, True])},
        ow.group_rank: {"method": pick(rng, METHODS), "descending": pick(rng, [False, True])},
        ow.group_cumsum: {"reverse": pick(rng, [False, True])},
    }
    return own[function] | {"skip_nan": pick(rng, [False, True]), "fill": pick(rng, [None, 3]), "axis": 1}


EACH = pytest.mark.parametrize("function", [ow.group_quantile, ow.group_top_k, ow.group_rank, ow.group_cumsum])


@EACH
@pytest.mark.exhaustive(dtype=["float16", "float64", "uint8", "int64"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "uint8", "int64"])
@a_few
@given(randoms)
def test_any_shape_layout_and_thread_count(function, dtype, rng):
    outer, inner = pick(rng, [1, 1, size_up_to(rng, 4)]), pick(rng, [1, 1, size_up_to(rng, 80)])
    count, size = size_up_to(rng, 100_000 // (outer * inner)) - 1, size_up_to(rng, 300 // (outer * inner))
    x, ids = pick(rng, [values, with_ties_and_gaps])(rng, (outer, count, inner), dtype), skewed_ids(rng, count, size)
    options = random_options(rng, function)
    check(rng, function, x, ids, size=size, **options)
    expected = np.asarray(function(x, ids, size=size, **options))
    assert same_bits(np.asarray(function(x, ow.Groups(ids, size=size), **options)), expected)


@EACH
@pytest.mark.exhaustive(count=[50])
@pytest.mark.parametrize(("count", "size"), [(200_000, 3), (300_000, 100_000), (50, 1_000_000)])
def test_long_and_many_groups_give_the_references_bits_on_any_threads(function, count, size):
    rng = np.random.default_rng(size)
    x, ids = with_ties_and_gaps(rng, (1, count), "float32"), rng.integers(size, size=count)
    ids[rng.random(count) < 0.6], options = 1, random_options(rng, function) | {"size": size, "skip_nan": True}
    options |= {ow.group_top_k: {"k": 2}, ow.group_quantile: {"q": (0.9, 0.25, 0.5)}}.get(function, {})
    expected = np.asarray(ow.with_backend(function, "reference")(x, ids, **options))
    for threads in (1, 7):
        ow.set_num_threads(threads)
        assert same_bits(np.asarray(function(x, ids, **options)), expected)


def test_distinct_values_in_every_dtype():
    ow.testing.check_operator(_group_nunique)


def test_dates_have_no_running_sum():
    with pytest.raises(ow.DTypeError, match="durations"):
        ow.group_cumsum(np.zeros(1, "datetime64[s]"), [0])


def test_a_running_float32_sum_does_not_drift():
    x, ids = np.full(1 << 21, 0.1, np.float32), np.arange(1 << 21) % 2
    np.testing.assert_allclose(ow.group_cumsum(x, ids)[::2], x[::2].cumsum(dtype=np.float64), rtol=1e-7)


def test_not_a_time_spoils_the_rest_of_a_running_sum():
    x = np.ones(100_000, "timedelta64[s]")
    x[4] = "NaT"
    expected = np.where(np.arange(100_000) % 2, np.arange(100_000) // 2 + 1, np.iinfo(np.int64).min)
    expected[[0, 2]] = 1, 2
    np.testing.assert_array_equal(ow.group_cumsum(x, np.arange(100_000) % 2).view(np.int64), expected)


def test_ids_of_several_axes_and_a_skipped_id():
    x, mask = np.arange(8.0).reshape(2, 2, 2), np.array([[1, -1], [0, 1]])
    options = {"axis": 1, "skip_id": -1}
    assert ow.group_quantile(x, mask, q=[0, 0.5], **options).tolist() == [[[2, 0], [6, 4]], [[2, 1.5], [6, 5.5]]]
    assert ow.group_top_k(x, mask, k=2, **options)[1].tolist() == [[[2, -1], [3, 0]]] * 2
    np.testing.assert_array_equal(ow.group_rank(x, mask, **options), [[[1, nan], [1, 2]]] * 2)
    assert ow.group_cumsum(x.astype(int), mask, **options).tolist() == [[[0, 0], [2, 3]], [[4, 0], [6, 11]]]


@pytest.mark.parametrize("function", [ow.group_rank, ow.group_cumsum])
def test_a_bad_id_leaves_out_as_it_was(function):
    ids, out = np.append(np.zeros(99, int), 5), np.zeros(100)
    with pytest.raises(ow.IndexRangeError, match="5"):
        function(np.ones(100), ids, size=2, out=out)
    assert not out.any()


@pytest.mark.parametrize("skip_nan", [False, True])
@pytest.mark.parametrize(
    ("function", "options"),
    [(ow.group_quantile, {"q": (0.3, 1.0)}), (ow.group_top_k, {"k": 3}), (ow.group_cumsum, {"reverse": True})],
)
def test_gradients_are_finite_differences(function, options, skip_nan):
    rng, graph = np.random.default_rng(0), ow.Graph()
    x, ids = rng.permutation(24).reshape(2, 12).astype(float), np.array([0, 0, 0, 0, 0, -1, 2, 3, 3, 0, 3, 3])
    x[0, [1, 6]] = nan if skip_nan else 30.5, nan if skip_nan else 40.5

    def result(x):
        y = function(x, ids, size=4, axis=1, skip_id=-1, skip_nan=skip_nan, fill=0, **options)
        return y[0] if isinstance(y, tuple) else y

    weights, source = rng.random(result(x).shape), graph.input("x", x.shape, x.dtype)
    graph.output(graph.gradients(result(source), [source], grad=weights)[0], "dx")
    steps = [((result(x + step / 4) - result(x)) * weights).sum() * 4 for step in np.eye(24).reshape(24, 2, 12)]
    np.testing.assert_allclose(graph.run({"x": x})["dx"].ravel(), steps, atol=1e-12)
