"""The kernels that copy wide slices by index."""

from collections.abc import Callable

from llvmlite import ir

from opwright.backends.cpu.indexing.rows import InverseSizes, Sizes
from opwright.backends.cpu.jit.flow import Word, both_ways, each, when
from opwright.backends.cpu.jit.frame import read, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    finish_streams,
    least,
    load,
    prefetch,
    store,
    store_past_caches,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, call_intrinsic
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import DType, int64, uint8


def copy_lines(target: Pointer, source: Pointer, later: Pointer, size: Word, streaming: Word) -> None:
    """At least a line. Whole lines of the target go in the loop, which prefetches `later`. The ragged ends overlap."""
    first, last = -address_of(target) & CACHE_LINE - 1, size - CACHE_LINE
    with when(first > 0):
        store(target, load(source, CACHE_LINE))
    prefetch(later)
    for streams in both_ways(streaming > 0):
        with each(first, last + 1, CACHE_LINE) as done:
            prefetch(later + done, CACHE_LINE - 1)
            (store_past_caches if streams else store)(target + done, load(source + done, CACHE_LINE))
            if streams:
                call_intrinsic("llvm.sideeffect", ir.VoidType())  # Or LLVM merges the loops and drops the hint.
    with when(size - first & CACHE_LINE - 1 > 0):
        store(target + last, load(source + last, CACHE_LINE))


def take(index: DType, replaces: bool) -> Callable[..., int]:
    """With `replaces`, an index may be -1."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size = sizes(call, Sizes)
        source, indices, out = tensor(call, 0, uint8), tensor(call, 1, index), tensor(call, 2, uint8)
        for block in range(first, last):
            rest, index_tile = divide(block, size.index_tiles)
            outer, byte_tile = divide(rest, size.byte_tiles)
            start, byte = index_tile * size.tile_indices, byte_tile * size.tile_bytes
            length = size.tile_bytes if byte_tile < size.byte_tiles - 1 else size.piece - byte
            origin = outer * size.outer_pitch + byte
            for place in range(start, least(start + size.tile_indices, size.indices)):
                slot, target = indices[place], out + ((outer * size.indices + place) * size.piece + byte)
                if replaces and slot < 0:
                    if not size.falls_back:
                        continue
                    position = outer * size.fallback_outer_pitch + place * size.fallback_pitch + byte
                    values = read(tensor(call, 3, uint8), size.fallback_layout, position, length, target)
                elif within(slot, size.slots):
                    values = read(source, size.layout, origin + slot * size.pitch, length, target)
                else:
                    return 1
                coming = least(place + size.ahead, size.indices - 1)
                later = source + (origin + indices[coming] * size.pitch)
                if replaces and indices[coming] < 0:
                    position = outer * size.fallback_outer_pitch + coming * size.fallback_pitch + byte
                    later = tensor(call, 3, uint8) + position
                if address_of(values) != address_of(target):
                    copy_lines(target, values, later, length, size.streaming)
        finish_streams(size.streaming)
        return 0

    return kernel


def invert(index: DType) -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        """For each slot, the place of the last index that names it, or -1. Without `places`, itself or else `slots`."""
        size, indices, lasts = sizes(call, InverseSizes), tensor(call, 0, index), tensor(call, 1, int64)
        for slot in range(size.slots):
            lasts[slot] = -1 if size.places else size.slots
        for place in range(size.indices):
            slot = indices[place]
            if not within(slot, size.slots):
                return 1
            lasts[slot] = place if size.places else slot
        return 0

    return kernel
