"""A table of groups' states, for `group_tables.py`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opwright.backends.cpu.groups import folding_kernel
from opwright.backends.cpu.indexing.indexed_kernel import picked, prefetch_slice
from opwright.backends.cpu.jit.flow import Variable, Variables, Word, both_ways, each, require
from opwright.backends.cpu.jit.simd import join, load, prefetch, splat, store, view
from opwright.backends.cpu.jit.values import Pointer, Vector, any_lane, literal, stack_array
from opwright.core.dtypes import uint8
from opwright.scalar.folds import MOST_FLOAT32_TERMS, Fold


class Entry(NamedTuple):
    slot: Word
    position: Word
    strip: Callable[[Word, int], Vector]
    """Gives so many lanes from a column."""


class Cells:
    """The cells of some groups, and if the fold is given counts, a tally for each group."""

    def __init__(self, fold: Fold, lanes: int, single: bool, size: Any, base: Pointer, low: Word) -> None:
        self.fold, self.lanes, self.single, self.size, self.fields = fold, lanes, single, size, len(fold.start)
        self.inner: Word = lanes if single else size.inner
        self.pitch: Word = lanes * self.fields if single else size.cell_pitch
        self.cells = view(base, fold.dtype) + low * self.pitch
        self.tallies = view(base + size.tallies, fold.tally) + low
        self.abreast = 8 // lanes if single and lanes in (1, 2, 4) else 1
        """The cells that are cleared and finished at a time."""
        plain = fold.counts == "inferred" or (fold.reduce in ("sum", "mean", "prod", "count") and not fold.skip_nan)
        self.chooses = lanes <= 2 and not plain
        """Whether a step selects among values in fewer lanes than a register has."""

    def clear(self, slots: Word) -> None:
        cells = folding_kernel.as_cells(
            self.fold, folding_kernel.start(self.fold, self.lanes * self.abreast), self.abreast
        )
        with each(0, slots * self.pitch, cells.lanes) as done:
            store(self.cells + done, cells)
        if self.fold.counts == "given":
            with each(0, slots, 8) as done:
                store(self.tallies + done, literal(0, self.fold.tally, 8))

    def add(self, entries: Sequence[Entry]) -> None:
        for slot, position, strip in entries:
            for column, done in folding_kernel.strips(self.inner, self.lanes, self.single):
                cell = self.cells + (slot * self.pitch + done * self.fields)
                state, value = folding_kernel.load_state(self.fold, cell, self.lanes), strip(column, self.lanes)
                if self.fold.counts == "inferred":  # There is one lane.
                    require(any_lane(*folding_kernel.evaluated([self.fold.ordinary], state, value=value)))
                folding_kernel.store_state(
                    self.fold, cell, self._short(folding_kernel.step(self.fold, state, value, position))
                )
            self._count(slot)

    def add_abreast(self, slots: Sequence[Word], values: Vector, positions: Sequence[Word]) -> None:
        """One step for entries of different groups."""
        fold, pitch, cells = self.fold, self.pitch, [self.cells + slot * self.pitch for slot in slots]
        state = folding_kernel.from_cells(fold, picked(cells, pitch), len(slots))
        places = splat(positions[0], fold.tally, values.lanes)
        places += join([splat(position - positions[0], fold.tally, self.lanes) for position in positions])
        stepped = folding_kernel.as_cells(
            fold, self._short(folding_kernel.step(fold, state, values, places)), len(slots)
        )
        for turn, (slot, cell) in enumerate(zip(slots, cells, strict=True)):
            store(cell, stepped.shuffle(range(turn * pitch, (turn + 1) * pitch)))
            self._count(slot)

    def _count(self, slot: Word) -> None:
        if self.fold.counts == "given":
            self.tallies[slot] = tally = self.tallies[slot] + 1
            if self.fold.drifts:
                require(tally <= MOST_FLOAT32_TERMS)

    def _short(self, state: folding_kernel.State) -> folding_kernel.State:
        """The kernel returns 1 if it has counted too many entries for a float32 sum."""
        if self.fold.drifts and (self.fold.reduce == "var" or self.fold.counts == "kept"):
            require(~any_lane(state[0 if self.fold.reduce == "var" else -1] > MOST_FLOAT32_TERMS))
        return state

    def prefetch(self, slot: Word) -> None:
        prefetch_slice(self.cells + slot * self.pitch, self.pitch)
        if self.fold.counts == "given":
            prefetch(self.tallies + slot)

    def finish(self, slots: Word, result: Pointer) -> None:
        """Merge in the tables that follow this one, if any, and store the results."""
        fold, lanes, abreast, outputs = self.fold, self.lanes, self.abreast, len(self.fold.finished)
        tallied, table = fold.counts == "given", self.size.table
        with each(0, slots, abreast) as slot:
            for column, done in folding_kernel.strips(self.inner, lanes, self.single):
                cell, tally = self.cells + (slot * self.pitch + done * self.fields), self.tallies + slot
                state = Variables(folding_kernel.load_state(fold, cell, lanes, abreast))
                count = Variable(load(tally, abreast) if tallied else literal(0, fold.tally, abreast))
                with each(table, self.size.tables * table, table) as other:
                    state.values = folding_kernel.merge(
                        fold, state.values, folding_kernel.load_state(fold, cell + other, lanes, abreast)
                    )
                    if tallied:
                        count.value += load(tally + other, abreast)
                counts = count.value.shuffle([lane // lanes for lane in range(abreast * lanes)])
                results = folding_kernel.finish(fold, state.values, counts, self.size, result.dtype)
                place = result + (slot * self.inner * outputs + column)
                if abreast > 1:
                    _store_some(place, folding_kernel.interleaved(results, abreast), (slots - slot) * lanes * outputs)
                for number, field in enumerate(results if abreast == 1 else ()):
                    store(place + number * self.inner, field)


def _store_some(place: Pointer, value: Vector, count: Word) -> None:
    staged = stack_array(place.dtype, value.lanes)
    for whole in both_ways(count >= value.lanes):
        store(place if whole else staged, value)
        if not whole:
            with each(0, count * place.dtype.size) as byte:
                view(place, uint8)[byte] = view(staged, uint8)[byte]
