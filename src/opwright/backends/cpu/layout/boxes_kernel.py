"""The kernel that finds the tiles of a copy's boxes, and hands each plane to the box's mover.

A mover is `mover(target, source, inner, outer, piece, words)`: two addresses, the counts of its two loops, the bytes in
a piece, and the address of a `Plane`.
"""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import call_function, record, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import address_of, divide, finish_streams, least, most
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, stack_array
from opwright.backends.cpu.layout.copy import SHARE_BITS, Entry, Sizes
from opwright.backends.cpu.layout.pieces_kernel import copy_runs
from opwright.backends.cpu.layout.tiles import Digit, Plane, Role
from opwright.core.dtypes import int64, uint8

PIECE, INNER, OUTER, PLANES, _ = map(int, Role)
_ROLES, _PLANE_AT, _DIGIT_BYTES = len(Role), 8 * len(Entry._fields), 8 * len(Digit._fields)
_FLUSH_AT, _DIGITS_AT = (_PLANE_AT + count * 8 * len(Plane._fields) for count in (1, 2))

# Each but the first halves the box at least.
_MOST_DIGITS = 65


def _digit(row: int, axis: int) -> Digit:
    return record(row + _DIGITS_AT + axis * _DIGIT_BYTES, Digit)


@staged
def _move_tile(row: int, extents: Pointer, target: int, source: int, stage: int) -> None:
    box, flush = record(row, Entry), record(row + _FLUSH_AT, Plane)
    piece, inner, outer, planes = extents[PIECE], extents[INNER], extents[OUTER], extents[PLANES]
    rows, run = (inner, outer * piece) if box.staged_rows == INNER else (outer, inner * piece)
    if flush.inner_source == flush.inner_target == run:
        rows, run = 1, rows * run
    while planes:
        call_function(box.mover, stage if box.staged_rows else target, source, inner, outer, piece, row + _PLANE_AT)
        if box.staged_rows:
            copy_runs(target, stage, rows, run, flush)
        source, target, planes = source + box.plane_source, target + box.plane_target, planes - 1


@staged
def _move_tiles(row: int, tile: int, count: int, target: int, source: int, stage: int) -> None:
    """The tile's number is divided into its digits once, and then counted up."""
    digits, extents, places = record(row, Entry).digits, stack_array(int64, _ROLES), stack_array(int64, _MOST_DIGITS)
    extents[INNER] = extents[OUTER] = extents[PLANES] = 1
    axis = 0
    while axis < digits:
        digit, place = _digit(row, axis), 0
        if tile < digit.tiles:
            tile, place = 0, tile
        elif digit.tiles > 1:
            tile, place = divide(tile, digit.tiles)
        source, target = source + place * digit.source_step, target + place * digit.target_step
        places[axis], extents[digit.role] = place, digit.last_extent if place + 1 == digit.tiles else digit.extent
        axis += 1
    while count:
        _move_tile(row, extents, target, source, stage)
        axis, place, count = 0, 0, count - 1
        while count and not place:
            digit, before = _digit(row, axis), places[axis]
            place = before + 1 if before + 1 < digit.tiles else 0
            source, target = (
                source + (place - before) * digit.source_step,
                target + (place - before) * digit.target_step,
            )
            places[axis], extents[digit.role] = place, digit.last_extent if place + 1 == digit.tiles else digit.extent
            axis += 1


def walk() -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, stage = sizes(call, Sizes), address_of(scratch(call, worker, uint8))
        while first < last:
            number = 0
            while number < size.boxes:
                row = size.table + number * size.row_bytes
                box = record(row, Entry)
                if size.bands:
                    tile, end = first * box.share >> SHARE_BITS, least((first + 1) * box.share >> SHARE_BITS, box.tiles)
                else:
                    tile, end = most(first - box.first_block, 0), least(last - box.first_block, box.tiles)
                if tile < end:
                    source = size.fill if box.source < 0 else address_of(tensor(call, box.source, uint8))
                    target = address_of(tensor(call, box.target, uint8))
                    _move_tiles(row, tile, end - tile, target + box.target_start, source + box.source_start, stage)
                number += 1
            first = first + 1 if size.bands else last
        finish_streams(size.streaming)
        return 0

    return kernel
