"""Planning the conversion, the range check and the stable sort of indices."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jobs import Job, ceil_div, job, threads_for
from opwright.backends.cpu.memory import allocator_for
from opwright.backends.cpu.variants import Variant
from opwright.core.dtypes import DType, int32, int64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather, Scatter

CHECK_BLOCK = 8192
COUNT, OFFSETS, PLACE = range(3)


class CheckSizes(NamedTuple):
    indices: int
    slots: int


class SortSizes(NamedTuple):
    phase: int
    indices: int
    slots: int
    shares: int
    share_count: int
    shift: int


def index_dtype(indices: Spec) -> DType:
    return int32 if indices.dtype == int32 else int64


def with_native_indices(loop: Gather | Scatter, indices: Array, run: Callable[..., int]) -> Step:
    """The step for `run`, whose second array is the indices, dense, and which returns 1 if one is out of range."""
    dtype = index_dtype(loop.indices).numpy
    ready = indices.dtype == dtype and indices.flags.c_contiguous

    def step(indexed: Array, indices: Array, *rest: Array) -> None:
        # A uint64 past int64 turns negative here, and so is still out of range.
        if run(indexed, indices if ready else indices.astype(dtype, order="C"), *rest):
            loop.check_indices(indices)
            raise RuntimeError(f"{loop.indices.name} changed during the call")

    return step


def variants(index: DType) -> list[Variant]:
    return [Variant("sort.check_range", (index,)), Variant("sort.counting_sort", (index,))]


def shift_for(count: int) -> int:
    """A key is its index shifted up this far, plus its position. Any sort of the keys is then stable."""
    return count.bit_length()


def range_check(index: DType, count: int, slots: int) -> Job:
    blocks = ceil_div(count, CHECK_BLOCK)
    return job(variants(index)[0], CheckSizes(count, slots), blocks=blocks, work=count * index.size)


def sorter(index: DType, count: int, slots: int) -> Callable[[Array], Array | None]:
    """A function from indices to their sorted keys, or to None if one is out of range."""
    shift = shift_for(count)
    if shift + slots.bit_length() > 63:
        raise MemoryError(f"{count} indices into {slots} slots are too many to sort")
    if slots > 8 * count or count >= 1 << 31 or count < 1 << 10:
        check = range_check(index, count, slots)

        def by_comparison(indices: Array) -> Array | None:
            if check(indices):
                return None
            keys: Array = np.left_shift(indices, shift, dtype=np.int64)
            keys |= np.arange(count)
            keys.sort()
            return keys

        return by_comparison

    shares = max(1, min(threads_for(16 * count), count // slots))
    count_up, add_up, place = (
        job(
            variants(index)[1],
            SortSizes(phase, count, slots, shares, ceil_div(count, shares), shift),
            blocks=1 if phase == OFFSETS else shares,
            work=16 * count,
        )
        for phase in (COUNT, OFFSETS, PLACE)
    )
    new_counts = allocator_for((shares, slots), np.dtype(np.int32))
    new_keys = allocator_for((count,), np.dtype(np.int64))

    def by_counting(indices: Array) -> Array | None:
        arrays = indices, new_counts(), new_keys()
        return None if count_up(*arrays) or add_up(*arrays) or place(*arrays) else arrays[2]

    return by_counting
