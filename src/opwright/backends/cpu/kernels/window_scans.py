"""Sums of long windows that start at successive rows.

Each is the rest of `head` from its own start, plus the `shared` middle, plus `tail` up to its own end. Nothing is
subtracted, so an infinity, a NaN or a huge value reaches only the windows that hold it.
"""

from typing import Any

from opwright.backends.cpu.kernels.flow import Variable, Word, each
from opwright.backends.cpu.kernels.simd import least, load, most, store
from opwright.backends.cpu.kernels.values import Pointer, Vector
from opwright.backends.cpu.kernels.window_terms import merged, neutral, neutral_at


def scan_rows(
    sums: Pointer,
    head: Pointer,
    shared: Pointer,
    tail: Pointer,
    pitches: Any,
    rows: Word,
    columns: Word,
    rests: Pointer,
) -> None:
    with each(0, columns, 32) as column:
        column = most(0, least(column, columns - 32))  # The last vector overlaps the one before.
        running = Variable(load(shared + column, 32))
        with each(1, rows + 1) as back:
            total = merged(running.value, load(head + ((rows - back) * pitches[0] + column), 32))
            store(rests + (rows - back) * 32, total)
            running.value = total
        running.value = neutral_at(sums, 32)
        with each(0, rows) as row:
            total = merged(running.value, load(tail + (row * pitches[1] + column), 32))
            store(sums + (row * columns + column), merged(total, load(rests + row * 32, 32)))
            running.value = total


def _running_sums(value: Vector, backward: bool) -> Vector:
    zeros, flip = neutral(value.dtype, 8), 7 if backward else 0
    for half in (1, 2, 4):
        # The second half of each group gains the last lane of the first half.
        picks = [(lane & -half) - 1 ^ flip if lane & half else 8 for lane in range(8)]
        value = merged(value, value.shuffle([picks[lane ^ flip] for lane in range(8)], zeros))
    return value


def _lane(value: Vector, lane: int) -> Vector:
    return value.shuffle([lane] * 8)


def scan_lanes(
    sums: Pointer,
    head: Pointer,
    shared: Pointer,
    tail: Pointer,
    pitches: Any,
    rows: Word,
    columns: Word,
    rests: Pointer,
) -> None:
    """For one column, and a multiple of 8 rows."""
    carried = Variable(_lane(load(shared, 1), 0))
    with each(8, rows + 1, 8) as back:
        carry, running = carried.value, _running_sums(load(head + (rows - back), 8), True)
        store(rests + (rows - back), merged(running, carry))
        carried.value = merged(carry, _lane(running, 0))
    carried.value = neutral_at(sums, 8)
    with each(0, rows, 8) as row:
        carry, running = carried.value, _running_sums(load(tail + row, 8), False)
        store(sums + row, merged(merged(running, carry), load(rests + row, 8)))
        carried.value = merged(carry, _lane(running, 7))
