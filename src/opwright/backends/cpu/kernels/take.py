"""The kernel that copies the slices which indices name."""

from collections.abc import Callable

from opwright.backends.cpu.kernels.copy import copy_bytes
from opwright.backends.cpu.kernels.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.kernels.simd import CACHE_LINE, divide, finish_streams, least, load, prefetch, store, within
from opwright.backends.cpu.plans.take import Sizes
from opwright.core.dtypes import DType, uint8

_AHEAD = 12


def take(index: DType, fixed: int) -> Callable[..., int]:
    """`fixed` is the bytes in a slice of a dense source, or 0 for any."""

    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, source, indices = sizes(call, Sizes), tensor(call, 0, uint8), tensor(call, 1, index)
        buffer, piece = scratch(call, worker, uint8), fixed if fixed else size.piece
        for block in range(first, last):
            rest, byte_tile = divide(block, size.byte_tiles)
            outer, index_tile = divide(rest, size.index_tiles)
            place, byte = index_tile * size.tile_indices, byte_tile * size.tile_bytes
            end, length = least(place + size.tile_indices, size.indices), least(size.tile_bytes, piece - byte)
            origin = outer * size.slots * piece + byte
            result = tensor(call, 2, uint8) + (outer * size.indices * piece + byte)
            while place < end:
                slot = indices[place]
                if not within(slot, size.slots):
                    return 1
                if fixed:
                    store(result + place * piece, load(source + (origin + slot * piece), fixed))
                else:
                    later, line = source + (origin + indices[least(place + _AHEAD, size.indices - 1)] * piece), 0
                    while line < size.prefetch_bytes:
                        prefetch(later, line)
                        line += CACHE_LINE
                    values = read(source, size.layout, origin + slot * piece, length, buffer)
                    copy_bytes(result + place * piece, values, length, size.streaming)
                place += 1
        finish_streams(size.streaming)
        return 0

    return kernel
