"""Folding successive entries into a table."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce

from opwright.backends.cpu.groups.cells_kernel import Cells, Entry
from opwright.backends.cpu.groups.entries_kernel import Arrays
from opwright.backends.cpu.groups.lengths_kernel import Counters, Screen
from opwright.backends.cpu.groups.sums_kernel import Sums
from opwright.backends.cpu.groups.tables import PACKED_LANES
from opwright.backends.cpu.indexing.indexed_kernel import own_places, picked, prefetch_once, prefetch_slice
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.flow import Variable, Word, both_ways, chosen, each, in_vectors, require, same, when
from opwright.backends.cpu.jit.frame import read
from opwright.backends.cpu.jit.simd import divide, join, least, load, prefetch, splat, within
from opwright.backends.cpu.jit.values import Pointer, Vector, any_lane, literal
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import int32
from opwright.scalar.folds import Fold

_STREAM_AHEAD = 2048


def _differ(ids: Vector) -> Word:
    """Whether no two lanes are equal."""
    turned = (ids.shuffle([lane ^ flip for lane in range(ids.lanes)]) for flip in range(1, ids.lanes))
    return ~any_lane(reduce(operator.or_, (same(ids, other) for other in turned)))


def _part(strips: Vector, first: int, column: int, lanes: int) -> Vector:
    return strips.shuffle(range(first + column, first + column + lanes))


@contextmanager
def when_in_runs(ids: Pointer, count: Word) -> Iterator[None]:
    def repeats(ids: Pointer) -> Word:
        # Often enough to tell runs from the chance repeats among few groups.
        pairs = [chosen(same(ids[place], ids[place + 1]), 1, 0) for place in range(6)]
        return sum(pairs) >= 3

    with when(count >> 2 > 8), when(repeats(ids) & repeats(ids + 2 * (count >> 2))):
        yield


def reads(fold: Fold) -> bool:
    return fold.reduce != "count" or fold.skip_nan


class Chunk:
    """Its entries go by their places in it. The table has `slots` groups from `low`.

    `rows` are the entries' slices, or if sources name those, a buffer for a few.
    """

    def __init__(
        self,
        arrays: Arrays,
        table: Cells | Sums,
        low: Word,
        slots: Word,
        rows: Pointer,
        first: Word,
        count: Word,
        banded: bool,
        counters: Counters | None,
        screens: bool,
    ) -> None:
        self.arrays, self.table, self.rows, self.first, self.count = arrays, table, rows, first, count
        self.form, self.size, self.ids, self.low, self.slots = arrays.form, arrays.size, arrays.ids + first, low, slots
        self.reads, self.banded, self.counters = reads(table.fold), banded, counters
        self.streams = self.reads and not self.form.sources
        self.packed = self.streams and table.single and table.lanes <= PACKED_LANES
        self.pitch = table.lanes if self.packed or banded else self.size.pitch
        self.abreast = 4 if isinstance(table, Sums) else 1
        if table.single and table.lanes <= 16:
            self.abreast = 8 if table.lanes == 1 else 4
        self.screen = Screen(counters, self.abreast) if counters and screens else None

    def _row(self, place: Word) -> Pointer:
        """Only to prefetch."""
        if self.form.sources:
            return self.arrays.values + self.arrays.sources[self.first + place] * self.pitch
        return self.rows + place * self.pitch

    def _entry(self, slot: Word, place: Word, turn: int, later: Word) -> Entry:
        """The slice of the `later` place, if one is given, is prefetched as this one is read."""
        table, arrays, dtype = self.table, self.arrays, self.table.fold.dtype
        row = self.rows + place * self.pitch
        if self.form.sources:
            start = arrays.row_of(self.first + place) * self.pitch
            if self.reads:
                row = read(arrays.values, self.size.layout, start, table.inner, self.rows + turn * table.inner)
        weight = load(arrays.weights + (self.first + place), 1) if self.form.weights else None
        if later is not None:
            prefetch((coming := self._row(later)) + (table.inner - 1))

        def strip(column: Word, lanes: int) -> Vector:
            if not self.reads:
                return literal(0, dtype, lanes)
            if later is not None and 2 * lanes >= table.lanes:
                prefetch(coming + column, 0, lanes * row.dtype.size)
            weights = None if weight is None else splat(weight, weight.dtype, lanes)
            return arrays.term(load(row + column, lanes), weights, dtype)

        return Entry(slot, self.first + place, strip)

    def _add(self, places: Sequence[Word], laters: Sequence[Word] = (), successive: bool = False) -> None:
        # All the ids are read first, since some CPUs let no load pass a store whose address is not known yet.
        table, slots = self.table, [self.ids[place] - self.low for place in places]
        for slot in slots:
            require(within(slot, self.slots))
        if self.counters and not (self.screen and len(places) > 1):
            self.counters.count_down(slots)
        entries = list(map(self._entry, slots, places, range(len(places)), laters or [None] * len(places)))
        if not table.single or len(places) == 1:
            table.add(entries)
            return
        lanes, strips = table.lanes, None
        if successive and self.packed:
            strips = self.arrays.term(load(self.rows + places[0] * lanes, len(places) * lanes), None, table.fold.dtype)
        if isinstance(table, Cells) and table.chooses:
            # A scalar choice is a branch. Entries of different groups can share a vector instead, and need none.
            ids = load(self.ids + places[0], len(places)) if successive else picked([self.ids + n for n in places], 1)
            for together in both_ways(_differ(convert(ids, int32))):
                if together:
                    values = join([entry.strip(0, lanes) for entry in entries]) if strips is None else strips
                    table.add_abreast(slots, values, [entry.position for entry in entries])
                else:
                    table.add(entries)
            return
        if strips is not None:
            entries = [each._replace(strip=partial(_part, strips, turn * lanes)) for turn, each in enumerate(entries)]
        if self.screen and isinstance(table, Sums):
            self.screen.mark(divide(places[0], len(places))[0], table.add(entries))
        else:
            table.add(entries)

    def _prefetch_row(self, place: Word, fetch: Callable[..., None]) -> None:
        if self.reads:
            prefetch_slice(self._row(place), self.table.inner, fetch)

    def _prefetch_entries(self, places: Sequence[Word]) -> None:
        for place in places:
            self.table.prefetch(self.ids[place] - self.low)
            if self.form.sources:
                self._prefetch_row(place, prefetch)

    def _prefetch_streams(self, place: Word) -> None:
        prefetch_once(self.ids + place, _STREAM_AHEAD)
        if self.streams and self.table.single:
            row_bytes = self.table.lanes * self.form.dtype.size
            for turn in range(0, self.abreast, max(1, CACHE_LINE // row_bytes)):
                prefetch_once(self._row(place + turn + _STREAM_AHEAD // row_bytes), 0, row_bytes)
        elif self.streams:
            for turn in range(self.abreast):
                self._prefetch_row(place + turn + self.size.ahead, prefetch_once)

    def add_all(self) -> None:
        table, size, abreast, done = self.table, self.size, self.abreast, Variable(0)
        if (
            table.single
            and abreast > 1
            and not table.fold.reduce.startswith("arg")
            and not (self.banded or self.screen)
        ):
            self._add_runs(done)
        whole = done.value + (self.count - done.value & -abreast)
        ahead = least(size.ahead, size.entries - self.first - whole)
        for prefetches in both_ways(size.uncached | size.streaming > 0):
            with each(done.value, whole, abreast) as place:
                if prefetches:
                    with when(size.uncached > 0):
                        self._prefetch_entries([place + ahead + turn for turn in range(abreast)])
                    with when(size.streaming > 0):
                        self._prefetch_streams(place)
                self._add([place + turn for turn in range(abreast)], successive=True)
        if self.screen:
            self.screen.count_marked(self.ids, divide(whole, abreast)[0])
        if abreast > 1:
            with each(whole, self.count) as place:
                self._add([place])

    def _add_runs(self, done: Variable) -> None:
        """In a run of one id each step waits for the last, so take turns among four far places."""
        quarter = self.count >> 2

        with when(self.size.tables > 1), when_in_runs(self.ids, self.count):
            with each(0, quarter) as first:
                prefetch(self.ids + (self.count + 4 * first))
                if self.streams:
                    size = 4 * self.table.lanes * self.form.dtype.size
                    prefetch(self.rows + (self.count + 4 * first) * self.pitch, 0, size)
                self._add([first + turn * quarter for turn in range(4)])
            done.value = 4 * quarter

    def add_owned(self) -> None:
        size, table = self.size, self.table
        mine, count = own_places(self.ids, self.count, size.groups, self.low, self.slots, size.set_places)

        def prefetch_turns(first: Word, number: int) -> None:
            places = [mine[first + turn] for turn in range(number)]
            with when(size.uncached > 0):
                self._prefetch_entries(places)
            if self.packed:
                prefetch(self._row(places[0]), _STREAM_AHEAD, 2 * number * table.lanes * self.form.dtype.size)
            elif self.streams and table.single:
                for place in places:
                    self._prefetch_row(place, prefetch)

        with each(0, least(size.ahead, count)) as turn:
            prefetch_turns(turn, 1)
        for done, abreast in in_vectors(count, min(self.abreast, 8 if table.chooses else 4 if table.single else 2)):
            prefetch_turns(done + size.ahead, abreast)
            places, laters = ([mine[first + turn] for turn in range(abreast)] for first in (done, done + size.ahead))
            self._add(places, laters if self.streams and not table.single else ())
