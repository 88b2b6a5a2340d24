"""Ways to sum windows of rows that are already padded and in their compute type.

A source is `pitch` elements from row to row, and sums are `columns`. All of them may read and write
`SLACK` elements past the end, which spares them tails.
"""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.kernels.macros import macro, subroutine
from opwright.backends.cpu.kernels.simd import counting, least, load, most, splat, store
from opwright.backends.cpu.kernels.values import Pointer, Vector, select
from opwright.core.dtypes import int32


@macro
def _zeros(place: Pointer, lanes: int) -> Vector:
    """Negative zeros, which leave every sum as it is."""
    return splat(-0.0, place.dtype, lanes)


@subroutine
def by_rows(sums: Pointer, source: Pointer, pitch: int, windows: int, columns: int, taps: int, stride: int) -> None:
    """Vectors run along the columns, and at stride 1 on through the following windows."""
    runs, length = (1, windows * columns) if stride == 1 and pitch == columns else (windows, columns)
    for run in range(runs):
        target, rows = sums + run * columns, source + run * stride * pitch
        done = 0
        while done + 8 < length:
            wide, tap = load(rows + done, 32), 1
            while tap < taps:
                wide, tap = wide + load(rows + (done + tap * pitch), 32), tap + 1
            store(target + done, wide)
            done += 32
        if done < length:
            narrow, tap = load(rows + done, 8), 1
            while tap < taps:
                narrow, tap = narrow + load(rows + (done + tap * pitch), 8), tap + 1
            store(target + done, narrow)


@macro
def _every(source: Pointer, stride: int, lanes: int) -> Vector:
    return load(source, lanes * stride).shuffle(range(0, lanes * stride, stride))


@macro
def _sum_of_each(source: Pointer, stride: int, lanes: int) -> Vector:
    """The sums of `lanes` adjacent groups of `stride` elements."""
    mixed = load(source, lanes * stride)
    first, *rest = (mixed.shuffle(range(phase, lanes * stride, stride)) for phase in range(stride))
    return sum(rest, first)


def by_shuffles(step: int) -> Callable[..., None]:
    """For one column and a small stride, `step`: each lane is a window."""

    @subroutine
    def method(sums: Pointer, source: Pointer, pitch: int, windows: int, columns: int, taps: int, stride: int) -> None:
        done = 0
        while done < windows:
            total, tap = _zeros(sums, 8), 0
            while tap + step <= taps:
                total, tap = total + _sum_of_each(source + (done * step + tap), step, 8), tap + step
            while tap < taps:
                total, tap = total + _every(source + (done * step + tap), step, 8), tap + 1
            store(sums + done, total)
            done += 8

    return method


@macro
def _fold(value: Vector, lanes: int) -> Vector:
    """Add halves together until `lanes` are left."""
    while value.lanes > lanes:
        half = value.lanes // 2
        value = value.shuffle(range(half)) + value.shuffle(range(half, 2 * half))
    return value


@macro
def _load_first(source: Pointer, count: int) -> Vector:
    return select(counting(8, int32) < splat(count, int32, 8), load(source, 8), _zeros(source, 8))


@subroutine
def by_dots(sums: Pointer, source: Pointer, pitch: int, windows: int, columns: int, taps: int, stride: int) -> None:
    """For one column and a large stride: vectors run along the window."""
    for window in range(windows):
        row = source + window * stride
        wide, tap = _zeros(sums, 32), 0
        while tap + 32 <= taps:
            wide, tap = wide + load(row + tap, 32), tap + 32
        total = _fold(wide, 8)
        while tap < taps:
            total, tap = total + _load_first(row + tap, taps - tap), tap + 8
        store(sums + window, _fold(total, 1))


# The scans serve windows that start at successive rows. Each is the rest of `head` from its own start, plus
# the `shared` middle, plus `tail` up to its own end. Nothing is subtracted, so an infinity, a NaN or a huge
# value reaches only the windows that hold it.


@subroutine
def scan_rows(
    sums: Pointer, head: Pointer, shared: Pointer, tail: Pointer, pitches: Any, rows: int, columns: int, rests: Pointer
) -> None:
    column = 0
    while column < columns:
        column = most(0, least(column, columns - 32))  # The last vector overlaps the one before.
        total, row = load(shared + column, 32), rows
        while row:
            row -= 1
            total = total + load(head + (row * pitches[0] + column), 32)
            store(rests + row * 32, total)
        total = _zeros(sums, 32)
        while row < rows:
            total = total + load(tail + (row * pitches[1] + column), 32)
            store(sums + (row * columns + column), total + load(rests + row * 32, 32))
            row += 1
        column += 32


@macro
def _running_sums(value: Vector, backward: bool) -> Vector:
    zeros, flip = splat(-0.0, value.dtype, 8), 7 if backward else 0
    for half in (1, 2, 4):
        # The second half of each group gains the last lane of the first half.
        picks = [(lane & -half) - 1 ^ flip if lane & half else 8 for lane in range(8)]
        value = value + value.shuffle([picks[lane ^ flip] for lane in range(8)], zeros)
    return value


@macro
def _lane(value: Vector, lane: int) -> Vector:
    return value.shuffle([lane] * 8)


@subroutine
def scan_lanes(
    sums: Pointer, head: Pointer, shared: Pointer, tail: Pointer, pitches: Any, rows: int, columns: int, rests: Pointer
) -> None:
    """For one column, and a multiple of 8 rows."""
    carry, row = _lane(load(shared, 1), 0), rows
    while row:
        row -= 8
        running = _running_sums(load(head + row, 8), True)
        store(rests + row, running + carry)
        carry = carry + _lane(running, 0)
    carry = _zeros(sums, 8)
    while row < rows:
        running = _running_sums(load(tail + row, 8), False)
        store(sums + row, running + carry + load(rests + row, 8))
        carry = carry + _lane(running, 7)
        row += 8
