"""The kernel that sorts or selects within each group. Its arrays: the spill, values, order, offsets and results."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from opwright.backends.cpu.groups.group_sort import OVERRUN, Sizes
from opwright.backends.cpu.indexing.indexed_kernel import prefetch_slice
from opwright.backends.cpu.jit.control import bisected, chosen, require
from opwright.backends.cpu.jit.convert import widen
from opwright.backends.cpu.jit.expressions import applied
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    divide,
    lane_mask,
    least,
    load,
    load_bits,
    lowest_bit,
    pointer,
    prefetch,
    reduced,
    set_bits,
    splat,
    store,
    view,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, literal
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.backends.cpu.sorting.keys_kernel import from_keys, is_missing, sort_places, to_keys
from opwright.backends.cpu.sorting.quicksort import key_dtype, signed_like
from opwright.backends.cpu.sorting.quicksort_kernel import lanes_of, select_keys, sort_keys
from opwright.core.dtypes import NOT_A_TIME, DType, bool_, float64, int64, uint8
from opwright.loops.ordered_groups import Statistic
from opwright.scalar.quantiles import fraction_past, interpolated, interpolated_time, rank_below

_ROWS_AHEAD, _SORTED_AHEAD = 16, 32
_SORTED_WHOLE, _MOST_SELECTIONS = 512, 6
"""For several levels, one sort is quicker if the group is this short, or the levels are more."""


class _Column(NamedTuple):
    """One column of one group."""

    elements: Pointer
    keys: Pointer
    spare: Pointer
    start: Word
    length: Word
    missing: Word
    group_cell: Word
    """Its place among the groups of all the outer rows."""
    outer: Word
    column: Word


@staged
def _vectors(length: Word, lanes: int) -> Iterator[tuple[Word, Word]]:
    """Each vector's start, and the mask of its live lanes. A loop for the odd elements would be mispredicted."""
    for done in range(0, length, lanes):
        yield done, (1 << least(length - done, lanes)) - 1


class _Job:
    def __init__(self, call: Word, source: DType, result: DType, position: DType) -> None:
        self.call, self.size, self.source, self.target = call, sizes(call, Sizes), source, result
        self.values, self.result = tensor(call, 1, signed_like(source)), tensor(call, 4, signed_like(result))
        self.order, self.offsets = tensor(call, 2, position), tensor(call, 3, position)
        self.options, self.lanes = self.size.options, lanes_of(key_dtype(source))

    @staged
    def position(self, place: Word) -> Word:
        """Of the entry at this place in the ids' order."""
        if not self.size.has_order:
            return place
        position = self.order[place]
        require(within(position, self.size.entries))
        return position

    @staged
    def gather(self, rows: Pointer, start: Word, length: Word, columns: Word, target: Pointer, pitch: Word) -> None:
        """Lay out each of a group's columns in a line."""
        size = self.size
        for entry in range(length):
            later = self.position(least(start + entry + _ROWS_AHEAD, size.entries - 1))
            row = rows + self.position(start + entry) * size.inner
            if columns == 1:
                prefetch(rows + later * size.inner)
                target[entry] = row[0]
            else:
                prefetch_slice(rows + later * size.inner, columns)
                for column in range(columns):
                    target[column * pitch + entry] = row[column]

    @staged
    def make_keys(self, elements: Pointer, length: Word, keys: Pointer) -> Word:
        """Gives the number that are missing."""
        missing = 0
        for done, live in _vectors(length, self.lanes):
            some = to_keys(load_bits(elements + done, self.lanes), self.options.key_map, ties=True)
            store(keys + done, some)
            missing += set_bits(lane_mask(is_missing(some, self.options.key_map)) & live)
        return missing * self.options.has_missing

    def kept(self, line: _Column) -> tuple[Word, Word]:
        """The range of the sorted keys that are not left out."""
        skipped = line.missing * self.options.skips
        first = skipped & self.options.key_map.flip
        return first, first + line.length - skipped

    def _element(self, key: Pointer) -> Vector:
        return widen(from_keys(load(key, 1), self.options.key_map, uint8 if self.source == bool_ else self.source))

    @staged
    def quantiles(self, line: _Column) -> None:
        """Each level is selected from the keys that the last one left above it."""
        options, size, count, floor = self.options, self.size, self.kept(line)[1], 0
        formula = interpolated if self.target.kind == "float" else interpolated_time
        is_spoiled = line.missing > 0 and not options.skips
        selects = options.level_count == 1 or (line.length > _SORTED_WHOLE and options.level_count <= _MOST_SELECTIONS)
        if not selects and not is_spoiled:
            sort_keys(options.sorter, line.keys, line.length)
        for number in range(options.level_count):
            row = pointer(options.levels, int64) + 2 * number
            target = self.result + ((row[1] * size.outer * size.groups + line.group_cell) * size.inner + line.column)
            if count == 0:
                target[0] = options.fill
            elif is_spoiled:
                missing = math.nan if self.target.kind == "float" else NOT_A_TIME
                store(view(target, self.target), literal(missing, self.target.compute, 1))
            else:
                operands = load(view(row, float64), 1), splat(count, int64, 1)
                below = reduced("add", applied(rank_below, *operands))
                above = least(below + 1, count - 1)
                if selects and line.length > 1:
                    select_keys(
                        options.sorter, line.keys + floor, line.length - floor, below - floor, above + 1 - floor
                    )
                    floor = below
                ends = [self._element(line.keys + rank) for rank in (below, above)]
                store(view(target, self.target), applied(formula, *ends, applied(fraction_past, *operands)))

    @staged
    def distinct(self, line: _Column) -> None:
        sort_keys(self.options.sorter, line.keys, line.length)
        kept, changes = self.kept(line)[1], 0
        for done, live in _vectors(kept - 1, self.lanes):
            differs = load(line.keys + done, self.lanes) != load(line.keys + (done + 1), self.lanes)
            changes += set_bits(lane_mask(differs) & live)
        self.result[line.group_cell * self.size.inner + line.column] = chosen(kept > 0, changes + 1, self.options.fill)

    @staged
    def first_k(self, line: _Column) -> None:
        """Select the keys from a copy. Then each entry with one of them takes the first free place with that key."""
        options, inner, key = self.options, self.size.inner, line.keys.dtype
        (first, end), corner = self.kept(line), line.group_cell * options.k * inner + line.column
        values, positions = self.result + corner, tensor(self.call, 5, int64) + corner
        wanted, found = least(options.k, end - first), 0
        if wanted > 0:
            copy, used = view(line.spare, key), line.spare + (line.length + OVERRUN)
            for done, _ in _vectors(line.length, self.lanes):
                store(copy + done, load(line.keys + done, self.lanes))
            for done, _ in _vectors(wanted, 4):
                store(used + done, literal(0, int64, 4))
            select_keys(options.sorter, copy, line.length, first, first + wanted)
            best = copy + first
            lowest, highest = (splat(best[each], key, self.lanes) for each in (0, wanted - 1))
            for done, live in _vectors(line.length, self.lanes):
                some = load(line.keys + done, self.lanes)
                marks = lane_mask((some >= lowest) & (some <= highest)) & live
                while marks:
                    entry, marks = done + lowest_bit(marks), marks & marks - 1
                    run = _first_not_below(best, wanted - 1, line.keys[entry])
                    place = run + used[run]
                    if place < wanted:
                        values[place * inner] = line.elements[entry]
                        positions[place * inner] = self.position(line.start + entry)
                        used[run], found = used[run] + 1, found + 1
                if found == wanted:
                    break
        for place in range(wanted, options.k):
            values[place * inner], positions[place * inner] = options.fill, -1

    @staged
    def ranks(self, line: _Column) -> None:
        """Twice each rank, or 0, is first put in the entries' own order, so that the result is written forwards."""
        options, inner, keys = self.options, self.size.inner, line.keys
        entries, doubled = line.spare, line.spare + line.length
        if line.length > 1:
            sort_places(options.sorter, keys, line.length, entries)
        else:
            entries[0] = 0
        (first, end), start, run = self.kept(line), 0, 0
        while start < line.length:
            key, stop = keys[entries[start]], start + 1
            while stop < line.length and keys[entries[stop]] == key:
                later = entries[least(stop + _SORTED_AHEAD, line.length - 1)]
                prefetch(keys + later)
                stop += 1
            is_kept = chosen(start >= first and start < end, 1, 0)
            run += is_kept
            shared = options.first_weight * (start + 1 - first) + options.last_weight * (stop - first)
            for place in range(start, stop):
                later = entries[least(place + _SORTED_AHEAD, line.length - 1)]
                prefetch(keys + later)
                prefetch(doubled + later)
                own = options.run_weight * run + options.own_weight * (place + 1 - first)
                doubled[entries[place]] = (shared + own) * is_kept
            start = stop
        results = self.result + (line.outer * self.size.entries * inner + line.column)
        for entry in range(line.length):
            prefetch(results + self.position(least(line.start + entry + _ROWS_AHEAD, self.size.entries - 1)) * inner)
            rank = reduced("add", (splat(doubled[entry], float64, 1) * 0.5).bitcast(int64))
            results[self.position(line.start + entry) * inner] = chosen(rank != 0, rank, options.fill)


def _first_not_below(keys: Pointer, count: Word, key: Word) -> Word:
    return bisected(0, count, lambda place: keys[place] < key)


def _first_group(offsets: Pointer, groups: Word, weight: Word) -> Word:
    return bisected(0, groups, lambda group: offsets[group] + group < weight)


def statistics(statistic: Statistic, source: DType, result: DType, position: DType) -> Callable[..., None]:
    """A block is a range of the groups, in a tile of the columns of one outer row."""
    element, key = signed_like(source), key_dtype(source)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        job = _Job(call, source, result, position)
        size, tiling, room = job.size, job.size.tiling, job.size.room
        finish = {"quantiles": job.quantiles, "distinct": job.distinct, "first k": job.first_k, "ranks": job.ranks}[
            statistic
        ]
        for block in range(first, last):
            strip, tile = divide(block, tiling.tiles)
            outer, column_tile = divide(strip, tiling.column_tiles)
            first_column = column_tile * tiling.tile_columns
            columns = least(tiling.tile_columns, size.inner - first_column)
            rows = job.values + (outer * size.entries * size.inner + first_column)
            low, high = (_first_group(job.offsets, size.groups, (tile + end) * tiling.tile_length) for end in (0, 1))
            for group in range(low, high):
                start, stop = job.offsets[group], job.offsets[group + 1]
                require(within(stop, size.entries + 1) & within(start, stop + 1))
                length, memory = stop - start, scratch(call, worker, uint8)
                if length > room.longest:
                    before = start * room.entry_bytes + divide(start, room.longest)[0] * room.slack_bytes
                    memory = tensor(call, 0, uint8) + (strip * room.spill_bytes + before)
                # An odd number of cache lines, so that the columns do not compete for the same sets.
                pitch = ((length + OVERRUN) * element.size + CACHE_LINE - 1 & -CACHE_LINE | CACHE_LINE) >> (
                    element.size.bit_length() - 1
                )
                lines, keys = rows + start, view(memory, key)
                if not size.is_carried:
                    lines = view(memory, element)
                    keys = view(lines + columns * pitch, key)
                    job.gather(rows, start, length, columns, lines, pitch)
                spare, cell = view(keys + (length + OVERRUN + 15 & -16), int64), outer * size.groups + group
                for column in range(columns):
                    elements = lines + column * pitch
                    missing = job.make_keys(elements, length, keys)
                    finish(_Column(elements, keys, spare, start, length, missing, cell, outer, first_column + column))

    return kernel
