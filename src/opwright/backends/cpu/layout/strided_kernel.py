"""Reading spans of a strided or byte-swapped input into a buffer. `layout.py` describes the input.

The spans are cut into planes of lines and columns, which go to the movers that `boxes.py` describes.
"""

from collections.abc import Callable
from functools import partial

from opwright.backends.cpu.jit.frame import call_function, record
from opwright.backends.cpu.jit.simd import address_of, divide, least, pointer
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, stack_array
from opwright.backends.cpu.layout.strided import Strided
from opwright.backends.cpu.layout.tiles import Plane
from opwright.core.dtypes import int64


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


def _described(room: Pointer, inner: tuple[int, int], outer: tuple[int, int], *ahead: int) -> int:
    for place, value in enumerate(Plane(*inner, *outer, *ahead)):
        room[place] = value
    return address_of(room)


@staged
def move_plane(words: Strided, target: int, pitch: int, source: int, lines: int, columns: int) -> None:
    room, unit = stack_array(int64, len(Plane._fields)), 1 << words.log_unit
    down, along = (words.line_stride, pitch), (words.column_stride, unit)
    suits = lines >= words.least_lines and columns >= words.least_columns
    if words.in_runs:
        mover = words.quick_mover if suits else words.mover
        call_function(mover, target, source, lines, 1, columns * unit, _described(room, down, along, words.ahead))
    elif suits:
        plane = _described(room, down, along, words.quick_ahead, words.target_ahead)
        call_function(words.quick_mover, target, source, lines, columns, unit, plane)
    else:
        call_function(words.mover, target, source, columns, lines, unit, _described(room, along, down, words.ahead))


@staged
def _move_lines(layout: int, base: int, line: int, left: int, start: int, count: int, target: int, pitch: int) -> None:
    words = record(layout, Strided)
    rest, line = split(line, words.lines)
    rest, plane = split(rest, words.planes)
    origin = base + offset_in(words.outer_axes, rest)
    first_run, first_column = split(start, words.columns)
    while left:
        lines, source = least(left, words.lines - line), origin + plane * words.plane_stride + line * words.line_stride
        run, column, done = first_run, first_column, 0
        while done < count:
            columns = least(count - done, words.columns - column)
            corner = source + offset_in(words.inner_axes, run) + column * words.column_stride
            move_plane(record(layout, Strided), target + (done << words.log_unit), pitch, corner, lines, columns)
            run, column, done = run + 1, 0, done + columns
        target, left, line, plane = target + lines * pitch, left - lines, 0, plane + 1
        if plane == words.planes and left:
            plane, rest = 0, rest + 1
            origin = base + offset_in(words.outer_axes, rest)


@staged
def in_bands(
    fill: Callable[..., None], whole: int, log_bits: int, start: int, rows: int, pitch: int, length: int, buffer: int
) -> None:
    """Cut spans of bytes into the same columns of successive lines, each of `whole` units of 2 ** `log_bits` bits.

    Each band goes to `fill(line, lines, column, columns, target, the pitch there)`.
    """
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
            fill(line, lines * stacked, first, count, target, length if stacked > 1 else size)
            target, left, line, first = target + lines * size, left - lines * count, line + lines, 0
        rows, start, buffer = rows - stacked, start + pitch, buffer + length


def gather() -> Callable[..., int]:
    @staged
    def kernel(layout: int, base: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> int:
        words = record(layout, Strided)
        fill = partial(_move_lines, layout, base)
        in_bands(fill, words.line_units, words.log_unit + 3, start, rows, pitch, length, buffer)
        return 0

    return kernel
