"""A float32 sum by groups errs by at most 1e-5 of its terms' magnitudes, whichever strategy adds it up.

The data are the worst for a running sum: a large first term, then terms that are each lost in its rounding.
"""

import numpy as np
import pytest
from support.kernels import check, same_bits

import opwright as ow
from opwright.arrays.ndarray import with_backend

LARGE, LONG = 2.0**24, 3000


def with_a_long_group(outer, size, count, inner, order="random"):
    """Ids and values, of which one group has at least `LONG`."""
    rng = np.random.default_rng(count)
    ids = rng.integers(size, size=count)
    ids[rng.choice(count, LONG, replace=False)] = size // 2
    ids = np.sort(ids) if order == "sorted" else ids
    values = np.ones((outer, count, inner), np.float32)
    values[:, np.argmax(ids == size // 2)] = LARGE
    return ids, values


def exact_sums(values, ids, size):
    sums = np.zeros((len(values), size, values.shape[2]))
    np.add.at(sums, (slice(None), ids), values.astype(np.float64))
    return sums


def assert_within_bound(got, exact):
    """For positive terms, whose magnitudes add up to the sum."""
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, exact, rtol=1e-5)


SHAPES = {
    "a small table": (1, 900, 5000, 1),
    "a sparse table": (1, 200_000, 70_000, 1),
    "few updates into many slots": (1, 60_000, 4000, 6),
    "one table of rows": (1, 2000, 5000, 6),
    "partial tables, counted": (1, 3000, 60_000, 6),
    "narrow partial tables": (1, 50_000, 400_000, 3),
    "narrow partial tables, in runs": (1, 50_000, 400_000, 3, "sorted"),
    "bands": (9, 500, 5000, 1),
    "sorted rows": (1, 1500, 5000, 70),
    "sorted rows, from ids in order": (1, 1500, 9000, 70, "sorted"),
}


@pytest.mark.exhaustive(
    name=["bands", "a sparse table", "narrow partial tables, in runs", "sorted rows, from ids in order"]
)
@pytest.mark.parametrize("name", SHAPES)
def test_a_long_group_among_short_ones(name):
    (outer, size, _, inner, *_), rng = SHAPES[name], np.random.default_rng(0)
    ids, values = with_a_long_group(*SHAPES[name])
    exact, counts = exact_sums(values, ids, size), np.maximum(np.bincount(ids, minlength=size), 1)[:, None]
    x = np.zeros((outer, size, inner), np.float32)
    for given in (ids, ow.Groups(ids, size=size)):
        assert_within_bound(ow.group_reduce(values, given, size=size, axis=1), exact)
        assert_within_bound(ow.group_reduce(values, given, size=size, axis=1, reduce="mean"), exact / counts)
        assert_within_bound(ow.index_add(x, given, values, axis=1), exact)
    # Whether a sum is widened must not rest on the layout or the threads.
    noise = rng.standard_normal(values.shape, np.float32)
    check(rng, ow.group_reduce, noise, ids, size=size, axis=1)
    check(rng, ow.index_add, x, ids, noise, axis=1, alpha=0.1)
    for apart in (np.zeros((outer, 2 * size, inner), np.float32)[:, ::2], x.copy(order="F")):
        assert same_bits(ow.index_add(apart, ids, noise, axis=1, out=apart), ow.index_add(x, ids, noise, axis=1))


@pytest.mark.parametrize("length", [100, 101, 170, 340])
@pytest.mark.parametrize(("size", "inner"), [(600, 1), (600, 6), (600, 70), (50_000, 3)])
def test_groups_just_long_enough_to_drift(length, size, inner):
    """The group's entries all fall in the first of any partial tables, and do not come in runs."""
    ids = 1 + np.arange(8 * size) % (size - 1)
    ids[: 2 * length : 2] = 0
    values = np.ones((1, len(ids), inner), np.float32)
    values[0, 0] = LARGE
    assert_within_bound(ow.group_reduce(values, ids, size=size, axis=1), exact_sums(values, ids, size))


@pytest.mark.parametrize(("size", "inner"), [(200_000, 1), (50_000, 3)])
def test_a_long_group_in_narrow_partial_tables_wherever_it_lies_in_a_batch(size, inner):
    for place in range(8):
        ids, values = 1 + np.arange(8 * size) % (size - 1), np.zeros((8 * size, inner), np.float32)
        ids[place:8000:8], values[place:8000:8, place % inner], values[place, place % inner] = 0, 1, LARGE
        assert_within_bound(ow.group_reduce(values, ids, size=size)[0, place % inner], LARGE + 999)


@pytest.mark.parametrize("bad", [-1, 30_000])
@pytest.mark.parametrize("place", [0, 40_000, -1])
def test_counting_the_ids_finds_a_bad_one_before_any_write(bad, place):
    x, ids = np.zeros((30_000, 6), np.float32), np.arange(70_003) % 30_000
    ids[place] = bad
    with pytest.raises(ow.IndexRangeError, match=f"holds {bad}"):
        ow.index_add(x, ids, np.ones((len(ids), 6), np.float32), out=x)
    assert not x.any()


@pytest.mark.parametrize("order", ["random", "sorted"])
@pytest.mark.parametrize(("size", "count", "inner"), [(900, 5000, 1), (9000, 80_000, 1), (1500, 5000, 70)])
def test_folds_of_several_fields(size, count, inner, order):
    ids, values = with_a_long_group(1, size, count, inner, order)
    values, inside = values[0], ids == size // 2
    given, logs = ow.Groups(ids, size=size) if order == "sorted" else ids, np.log(values)
    for skip_nan in (False, True):
        assert_within_bound(
            ow.group_reduce(values, given, size=size, skip_nan=skip_nan, fill=1)[size // 2], LARGE + inside.sum() - 1
        )
    variances = ow.group_reduce(values, given, size=size, reduce="var")
    assert_within_bound(variances[size // 2], values[inside].var(0, np.float64))
    powers = np.exp(logs[inside], dtype=np.float64)
    assert_within_bound(ow.group_softmax(logs, given, size=size)[inside], powers / powers.sum(0))


@pytest.mark.parametrize("inner", [1, 70])
def test_gathered_rows(inner):
    ids, values = with_a_long_group(1, 20, 9000, inner, "sorted")
    table, sources = np.float32([[0.5], [LARGE / 2]]).repeat(inner, 1), (values[0, :, 0] > 1).astype(int)
    weights, exact = np.full(len(ids), 2, np.float32), exact_sums(values, ids, 20)[0]
    for given in (ids, ow.Groups(ids, size=20)):
        assert_within_bound(ow.gather_reduce(table, sources, given, weights, size=20), exact)
    fused = ow.fuse(lambda x, table, sources, ids, weights: ow.index_add(x, ids, ow.gather(table, sources) * weights))
    assert_within_bound(fused(np.zeros((20, inner), np.float32), table, sources, ids, weights[:, None]), exact)


def _on_dask(function, chunk):
    da = pytest.importorskip("dask.array")
    return lambda *inputs, **attributes: function(*(da.from_array(x, chunk) for x in inputs), **attributes).compute()


@pytest.mark.parametrize("backend", ["cpu", "reference", "dask"])
def test_on_every_backend(backend):
    def run(function, *inputs, chunk=90, **attributes):
        return (_on_dask(function, chunk) if backend == "dask" else with_backend(function, backend))(
            *inputs, **attributes
        )

    for shape in [(100_000, 8), (7000,)]:
        pressures, ids = np.full(shape, 101_325, np.float32), np.zeros(shape[0], int)
        assert_within_bound(run(ow.group_reduce, pressures, ids, size=1, reduce="mean", chunk=3000), 101_325)
    for count, slots in [(360, 1), (8000, 1), (2000, 2000)]:
        x, ids = np.full((slots, 5), LARGE, np.float32), np.zeros(count, int)
        for target in (x, x[:, 0]):
            ones = np.ones((count, *target.shape[1:]), np.float32)
            assert_within_bound(run(ow.index_add, target, ids, ones)[:1], LARGE + count)
    for width in (3200, 3201, 400_001):
        row, first = np.ones((1, width), np.float32), np.zeros(1, int)
        row[:, :32] = LARGE**0.5
        assert_within_bound(run(ow.gather_dot, row, first, row, first, chunk=50_000), 32 * LARGE + width - 32)
