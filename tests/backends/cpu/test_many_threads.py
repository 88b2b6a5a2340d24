"""The ways of dividing work that only many threads take give the bits of one thread."""

import tracemalloc

import numpy as np
import pytest
from support.fences import fenced
from support.kernels import check

import opwright as ow
from opwright.backends.cpu import sum_order
from opwright.backends.cpu.runtime.memory import forget_blocks
from opwright.backends.cpu.runtime.model import modelled

COUNT = 300_007
rng = np.random.default_rng(0)


def floats(*shape, dtype="float32"):
    return rng.standard_normal(shape).astype(dtype)


def ids(size, *shape):
    return rng.integers(size, size=shape or COUNT)


def kernels_with_the_same_bits(function, *inputs, in_place=False, **attributes):
    def result(fences):
        given = [fences.copy(each) for each in inputs]
        return function(*given, **attributes, **({"out": given[0]} if in_place else {})).tobytes()

    with fenced() as fences:
        ow.set_num_threads(1)
        expected, found = result(fences), []
        with modelled(64) as model:
            costs = model.costs(lambda: found.append(result(fences)))
    assert found == [expected]
    return {cost.name.rpartition(".")[2] for cost in costs}


@pytest.mark.parametrize(("rows", "slots", "inner"), [(1, 500_001, 1), (3, 1001, 1), (1, 70_001, 3)])
def test_the_last_put_wins(rows, slots, inner):
    given = floats(rows, slots, inner), ids(slots, rows, COUNT, 1), floats(rows, COUNT, inner)
    assert "put_parts" in kernels_with_the_same_bits(ow.put_along_axis, *given, axis=1)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(("slots", "inner"), [(200_003, 1), (20_011, 1), (100_003, 5), (20_011, 16)])
def test_index_add(slots, inner, in_place):
    given = floats(slots, inner), ids(slots), floats(COUNT, inner)
    assert "in_chunks" in kernels_with_the_same_bits(ow.index_add, *given, in_place=in_place)


@pytest.mark.exhaustive(reduce=["sum", "var", "max", "count", "last", "argmin", "logsumexp", "prod"])
@pytest.mark.parametrize("reduce", ["mean", "sum", "var", "max", "count", "last", "argmin", "logsumexp", "prod"])
@pytest.mark.parametrize(("size", "inner"), [(200_003, 1), (20_011, 1), (20_011, 3)])
def test_group_reduce(reduce, size, inner):
    kernels = kernels_with_the_same_bits(ow.group_reduce, floats(COUNT, inner), ids(size), size=size, reduce=reduce)
    assert "in_chunks" in kernels or reduce != "mean"


def test_runs_of_one_id_keep_their_order_in_partial_tables():
    some = ids(20_011)
    some[COUNT // 2 :][:20_000].sort()
    some[COUNT // 2 :][:20_000] //= 100
    kernels = kernels_with_the_same_bits(ow.group_reduce, floats(COUNT, dtype="float64"), some, size=20_011)
    assert "finds_runs" in kernels
    assert "in_chunks" not in kernels


@pytest.mark.parametrize("reverse", [False, True])
def test_group_cumsum(reverse):
    kernels = kernels_with_the_same_bits(ow.group_cumsum, floats(COUNT), ids(50_021), size=50_021, reverse=reverse)
    assert "scan_parts" in kernels


def test_a_bad_index_leaves_the_target_alone():
    x, some = floats(200_003), ids(200_003)
    before, some[-1] = x.copy(), len(x)
    with modelled(64), pytest.raises(ow.IndexRangeError):
        ow.index_add(x, some, floats(COUNT), out=x)
    assert np.array_equal(x, before)


def dominated(size, count):
    """Two long groups side by side, among short ones."""
    return np.where(rng.random(count) < 0.9, 7 + (rng.random(count) < 0.3), ids(size, count))


@pytest.mark.exhaustive(reduce=["mean", "var", "logsumexp", "min", "first", "last", "any"])
@pytest.mark.parametrize("reduce", ["sum", "argmax", "mean", "var", "logsumexp", "min", "first", "last", "any"])
def test_a_long_group_of_rows_is_cut_into_sections(reduce):
    x, some = floats(60_001, 71).round(1), dominated(3000, 60_001)
    kernels_with_the_same_bits(ow.group_reduce, x, some, size=3000, reduce=reduce)
    check(rng, ow.group_reduce, x, some, size=3000, reduce=reduce)


@pytest.mark.parametrize("extra", [-1, 0, 1])
def test_sections_take_each_entry_once(extra):
    length = sum_order.SECTION_BYTES // (64 * 4 + 32)
    lengths = np.tile([length + extra, 3, 2 * length + extra, 0, 5 * length + extra], 10)
    x, some = ids(100, lengths.sum(), 64).astype("float32"), np.repeat(np.arange(len(lengths)) * 100, lengths)
    expected = np.zeros((5000, 64), "float32")
    np.add.at(expected, some, x)
    assert np.array_equal(ow.group_reduce(x, some, size=5000), expected)


def test_a_scatter_in_sections_starts_from_its_target_once():
    x, updates = floats(9000, 71), floats(60_001, 71)
    x[:, 0] = updates[:, 0] = -0.0
    some = dominated(9000, 60_001)
    check(rng, ow.index_add, x, some, updates)
    assert np.signbit(ow.index_add(x, some, updates)[:, 0]).all()


def test_a_sparse_scatter_of_halves():
    given = floats(300_000, 8, dtype="float16"), ids(300_000, 30_000), floats(30_000, 8, dtype="float16")
    assert "by_digits" not in kernels_with_the_same_bits(ow.index_add, *given)


def test_threads_that_sort_groups_of_rows_share_their_room():
    x, some = floats(16_000, 64), dominated(1000, 16_000)
    kernels_with_the_same_bits(ow.group_quantile, x, some, q=0.3, size=1000)
    forget_blocks()
    tracemalloc.start()
    try:
        with modelled(64):
            ow.group_quantile(x, some, q=0.3, size=1000)
        assert tracemalloc.get_traced_memory()[1] < 5 * x.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.exhaustive(function=[ow.cumprod, ow.cummax])
@pytest.mark.parametrize("function", [ow.cumsum, ow.cumprod, ow.cummax])
@pytest.mark.parametrize("shape", [(1, 300, 4099), (5, 1000, 301)])
def test_running_totals_down_columns(function, shape):
    kernels_with_the_same_bits(function, floats(*shape), axis=1)


def test_running_sums_of_a_few_rows_of_integers():
    assert "reduce" in kernels_with_the_same_bits(ow.cumsum, ids(1000, 5, COUNT), axis=1)


@pytest.mark.parametrize("shape", [(9001, 300), (3001, 2051)])
def test_sums_down_columns(shape):
    kernels_with_the_same_bits(ow.sum, floats(*shape), axis=0)
