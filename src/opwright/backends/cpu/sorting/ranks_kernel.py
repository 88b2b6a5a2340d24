"""Picking the elements on either side of each quantile."""

from collections.abc import Iterator

from opwright.backends.cpu.jit.control import chosen, in_vectors
from opwright.backends.cpu.jit.expressions import applied
from opwright.backends.cpu.jit.frame import tensor
from opwright.backends.cpu.jit.simd import (
    lane_mask,
    least,
    load,
    most,
    pointer,
    reduced,
    set_bits,
    splat,
    store,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select
from opwright.backends.cpu.sorting.keys_kernel import from_keys, is_missing
from opwright.backends.cpu.sorting.quicksort_kernel import lanes_of, select_keys, sort_keys
from opwright.backends.cpu.sorting.rows import Levels, Rows
from opwright.core.dtypes import DType, float64, int64
from opwright.loops.sorting import KeyMap
from opwright.scalar.quantiles import fraction_past, rank_below

# A selection costs about a sixth of a long sort. Of a few hundred keys it costs as much.
_MOST_SELECTIONS, _KEYS_PER_SELECTION = 6, 256


@staged
def count_missing(keys: Pointer, count: Word, key_map: KeyMap) -> Word:
    missing = 0
    for done, lanes in in_vectors(count, lanes_of(keys.dtype)):
        missing += set_bits(lane_mask(is_missing(load(keys + done, lanes), key_map)))
    return missing


@staged
def _ranks(rows: Rows, levels: Levels, missing: Word) -> Iterator[tuple[Word, Word, Word, Vector]]:
    """Each level's number, its two ranks and its fraction. If the answer is missing, so is the last key."""
    numbers = rows.length - missing
    is_void = (numbers == 0) | (missing > 0) & (levels.skip_nan == 0)
    count = splat(chosen(is_void, rows.length, numbers), int64, 1)
    for number in range(levels.count):
        level = load(pointer(levels.values, float64) + number, 1)
        level = select(is_void, level.like(1), level)
        lower, fraction = reduced("add", applied(rank_below, level, count)), applied(fraction_past, level, count)
        yield number, lower, lower + lane_mask(fraction > 0), fraction


@staged
def holds_a_rank(rows: Rows, levels: Levels, missing: Word, start: Word, count: Word) -> Word:
    for _, lower, upper, _ in _ranks(rows, levels, missing):
        if within(lower - start, count) | within(upper - start, count):
            return True
    return False


class Picks:
    """The job's arrays from `place` on: the lower elements, the upper ones and the fractions."""

    def __init__(self, call: Word, place: int, bits: DType, rows: Rows, levels: Levels) -> None:
        self.lower, self.upper = tensor(call, place, bits), tensor(call, place + 1, bits)
        self.fractions, self.rows, self.levels = tensor(call, place + 2, float64), rows, levels

    @staged
    def take(self, row: Word, missing: Word, keys: Pointer, start: Word, count: Word) -> None:
        """From `count` keys in any order, which are those of the row's ranks from `start`."""
        rows, levels = self.rows, self.levels
        selects = levels.count <= least(_MOST_SELECTIONS, 1 + (count >> _KEYS_PER_SELECTION.bit_length() - 1))
        if not selects:
            sort_keys(rows.sorter, keys, count)
        for number, lower, upper, fraction in _ranks(rows, levels, missing):
            first, last, at = most(lower - start, 0), least(upper + 1 - start, count), number * rows.count + row
            if selects and first < last:
                select_keys(rows.sorter, keys, count, first, last)
            if within(lower - start, count):
                store(self.lower + at, from_keys(load(keys + first, 1), rows.key_map, self.lower.dtype))
                store(self.fractions + at, fraction)
            if within(upper - start, count):
                store(self.upper + at, from_keys(load(keys + (last - 1), 1), rows.key_map, self.upper.dtype))
