"""A table of plain sums or products, for `group_tables.py`. It is laid out like the result, which it may be."""

from collections.abc import Iterator, Sequence
from typing import Any

from opwright.backends.cpu.groups import folding_kernel
from opwright.backends.cpu.groups.cells_kernel import Entry
from opwright.backends.cpu.indexing.indexed_kernel import prefetch_slice
from opwright.backends.cpu.indexing.sort import CHUNK
from opwright.backends.cpu.jit.convert import convert, narrow
from opwright.backends.cpu.jit.flow import Variable, Word, both_ways, chosen, each, in_vectors, same, when
from opwright.backends.cpu.jit.frame import read
from opwright.backends.cpu.jit.simd import address_of, join, lane_mask, least, load, pointer, store, view
from opwright.backends.cpu.jit.values import Pointer, Vector, literal, stack_array, word
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.scalar.folds import Fold

_LANES = 16


def _bits_of(stored: Vector) -> Vector:
    bits = UNSIGNED_BY_SIZE[stored.dtype.size]
    return convert(stored, bits) if stored.dtype.kind == "bool" else stored.bitcast(bits)


def store_changed(place: Pointer, new: Vector) -> None:
    """Store these bits, but write no element that already has them or is a NaN, whose payload may have changed."""
    bits, old = view(place, new.dtype), load(place, new.lanes)
    changed = lane_mask(~same(new, load(bits, new.lanes)) & same(old, old))
    for all_changed in both_ways(same(changed, (1 << new.lanes) - 1)):
        if all_changed:
            store(bits, new)
        elif new.lanes > 1:
            with when(changed > 0):
                staged = stack_array(new.dtype, new.lanes)
                store(staged, new)
                # A branch for each would be mispredicted, so the others are stored where they already are.
                for lane in range(new.lanes):
                    row = chosen(changed & 1 << lane > 0, address_of(bits), address_of(staged))
                    pointer(row, new.dtype)[lane] = staged[lane]


class Sums:
    """Its slices are `lanes` wide if `single`, and otherwise any width. They are a scatter's if it `adds`."""

    chooses = False

    def __init__(
        self, fold: Fold, lanes: int, single: bool, size: Any, base: Pointer, low: Word, adds: bool, spaced: bool
    ) -> None:
        self.fold, self.lanes, self.single, self.size, self.adds = fold, lanes, single, size, adds
        self.inner: Word = lanes if single else size.inner
        self.pitch: Word = size.cell_pitch if spaced else self.inner
        self.cells = view(base, fold.dtype) + low * self.pitch
        # NumPy aligns its arrays to only half a vector, and stores that straddle two are slow.
        straddles = same(address_of(self.cells) & 31, 16) & same(self.pitch * fold.dtype.size & 31, 0)
        self.skew = chosen(straddles & (word(self.inner) * fold.dtype.size >= 16), 16 // fold.dtype.size, 0)

    def clear(self, slots: Word) -> None:
        # Adding -0.0 changes nothing, whereas 0.0 would change a target's -0.0.
        start = -0.0 if self.adds else self.fold.start[0].payload
        for done, lanes in in_vectors(slots * self.inner, _LANES):
            store(self.cells + done, literal(start, self.fold.dtype, lanes))

    def seed(self, slots: Word, target: Pointer, layout: Word, start: Word, buffer: Pointer) -> None:
        length = slots * self.inner
        with each(0, length, CHUNK) as first:
            count = least(CHUNK, length - first)
            source = read(target, layout, start + first, count, buffer)
            for done, lanes in in_vectors(count, _LANES):
                store(self.cells + (first + done), load(source + done, lanes))

    def _pieces(self) -> Iterator[tuple[Word, int]]:
        """Starts and lanes in powers of two. None overlap, so a later load finds whole stores to forward from."""
        lanes, halves = self.lanes, [self.lanes >> n for n in range(1, self.lanes.bit_length())]
        if self.single:
            yield from ((lanes & -2 * piece, piece) for piece in (16, 8, 4, 2, 1) if lanes & piece)
            return
        with when(self.skew > 0):
            yield 0, 16 // self.fold.dtype.size
        rest = self.inner - self.skew
        with each(self.skew, self.skew + (rest & -lanes), lanes) as column:
            yield column, lanes
        with when(rest & lanes - 1 > 0):
            for piece in halves:
                with when(rest & piece > 0):
                    yield self.skew + (rest & -2 * piece), piece

    def add(self, entries: Sequence[Entry]) -> list[tuple[Vector, Vector]]:
        """Entries of any width share the loop over their columns.

        For `single` slices, it gives each piece's sums as they were and its terms, with the entries side by side.
        """
        rows = [self.cells + entry.slot * self.pitch for entry in entries]
        pieces: dict[int, list[tuple[Vector, Vector]]] = {}
        for together in [[turn] for turn in range(len(entries))] if self.single else [range(len(entries))]:
            for column, lanes in self._pieces():
                for turn in together:
                    place, value = rows[turn] + column, entries[turn].strip(column, lanes)
                    store(place, *folding_kernel.step(self.fold, [before := load(place, lanes)], value, 0))
                    if self.single:
                        pieces.setdefault(lanes, []).append((before, value))
        return [(join([sums for sums, _ in piece]), join([terms for _, terms in piece])) for piece in pieces.values()]

    def prefetch(self, slot: Word) -> None:
        prefetch_slice(self.cells + slot * self.pitch, self.inner)

    def finish(self, slots: Word, result: Pointer, in_place: Word = None, target: Pointer | None = None) -> None:
        """Merge in any tables that follow this one, and then the `target`. In place, what stays is not written."""
        table, several = self.size.table, self.size.tables > 1
        for sparing in [False] if in_place is None else both_ways(in_place):
            for done, lanes in in_vectors(slots * self.inner, _LANES):
                total = Variable(load(self.cells + done, lanes))
                with when(several):
                    with each(table, self.size.tables * table, table) as other:
                        (total.value,) = folding_kernel.merge(
                            self.fold, [total.value], [load(self.cells + (done + other), lanes)]
                        )
                    if target is not None:
                        total.value += convert(load(target + done, lanes), self.fold.dtype)
                if sparing:
                    store_changed(result + done, _bits_of(narrow(total.value, result.dtype)))
                else:
                    store(result + done, total.value)
