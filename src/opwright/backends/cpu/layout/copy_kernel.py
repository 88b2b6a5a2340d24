"""The kernels of a copy. One finds the tiles of its boxes, and hands each plane to the box's microkernel."""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import call_function, record, scratch, sizes, tensor, words_in
from opwright.backends.cpu.jit.simd import address_of, divide, finish_streams, least, most, pointer
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_runs
from opwright.backends.cpu.layout.copy import GATHERED_BLOCK, SHARE_BITS, BoxAxis, GatheredSizes, Role, Sizes, TiledBox
from opwright.core.dtypes import int64, uint8

PIECE, INNER, OUTER, PLANES, _ = map(int, Role)

# Each but the first halves the box at least.
_MOST_AXES = 65


@staged
def _copy_tile(box: int, extents: Pointer, target: int, source: int, stage: int) -> None:
    tile = record(box, TiledBox).tile
    piece, inner, outer = extents[PIECE], extents[INNER], extents[OUTER]
    rows, run = (inner, outer * piece) if tile.staged_rows == INNER else (outer, inner * piece)
    if tile.flush.inner_source == tile.flush.inner_target == run:
        rows, run = 1, rows * run
    for _ in range(extents[PLANES]):
        call_function(tile.microkernel, stage if tile.staged_rows else target, source, inner, outer, piece, tile.plane)
        if tile.staged_rows:
            copy_runs(target, stage, rows, run, tile.flush)
        source, target = source + tile.plane_source, target + tile.plane_target


@staged
def _copy_tiles(box: int, tile: int, count: int, target: int, source: int, stage: int) -> None:
    """The first tile's number is divided into its place along each axis, and those are then counted up."""
    numbering = record(box, TiledBox).numbering
    extents, places = stack_array(int64, len(Role)), stack_array(int64, _MOST_AXES)
    extents[INNER] = extents[OUTER] = extents[PLANES] = 1
    for number in range(numbering.rank):
        axis, place = record(numbering.axes + 8 * words_in(BoxAxis) * number, BoxAxis), 0
        if tile < axis.tiles:
            tile, place = 0, tile
        elif axis.tiles > 1:
            tile, place = divide(tile, axis.tiles)
        source, target = source + place * axis.source_step, target + place * axis.target_step
        places[number], extents[axis.role] = place, axis.last_extent if place + 1 == axis.tiles else axis.extent
    while count:
        _copy_tile(box, extents, target, source, stage)
        number, place, count = 0, 0, count - 1
        while count and not place:
            axis, before = record(numbering.axes + 8 * words_in(BoxAxis) * number, BoxAxis), places[number]
            place = before + 1 if before + 1 < axis.tiles else 0
            source, target = source + (place - before) * axis.source_step, target + (place - before) * axis.target_step
            places[number], extents[axis.role] = place, axis.last_extent if place + 1 == axis.tiles else axis.extent
            number += 1


def tiles() -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, stage = sizes(call, Sizes), address_of(scratch(call, worker, uint8))
        while first < last:
            for number in range(size.boxes):
                box = size.table + 8 * words_in(TiledBox) * number
                source, target, numbering, _ = record(box, TiledBox)
                if size.bands:
                    tile, end = first * numbering.share >> SHARE_BITS, (first + 1) * numbering.share >> SHARE_BITS
                else:
                    tile, end = most(first - numbering.first_block, 0), last - numbering.first_block
                count = least(end, numbering.tiles) - tile
                if count > 0:
                    read = size.fill if source.array < 0 else address_of(tensor(call, source.array, uint8))
                    written = address_of(tensor(call, target.array, uint8))
                    _copy_tiles(box, tile, count, written + target.start, read + source.start, stage)
            first = first + 1 if size.bands else last
        finish_streams(size.streaming)
        return 0

    return kernel


def gathered() -> Callable[..., None]:
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, start = sizes(call, GatheredSizes), first * GATHERED_BLOCK
        source, target = tensor(call, 0, uint8) + size.start, tensor(call, 1, uint8) + start
        length = least(last * GATHERED_BLOCK, size.total) - start
        call_function(pointer(size.layout, int64)[0], size.layout, source, start, 1, 0, length, target)

    return kernel
