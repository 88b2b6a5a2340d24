"""The kernels that check and sort a scatter's indices."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.kernels.convert import convert
from opwright.backends.cpu.kernels.frame import sizes, tensor
from opwright.backends.cpu.kernels.macros import macro
from opwright.backends.cpu.kernels.simd import lane_mask, least, load, prefetch, splat, within
from opwright.backends.cpu.kernels.values import Pointer
from opwright.backends.cpu.plans.sort import CHECK_BLOCK, COUNT, OFFSETS, CheckSizes, SortSizes
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int32, int64


@macro
def _any_outside(indices: Pointer, slots: int) -> Any:
    unsigned = UNSIGNED_BY_SIZE[indices.dtype.size]
    highest = splat(least(slots - 1, indices.dtype.limits[1]), unsigned, 32)
    prefetch(indices, 2048, 32 * unsigned.size)
    return lane_mask(convert(load(indices, 32), unsigned) > highest)


def check_range(index: DType) -> Callable[..., int]:
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, indices = sizes(call, CheckSizes), tensor(call, 0, index)
        place, end = first * CHECK_BLOCK, least(last * CHECK_BLOCK, size.indices)
        while place + 32 <= end and not _any_outside(indices + place, size.slots):
            place += 32
        while place < end and within(indices[place], size.slots):
            place += 1
        return 1 if place < end else 0

    return kernel


def counting_sort(index: DType) -> Callable[..., int]:
    """Each share of the indices has a row of counts, which become the places where its keys go."""

    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, indices = sizes(call, SortSizes), tensor(call, 0, index)
        counts, keys = tensor(call, 1, int32), tensor(call, 2, int64)
        if size.phase == OFFSETS:
            total = 0
            for slot in range(size.slots):
                for share in range(size.shares):
                    count = counts[share * size.slots + slot]
                    counts[share * size.slots + slot] = total
                    total += count
            return 0
        for share in range(first, last):
            own = counts + share * size.slots
            for slot in range(size.slots if size.phase == COUNT else 0):
                own[slot] = 0
            for place in range(share * size.share_count, least((share + 1) * size.share_count, size.indices)):
                slot = indices[place]
                if not within(slot, size.slots):
                    return 1
                count = own[slot]
                own[slot] = count + 1
                if size.phase != COUNT:
                    keys[count] = slot << size.shift | place
        return 0

    return kernel
