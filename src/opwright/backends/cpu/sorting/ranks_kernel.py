"""Picking the elements on either side of each quantile."""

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


def ranks_at(rows: Rows, levels: Levels, missing: Word, number: Word) -> tuple[Word, Word, Vector]:
    """A level's two ranks and its fraction. If the answer is missing, so is the last key."""
    numbers, level = rows.length - missing, load(pointer(levels.values, float64) + number, 1)
    is_void = (numbers == 0) | (missing > 0) & (levels.skip_nan == 0)
    level, count = select(is_void, level.like(1), level), splat(chosen(is_void, rows.length, numbers), int64, 1)
    lower, fraction = reduced("add", applied(rank_below, level, count)), applied(fraction_past, level, count)
    return lower, lower + lane_mask(fraction > 0), fraction


@staged
def holds_a_rank(rows: Rows, levels: Levels, missing: Word, start: Word, count: Word) -> Word:
    for number in range(levels.total):
        lower, upper, _ = ranks_at(rows, levels, missing, number)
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
        selects = levels.total <= least(_MOST_SELECTIONS, 1 + (count >> _KEYS_PER_SELECTION.bit_length() - 1))
        if not selects:
            sort_keys(rows.sorter, keys, count)
        for number in range(levels.total):
            lower, upper, fraction = ranks_at(rows, levels, missing, number)
            first, last = most(lower - start, 0), least(upper + 1 - start, count)
            if selects and first < last:
                select_keys(rows.sorter, keys, count, first, last)
            if within(lower - start, count):
                self.put_lower(row, number, keys[first], fraction)
            if within(upper - start, count):
                self.put_upper(row, number, keys[last - 1])

    def put_lower(self, row: Word, number: Word, key: Word, fraction: Vector) -> None:
        store(self.lower + (number * self.rows.total + row), self._element(key))
        store(self.fractions + (number * self.rows.total + row), fraction)

    def put_upper(self, row: Word, number: Word, key: Word) -> None:
        store(self.upper + (number * self.rows.total + row), self._element(key))

    def _element(self, key: Word) -> Vector:
        """Any missing value becomes the usual one, since not every method knows the row's own."""
        key_map = self.rows.key_map
        usual = chosen(key > key_map.greatest, key_map.greatest + 1 + (key_map.offset >> 1), key)
        return from_keys(splat(usual, int64, 1), key_map, self.lower.dtype)
