"""Sums of long windows that start at successive rows.

Each is the rest of `head` from its own start, plus the `shared` middle, plus `tail` up to its own end. Nothing is
subtracted, so an infinity, a NaN or a huge value reaches only the windows that hold it.
"""

from collections.abc import Callable, Iterator
from typing import Any

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.flow import Variable, Word, each
from opwright.backends.cpu.jit.simd import least, load, most, store
from opwright.backends.cpu.jit.values import Pointer, Vector
from opwright.backends.cpu.pooling.terms_kernel import merged, neutral, neutral_at
from opwright.core.dtypes import float32, float64

_RUN = 64


def _running_totals(first: Vector, steps: Word, term: Callable[[Word], Vector]) -> Iterator[tuple[Word, Vector]]:
    """Each step, and `first` with the terms up to its own. float32 goes in short runs, which meet in float64."""
    if first.dtype != float32:
        running = Variable(first)
        with each(0, steps) as step:
            running.value = merged(running.value, term(step))
            yield step, running.value
        return
    carried = Variable(convert(first, float64))
    with each(0, steps, _RUN) as start:
        before, running = convert(carried.value, float32), Variable(neutral(float32, first.lanes))
        with each(start, least(start + _RUN, steps)) as step:
            running.value += term(step)
            yield step, before + running.value
        carried.value += convert(running.value, float64)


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
        heads, tails = head + ((rows - 1) * pitches[0] + column), tail + column
        backward = _running_totals(load(shared + column, 32), rows, lambda back: load(heads + -back * pitches[0], 32))
        for back, total in backward:
            store(rests + (rows - 1 - back) * 32, total)
        for row, total in _running_totals(neutral_at(sums, 32), rows, lambda row: load(tails + row * pitches[1], 32)):
            store(sums + (row * columns + column), merged(total, load(rests + row * 32, 32)))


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
    kind = sums.dtype
    wide = float64 if kind == float32 else kind

    def after(carried: Variable, running: Vector, last: int) -> Vector:
        carry = carried.value
        carried.value = merged(carry, convert(running.shuffle([last]), wide))
        return merged(running, _lane(convert(carry, kind), 0))

    carried = Variable(convert(load(shared, 1), wide))
    with each(8, rows + 1, 8) as back:
        store(rests + (rows - back), after(carried, _running_sums(load(head + (rows - back), 8), True), 0))
    carried.value = neutral(wide, 1)
    with each(0, rows, 8) as row:
        store(sums + row, merged(after(carried, _running_sums(load(tail + row, 8), False), 7), load(rests + row, 8)))
