"""Spans of a gather's result, for a loop that reads it without its being stored."""

from collections.abc import Callable

from opwright.backends.cpu.elementwise.fused import GatherWords
from opwright.backends.cpu.jit.frame import held_array, read, record
from opwright.backends.cpu.jit.simd import address_of, divide, least, load, pointer, prefetch, store, within
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import DType, uint8

_AHEAD = 8
_PREFETCH_BYTES = 512


def gathered(index: DType, fixed: int) -> Callable[..., int]:
    """`fixed` is the bytes in a slice, or 0 for any. An index that changed since it was checked is skipped."""

    @staged
    def kernel(layout: int, objects: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> int:
        words, target = record(layout, GatherWords), pointer(buffer, uint8)
        source, indices, piece = held_array(objects, 0, uint8), held_array(objects, 1, index), words.piece
        for row in range(rows):
            rest, byte = divide(start + row * pitch, piece)
            outer, place = divide(rest, words.indices)
            left = length
            while left:
                origin = outer * words.slots * piece
                while fixed and not words.source_layout and not byte and left >= fixed and place < words.indices:
                    if within(indices[place], words.slots):
                        store(target, load(source + (origin + indices[place] * fixed), fixed if fixed else 1))
                    target, left, place = target + fixed, left - fixed, place + 1
                if left and place < words.indices:
                    slot, count = indices[place], least(left, piece - byte)
                    if length > piece:
                        later, line = source + (origin + indices[least(place + _AHEAD, words.indices - 1)] * piece), 0
                        while line < least(piece + CACHE_LINE - 1, _PREFETCH_BYTES):
                            prefetch(later, line)
                            line += CACHE_LINE
                    if within(slot, words.slots):
                        values = read(source, words.source_layout, origin + slot * piece + byte, count, target)
                        if address_of(values) != address_of(target):
                            copy_bytes(target, values, count, 0)
                    target, left, place, byte = target + count, left - count, place + 1, 0
                if place == words.indices:
                    outer, place = outer + 1, 0
        return 0

    return kernel
