"""Reading spans of a strided or byte-swapped input into a buffer, by the layouts of `strided.py`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from opwright.backends.cpu.jit.frame import call_function, record
from opwright.backends.cpu.jit.permutes import looked_up
from opwright.backends.cpu.jit.simd import address_of, divide, least, load, most, pointer, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, literal, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.layout.microkernels import Plane
from opwright.backends.cpu.layout.strided import (
    CHUNK_BYTES,
    LONGEST_PERIOD,
    UNROLLED_CHUNKS,
    Cells,
    Period,
    Strided,
    Tiled,
)
from opwright.core.dtypes import UNSIGNED_BY_SIZE, int32, int64, uint8


@staged
def split(value: int, divisor: int) -> tuple[int, int]:
    """A division takes as long as copying a short span, and most of these need none."""
    quotient = 0
    if value >= divisor:
        quotient, value = divide(value, divisor)
    return quotient, value


@staged
def offset_in(table: int, position: int) -> int:
    """For a table of a count, then a size and a stride for each axis from the innermost out."""
    words, offset, axis = pointer(table, int64), 0, 0
    while position and axis < words[0]:
        position, place = split(position, words[2 * axis + 1])
        offset, axis = offset + place * words[2 * axis + 2], axis + 1
    return offset


def tile_of(block: int, *axes: Tiled) -> list[tuple[int, int]]:
    """Where a tile starts along each axis, from the outermost in, and its length there."""
    found = []
    for place, axis in reversed([*enumerate(axes)]):
        block, tile = divide(block, axis.tiles) if place else (0, block)
        found.append((tile * axis.extent, least(axis.extent, axis.size - tile * axis.extent)))
    return found[::-1]


class Band(NamedTuple):
    """The same columns of successive lines, and where they go."""

    line: int
    lines: int
    column: int
    columns: int
    target: int
    pitch: int


@staged
def bands(whole: int, log_bits: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> Iterator[Band]:
    """Cut spans of bytes by lines, each of `whole` columns of 2 ** `log_bits` bits."""
    if pitch == length:
        rows, length = 1, rows * length
    # Spans that lie below each other make one band.
    stacked = rows if pitch << 3 >> log_bits == whole else 1
    while rows > 0:
        line, first = split(start << 3 >> log_bits, whole)
        target, left = buffer, length << 3 >> log_bits
        while left:
            count, lines = least(left, whole - first), 1
            if stacked == 1 and count == whole:
                lines = split(left, whole)[0]
            size = count << log_bits >> 3
            yield Band(line, lines * stacked, first, count, target, length if stacked > 1 else size)
            target, left, line, first = target + lines * size, left - lines * count, line + lines, 0
        rows, start, buffer = rows - stacked, start + pitch, buffer + length


def _stored(room: Pointer, inner: tuple[int, int], outer: tuple[int, int], ahead: int) -> int:
    for place, value in enumerate(Plane(*inner, *outer, source_ahead=ahead)):
        room[place] = value
    return address_of(room)


@staged
def _copy_plane(layout: int, target: int, pitch: int, source: int, lines: int, columns: int) -> None:
    words = record(layout, Strided)
    room, unit, choice = stack_array(int64, len(Plane._fields)), 1 << words.log_unit, words.microkernels
    down, along = (words.lines.stride, pitch), (words.columns.stride, unit)
    suits = lines >= choice.least_lines and columns >= choice.least_columns
    if choice.in_runs:
        plane = _stored(room, down, along, choice.general_ahead)
        call_function(choice.quick if suits else choice.general, target, source, lines, 1, columns * unit, plane)
    elif suits:
        plane = _stored(room, down, along, choice.quick_ahead)
        call_function(choice.quick, target, source, lines, columns, unit, plane)
    else:
        plane = _stored(room, along, down, choice.general_ahead)
        call_function(choice.general, target, source, columns, lines, unit, plane)


@staged
def _copy_band(layout: int, base: int, band: Band) -> None:
    words, target, left = record(layout, Strided), band.target, band.lines
    rest, line = split(band.line, words.lines.size)
    rest, plane = split(rest, words.planes.size)
    origin = base + offset_in(words.outer_axes, rest)
    first_run, first_column = split(band.column, words.columns.size)
    while left:
        lines = least(left, words.lines.size - line)
        source = origin + plane * words.planes.stride + line * words.lines.stride
        run, column, done = first_run, first_column, 0
        while done < band.columns:
            columns = least(band.columns - done, words.columns.size - column)
            corner = source + offset_in(words.inner_axes, run) + column * words.columns.stride
            _copy_plane(layout, target + (done << words.log_unit), band.pitch, corner, lines, columns)
            run, column, done = run + 1, 0, done + columns
        target, left, line, plane = target + lines * band.pitch, left - lines, 0, plane + 1
        if plane == words.planes.size and left:
            plane, rest = 0, rest + 1
            origin = base + offset_in(words.outer_axes, rest)


def gather() -> Callable[..., int]:
    @staged
    def kernel(layout: int, base: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> int:
        words = record(layout, Strided)
        for band in bands(words.line_units, words.log_unit + 3, start, rows, pitch, length, buffer):
            _copy_band(layout, base, band)
        return 0

    return kernel


def _copy_chunks(target: Pointer, source: Pointer, period: Period, first: int, lane: int) -> None:
    dtype, lanes = UNSIGNED_BY_SIZE[lane], CHUNK_BYTES[lane] // lane
    for chunk in (first + number for number in range(UNROLLED_CHUNKS)):
        places, picks = pointer(period.places, int32) + 2 * chunk, pointer(period.picks, dtype) + chunk * lanes
        values = load(view(source + places[0], dtype), lanes)
        store(view(target + places[1], dtype), looked_up(values, load(picks, lanes)))


@staged
def _copy_cells(words: Cells, lane: int, origin: Pointer, first: int, left: int, target: Pointer) -> None:
    """A period goes by way of the stack if it repeats, is not wanted whole, or would be stored past the span's end."""
    period, excess, repeats = words.period, CHUNK_BYTES[lane], words.cells.stride == 0
    spare, copy, filled = stack_array(uint8, LONGEST_PERIOD + excess), stack_array(uint8, excess), False
    period_bytes, (cell, skipped) = period.cells * words.cell_bytes, split(first, words.cell_bytes)
    if period.copied:
        store(copy, literal(0, uint8, excess))
        copy_bytes(copy, origin + period.lowest, period.copied, 0)
        origin = copy + -period.lowest
    while left:
        direct = not (repeats or skipped) and left >= period_bytes + excess
        back = most(cell + period.cells - words.cells.size, 0)
        cell, skipped = cell - back, skipped + back * words.cell_bytes
        into, source = target if direct else spare, origin + cell * words.cells.stride
        for chunk in range(0, 0 if filled else period.chunks, UNROLLED_CHUNKS):
            _copy_chunks(into, source, period, chunk, lane)
        filled = repeats
        taken = least(left, period_bytes - skipped)
        if not direct:
            copy_bytes(target, spare + skipped, taken, 0)
        cell, skipped, target, left = cell + period.cells, 0, target + taken, left - taken


def gather_cells(lane: int) -> Callable[..., int]:
    @staged
    def kernel(layout: int, base: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> int:
        words = record(layout, Cells)
        for band in bands(words.cells.size * words.cell_bytes, 3, start, rows, pitch, length, buffer):
            for each in range(band.lines):
                origin = pointer(base + offset_in(words.outer_axes, band.line + each), uint8)
                target = pointer(band.target + each * band.pitch, uint8)
                _copy_cells(words, lane, origin, band.column, band.columns, target)
        return 0

    return kernel
