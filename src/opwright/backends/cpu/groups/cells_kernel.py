"""The two kinds of table that `tables_kernel.py` fills: `Sums`, which are laid out like the result, and `Cells`."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from opwright.backends.cpu.groups import folding_kernel
from opwright.backends.cpu.groups.tables import Form, Sizes
from opwright.backends.cpu.indexing.indexed_kernel import picked, prefetch_slice
from opwright.backends.cpu.indexing.sort import CHUNK
from opwright.backends.cpu.jit import folds
from opwright.backends.cpu.jit.control import both_ways, chosen, in_vectors, require
from opwright.backends.cpu.jit.convert import convert, narrow
from opwright.backends.cpu.jit.folds import State
from opwright.backends.cpu.jit.frame import read
from opwright.backends.cpu.jit.simd import (
    address_of,
    join,
    lane_mask,
    least,
    load,
    pointer,
    prefetch,
    splat,
    store,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, literal, stack_array
from opwright.core.dtypes import UNSIGNED_BY_SIZE, uint8
from opwright.scalar.compound_folds import Joint
from opwright.scalar.folds import MOST_FLOAT32_TERMS, Fold

_LANES = 16


class Entry(NamedTuple):
    slot: Word
    """Its group's place in the table."""
    position: Word
    strip: Callable[[Word, int], Vector]
    """Gives so many lanes from a column."""


class Sums:
    """Plain sums or products, from group `low` of the table at `base`. They are a scatter's if it `adds`."""

    selects = False

    def __init__(self, fold: Fold, form: Form, size: Sizes, base: Pointer, low: Word, adds: bool) -> None:
        self.fold, self.lanes, self.one_strip, self.size, self.adds = fold, form.lanes, form.one_strip, size, adds
        self.inner: Word = form.lanes if form.one_strip else size.common.inner
        self.pitch: Word = size.common.result.pitch if form.spaced else self.inner
        self.cells = view(base, fold.dtype) + low * self.pitch

    @staged
    def clear(self, slots: Word) -> None:
        # Adding -0.0 changes nothing, whereas 0.0 would change a target's -0.0.
        start = -0.0 if self.adds else self.fold.start[0].payload
        for done, lanes in in_vectors(slots * self.inner, _LANES):
            store(self.cells + done, literal(start, self.fold.dtype, lanes))

    @staged
    def start_from(self, slots: Word, target: Pointer, layout: Word, start: Word, buffer: Pointer) -> None:
        length = slots * self.inner
        for first in range(0, length, CHUNK):
            count = least(CHUNK, length - first)
            source = read(target, layout, start + first, count, buffer)
            for done, lanes in in_vectors(count, _LANES):
                store(self.cells + (first + done), load(source + done, lanes))

    @staged
    def _pieces(self) -> Iterator[tuple[Word, int]]:
        """Starts and lanes in powers of two. None overlap, so a later load finds whole stores to forward from."""
        lanes, inner = self.lanes, self.inner
        if self.one_strip:
            yield from [(lanes & -2 * piece, piece) for piece in (16, 8, 4, 2, 1) if lanes & piece]
            return
        for column in range(0, inner & -lanes, lanes):
            yield column, lanes
        if inner & lanes - 1:
            for piece in [lanes >> n for n in range(1, lanes.bit_length())]:
                if inner & piece:
                    yield inner & -2 * piece, piece

    @staged
    def add(self, entries: Sequence[Entry]) -> None:
        """Entries of several strips share the loop over their columns."""
        rows = [(self.cells + entry.slot * self.pitch, entry.strip) for entry in entries]
        for together in [[row] for row in rows] if self.one_strip else [rows]:
            for column, lanes in self._pieces():
                for row, strip in together:
                    value = strip(column, lanes)
                    store(row + column, *folds.step(self.fold, [load(row + column, lanes)], value, 0))

    def prefetch(self, slot: Word) -> None:
        prefetch_slice(self.cells + slot * self.pitch, self.inner)

    @staged
    def finish(self, slots: Word, result: Pointer, in_place: Word = False, target: Pointer | None = None) -> None:
        """Merge in any tables that follow this one, and then the `target`. In place, what stays is not written."""
        table = self.size.table
        for sparing in both_ways(in_place):
            for done, lanes in in_vectors(slots * self.inner, _LANES):
                total = load(self.cells + done, lanes)
                if table.copies > 1:
                    for other in range(table.pitch, table.copies * table.pitch, table.pitch):
                        (total,) = folds.merge(self.fold, [total], [load(self.cells + (done + other), lanes)])
                    if target is not None:
                        total += convert(load(target + done, lanes), self.fold.dtype)
                if sparing:
                    _store_changed(result + done, bits_of(narrow(total, result.dtype)))
                else:
                    store(result + done, total)


def bits_of(stored: Vector) -> Vector:
    bits = UNSIGNED_BY_SIZE[stored.dtype.size]
    return convert(stored, bits) if stored.dtype.kind == "bool" else stored.bitcast(bits)


@staged
def _store_changed(place: Pointer, new: Vector) -> None:
    """Store these bits, but write no element that already has them or is a NaN, whose payload may have changed."""
    bits, old = view(place, new.dtype), load(place, new.lanes)
    changed = lane_mask((new != load(bits, new.lanes)) & (old == old))
    if changed == (1 << new.lanes) - 1:
        store(bits, new)
    elif new.lanes > 1 and changed:
        aside = stack_array(new.dtype, new.lanes)
        store(aside, new)
        # A branch for each would be mispredicted, so the others are stored where they already are.
        for lane in tuple(range(new.lanes)):
            row = chosen(changed & 1 << lane > 0, address_of(bits), address_of(aside))
            pointer(row, new.dtype)[lane] = aside[lane]


class Cells:
    """The cells of any other fold, and if it is given counts, a tally for each group."""

    def __init__(self, fold: Fold, form: Form, size: Sizes, base: Pointer, low: Word) -> None:
        self.fold, self.lanes, self.one_strip, self.size = fold, form.lanes, form.one_strip, size
        self.fields, self.has_tallies = len(fold.start), fold.counts == "given"
        self.inner: Word = form.lanes if form.one_strip else size.common.inner
        self.pitch: Word = form.lanes * self.fields if form.one_strip else size.table.cell_pitch
        self.cells = view(base, fold.dtype) + low * self.pitch
        self.tallies = view(base + size.table.first_tally, fold.tally) + low
        self.at_once = 8 // form.lanes if form.one_strip and form.lanes in (1, 2, 4) else 1
        """The cells that are cleared and finished at a time."""
        parts = fold.parts if isinstance(fold, Joint) else (fold,)
        choosing = [each for each in parts if each.reduce not in ("sum", "mean", "count")]
        self.adds_masked = form.lanes <= 2 and not choosing and any(each.skip_nan for each in parts)
        """Whether a skipped value is added as 0, which needs no branch."""
        choosing = [each for each in choosing if each.skip_nan or each.reduce != "prod"]
        self.selects = form.lanes <= 2 and bool(choosing) and fold.counts != "inferred"
        """Whether a step selects among values in fewer lanes than a register has."""
        self.selects_once = all(each.has_moments and not each.skip_nan for each in choosing)
        """Whether it chooses otherwise only for a group's first value."""

    @staged
    def clear(self, slots: Word) -> None:
        empty = folds.start(self.fold, self.lanes * self.at_once)
        cells = folding_kernel.as_cells(self.fold, empty, self.at_once)
        for done in range(0, slots * self.pitch, cells.lanes):
            store(self.cells + done, cells)
        if self.has_tallies:
            for done in range(0, slots, 8):
                store(self.tallies + done, literal(0, self.fold.tally, 8))

    @staged
    def add(self, entries: Sequence[Entry]) -> None:
        fold = self.fold
        for slot, position, strip in entries:
            for column, done in folding_kernel.strips(self.inner, self.lanes, self.one_strip):
                cell = self.cells + (slot * self.pitch + done * self.fields)
                state, value = folding_kernel.load_state(fold, cell, self.lanes), strip(column, self.lanes)
                if fold.counts == "inferred":  # There is one lane.
                    require(any_lane(*folds.evaluated([fold.ordinary], state, value=value)))
                folding_kernel.store_state(fold, cell, self._stepped(state, value, position))
            self._count(slot)

    def add_run(self, entries: Sequence[Entry]) -> None:
        """Entries of one group and one strip. No step waits for the last one's state to come back from memory."""
        cell = self.cells + entries[0].slot * self.pitch
        state = folding_kernel.load_state(self.fold, cell, self.lanes)
        for entry in entries:
            state = folds.step(self.fold, state, entry.strip(0, self.lanes), entry.position)
        folding_kernel.store_state(self.fold, cell, self._checked(state))
        self._count(entries[0].slot, len(entries))

    def add_distinct(self, slots: Sequence[Word], values: Vector, positions: Sequence[Word]) -> None:
        """One step for entries of different groups, side by side."""
        fold, pitch, cells = self.fold, self.pitch, [self.cells + slot * self.pitch for slot in slots]
        state = folding_kernel.from_cells(fold, picked(cells, pitch), len(slots))
        places = splat(positions[0], fold.tally, values.lanes)
        places += join([splat(position - positions[0], fold.tally, self.lanes) for position in positions])
        stepped = folding_kernel.as_cells(fold, self._stepped(state, values, places), len(slots))
        for turn, (slot, cell) in enumerate(zip(slots, cells, strict=True)):
            store(cell, stepped.shuffle(range(turn * pitch, (turn + 1) * pitch)))
            self._count(slot)

    def _stepped(self, state: State, value: Vector, position: Word) -> State:
        if self.adds_masked:
            single = folds.evaluated(self.fold.single, state, value=convert(value, self.fold.dtype))
            return self._checked(folds.merge(self.fold, state, single))
        return self._checked(folds.step(self.fold, state, value, position))

    def _checked(self, state: State) -> State:
        """Here and in `_count`, the kernel returns 1 once a group has too many entries for a float32 sum."""
        fold = self.fold
        if fold.drifts and (fold.has_moments or fold.counts == "kept"):
            require(~any_lane(state[0 if fold.has_moments else -1] > MOST_FLOAT32_TERMS))
        return state

    def _count(self, slot: Word, entries: int = 1) -> None:
        if self.has_tallies:
            self.tallies[slot] = tally = self.tallies[slot] + entries
            if self.fold.drifts:
                require(tally <= MOST_FLOAT32_TERMS)

    def prefetch(self, slot: Word) -> None:
        prefetch_slice(self.cells + slot * self.pitch, self.pitch)
        if self.has_tallies:
            prefetch(self.tallies + slot)

    @staged
    def finish(self, slots: Word, result: Pointer) -> None:
        """Merge in the tables that follow this one, if any, and store the results."""
        fold, lanes, at_once, table = self.fold, self.lanes, self.at_once, self.size.table
        for slot in range(0, slots, at_once):
            for column, done in folding_kernel.strips(self.inner, lanes, self.one_strip):
                cell, tally = self.cells + (slot * self.pitch + done * self.fields), self.tallies + slot
                state = folding_kernel.load_state(fold, cell, lanes, at_once)
                count = load(tally, at_once) if self.has_tallies else literal(0, fold.tally, at_once)
                for other in range(table.pitch, table.copies * table.pitch, table.pitch):
                    later = folding_kernel.load_state(fold, cell + other, lanes, at_once)
                    state = folds.merge(fold, state, later)
                    if self.has_tallies:
                        count += load(tally + other, at_once)
                counts = count.shuffle([lane // lanes for lane in range(at_once * lanes)])
                results = folding_kernel.finish(fold, state, counts, self.size.common.constants, result.dtype)
                place = result + (slot * self.inner * len(results) + column)
                if at_once > 1:
                    left = (slots - slot) * lanes * len(results)
                    _store_at_most(place, folding_kernel.interleaved(results, at_once), left)
                else:
                    for number, field in enumerate(results):
                        store(place + number * self.inner, field)


@staged
def _store_at_most(place: Pointer, value: Vector, count: Word) -> None:
    if count >= value.lanes:
        store(place, value)
    else:
        aside = stack_array(place.dtype, value.lanes)
        store(aside, value)
        for byte in range(count * place.dtype.size):
            view(place, uint8)[byte] = view(aside, uint8)[byte]
