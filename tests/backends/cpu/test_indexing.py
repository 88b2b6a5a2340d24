"""Copies by index against the oracles, over dtypes, layouts, thread counts and sizes that reach every path."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from support.kernels import check, pick, randoms, seeded, size_up_to, values

import opwright as ow
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.runtime.memory import forget_blocks
from opwright.core.dtypes import float64, int32, int64


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
@seeded
@given(randoms)
def test_gather(dtype, rng):
    outer, inner = (
        pick(rng, [1, size_up_to(rng, 20)]),
        pick(rng, [1, 2, 3, size_up_to(rng, 40), size_up_to(rng, 20_000)]),
    )
    slots, count = (size_up_to(rng, 300_000 // (outer * inner)) for _ in range(2))
    indices = rng.integers(slots, size=count).astype(pick(rng, ["int32", "int64", "uint64"]))
    check(rng, ow.gather, values(rng, (outer, slots, inner), dtype), indices, axis=1)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
@seeded
@given(randoms)
def test_the_same_indices_in_many_short_rows(dtype, rng):
    slots, count = pick(rng, [1, 3, size_up_to(rng, 100)]), size_up_to(rng, 300)
    indices = pick(rng, [np.sort, np.asarray, lambda each: np.sort(each)[::-1]])(rng.integers(slots, size=count))
    check(rng, ow.gather, values(rng, (400_000 // max(slots, count), slots), dtype), indices, axis=1)


@pytest.mark.parametrize("dtype", ["uint8", ">f4"])
@pytest.mark.parametrize("axes", [(2, 1, 0), (1, 2, 0), (0, 2, 1), (2, 0, 1)])
def test_a_few_columns_of_a_transposed_array(axes, dtype):
    rng = np.random.default_rng(0)
    for height in (131, 140, 150):
        x = rng.integers(256, size=(45, 40, height)).astype(dtype).transpose(axes)[::-1]
        indices = rng.integers(40, size=(3, 7))
        assert np.array_equal(ow.gather(x, indices, axis=-1), x.take(indices, -1))
        with pytest.raises(ow.IndexRangeError, match="holds 45 at position 20"):
            ow.gather(x, [0] * 20 + [45], axis=2)


def test_short_rows_whose_elements_are_not_aligned():
    records = np.zeros((9000, 3), "f4, u1")
    records["f0"] = np.arange(records.size).reshape(records.shape)
    for indices in ([2, 2, 0, 1, 1, 1], [1]):
        assert np.array_equal(ow.gather(records["f0"], indices, axis=1), records["f0"][:, indices])


@seeded
@given(randoms)
def test_long_slices_along_an_axis(rng):
    outer, inner = pick(rng, [1, 1, size_up_to(rng, 9)]), size_up_to(rng, 20_000, 32)
    slots, count = (size_up_to(rng, 400_000 // (outer * inner)) for _ in range(2))
    x, updates = (values(rng, (outer, length, inner), "float32") for length in (slots, count))
    indices = rng.integers(slots, size=(outer, count, 1))
    check(rng, ow.take_along_axis, x, indices, axis=1)
    check(rng, ow.put_along_axis, x, indices, updates, axis=1)
    check(rng, ow.index_copy, x, indices[0, :, 0], updates, axis=1)


@seeded
@given(randoms)
def test_few_indices_into_many_slots_are_sorted_stably(rng):
    count, slots = size_up_to(rng, 20_000), size_up_to(rng, 2**45)
    indices = rng.choice(rng.integers(slots, size=size_up_to(rng, count)), count)
    order, offsets = np.empty(count, np.int32), np.empty(count + 1, np.int32)
    named = sort.sparse_sorter(int64, count, slots, int32)(indices, order, offsets)
    assert np.array_equal(order, np.argsort(indices, kind="stable"))
    assert np.array_equal(np.repeat(named, np.diff(offsets)), indices[order])
    assert np.count_nonzero(np.diff(offsets)) == len(np.unique(indices))


@seeded
@given(randoms)
def test_the_counting_sort_is_stable_and_carries_values_however_its_shares_fall(rng):
    count, slots = size_up_to(rng, 400_000, 50_000), size_up_to(rng, 3_000_000)
    indices = np.where(rng.random(count) < pick(rng, [0, 0.7]), rng.integers(slots), rng.integers(slots, size=count))
    indices[: pick(rng, [0, count, count, count - 9])].sort()
    order, offsets, given = np.empty(count, np.int32), np.empty(slots + 1, np.int32), rng.random(count)
    ow.set_num_threads(pick(rng, [1, 2, 7]))
    fill = sort.sorter(int64, count, slots, int32, carried=float64)
    assert not fill(indices, order, offsets, given, moved := np.empty(count))
    assert np.array_equal(order, np.argsort(indices, kind="stable"))
    assert np.array_equal(moved, given[order])
    assert offsets[0] == 0 and np.array_equal(np.diff(offsets), np.bincount(indices, minlength=slots))
    indices[pick(rng, [0, -1, rng.integers(count)])] = pick(rng, [-1, slots])
    assert fill(indices, order, offsets, given, moved)


@seeded
@given(randoms)
def test_puts_in_place(rng):
    outer, inner = pick(rng, [1, 1, 3]), pick(rng, [1, 3, 16, size_up_to(rng, 3000, 32)])
    slots, count = (size_up_to(rng, 400_000 // (outer * inner)) for _ in range(2))
    x, updates = (values(rng, (outer, length, inner), "float32") for length in (slots, count))
    indices, expected = rng.integers(slots, size=count), x.copy()
    named, lasts = np.unique(indices[::-1], return_index=True)
    expected[:, named] = updates[:, count - 1 - lasts]
    for put, shape in (ow.index_copy, -1), (ow.put_along_axis, (1, -1, 1)):
        own = x.copy()
        with pytest.raises(ow.IndexRangeError):
            put(own, np.append(indices[1:], slots).reshape(shape), updates, axis=1, out=own)
        assert own.tobytes() == x.tobytes()
        assert put(own, indices.reshape(shape), updates, axis=1, out=own).tobytes() == expected.tobytes()


def test_a_put_in_place_may_read_its_target_and_makes_no_copy_of_it():
    x = np.arange(6.0)
    assert ow.index_copy(x, np.arange(1, 6), x[:5], out=x).tolist() == [0, 0, 1, 2, 3, 4]
    table = np.zeros((1 << 17, 64), np.float32)
    ow.index_copy(table, [5], table[:1] + 1, out=table)
    forget_blocks()
    tracemalloc.start()
    try:
        ow.index_copy(table, [7], table[:1] + 2, out=table)
        assert tracemalloc.get_traced_memory()[1] < table.nbytes // 8
    finally:
        tracemalloc.stop()
    assert table.sum() == 3 * 64
