"""The kernel that folds each entry into its group's place in a table, and then finishes the table."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce

from opwright.backends.cpu.groups.cells_kernel import Cells, Entry, Sums, bits_of
from opwright.backends.cpu.groups.counts_kernel import Counters
from opwright.backends.cpu.groups.folding import Entries
from opwright.backends.cpu.groups.folding_kernel import FoldJob, scratch_or_stack
from opwright.backends.cpu.groups.tables import (
    BAND,
    PACKED_LANES,
    Form,
    Role,
    Sizes,
    StackSizes,
    is_plain,
    names_few,
    reads_values,
)
from opwright.backends.cpu.indexing.indexed_kernel import (
    checked,
    own_parts,
    own_places,
    picked,
    prefetch_once,
    prefetch_slice,
    require_below,
)
from opwright.backends.cpu.indexing.partition import Parts
from opwright.backends.cpu.indexing.sort import CheckSizes
from opwright.backends.cpu.jit.control import both_ways, chosen, in_vectors, outlined, require
from opwright.backends.cpu.jit.convert import convert, narrow, widen
from opwright.backends.cpu.jit.frame import read, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    join,
    least,
    load,
    most,
    pointer,
    prefetch,
    splat,
    store,
    view,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, literal
from opwright.backends.cpu.layout.shuffles_kernel import transposed
from opwright.backends.cpu.machine import CACHE_LINE, PREFETCH_BYTES
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int8, int32, int64, uint8
from opwright.scalar.folds import MOST_FLOAT32_TERMS, Fold

# Several streams are read at once: the ids and the values, or the rows of a band.
_STREAM_AHEAD, _BAND_AHEAD = PREFETCH_BYTES // 2, PREFETCH_BYTES // 4
_SPACED_ELEMENTS_AHEAD = 32
# Among so few, the entries of a batch too often share a group.
_FEW_GROUPS = 512


def tables(fold: Fold, entries: Entries, index: DType, form: Form) -> Callable[..., None]:
    """A block is a share of one outer row, or of one stack or band of them. Its `Role` says what it does."""

    def table_at(size: Sizes, base: Word, low: Word) -> Cells | Sums:
        parts = fold, form, size, pointer(base, uint8), low
        return Sums(*parts, entries.adds) if is_plain(fold) else Cells(*parts)

    def add_chunk(call: Word, base: Word, low: Word, slots: Word, rows: Word, first: Word, count: Word) -> None:
        size = sizes(call, Sizes)
        job, table = FoldJob(call, entries, index, size.common), table_at(size, base, low if form.partitioned else 0)
        chunk = _Chunk(job, form, table, low if form.owned else 0, slots, pointer(rows, entries.dtype), first, count)
        chunk.add_owned() if form.owned else chunk.add_all()

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, Sizes)
        job, buffer = FoldJob(call, entries, index, size.common), scratch_or_stack(call, worker, entries.dtype)
        common, shares, role = size.common, size.shares, size.role
        if entries.adds and not form.banded and size.checks_ids:
            for done, lanes in in_vectors(common.entries, 16):
                require_below(load(job.ids + done, lanes), common.groups)
        for block in range(first, last):
            outer, share = (block * BAND, 0) if form.banded else divide(block, shares.number)
            # A block has a range of the groups, unless it fills a partial table from a range of the entries.
            low, begin = (0, share * shares.entries) if role == Role.PARTIAL else (share * shares.groups, 0)
            copy = share
            if form.partitioned:
                copy, outer, low = outer, 0, share * shares.groups
            groups = least(common.groups, size.totals.groups - outer * common.groups)
            slots = most(least(shares.groups, groups - low), 0)
            end = least(begin + shares.entries, least(common.entries, size.totals.entries - outer * common.entries))

            base, skipped = address_of(job.tables) + CACHE_LINE - 1 & -CACHE_LINE, low
            if role == Role.IN_RESULT:
                base = address_of(job.result + outer * common.result.outer_pitch)
            elif role == Role.IN_SCRATCH:
                base, skipped = address_of(buffer) + size.reading.buffer_bytes, 0
            elif role == Role.PARTIAL:
                base += copy * size.table.pitch * fold.dtype.size
            table = table_at(size, base, skipped)

            if role != Role.MERGE:
                _start(job, form, table, outer, low, slots, buffer)
                for start, count in (
                    _own_parts(job, size, fold, copy, share) if form.partitioned else _chunks(size, begin, end)
                ):
                    rows = buffer
                    if reads_values(fold) and not entries.sources:
                        rows = _slices(job, size, form, outer, start, count, buffer)
                    where = (base, skipped) if form.partitioned else (address_of(table.cells), low)
                    outlined(add_chunk, call, *where, slots, address_of(rows), start, count)
            if role == Role.IN_SCRATCH or role == Role.MERGE:
                _finish(job, form, table, outer, low, slots, buffer)

    return kernel


@staged
def _chunks(size: Sizes, begin: Word, end: Word) -> Iterator[tuple[Word, Word]]:
    for start in range(begin, end, size.reading.chunk):
        yield start, least(size.reading.chunk, end - start)


def _own_parts(job: FoldJob, size: Sizes, fold: Fold, copy: Word, owner: Word) -> Iterator[tuple[Word, Word]]:
    coming = (job.ids, job.sources if job.form.sources else job.values)[: 1 + reads_values(fold)]
    return own_parts(size.parts, view(job.offsets, int64), copy, owner, coming)


def _counters_of(table: Cells | Sums) -> Counters:
    return Counters(view(table.cells, int8) + table.size.table.first_counter, table.size.table.counters)


def _lists_slots(job: FoldJob) -> Word:
    """Whether a scatter's bands have the list of `named_slots`."""
    return job.in_place | names_few(job.size.entries, job.size.groups)


@staged
def _start(job: FoldJob, form: Form, table: Cells | Sums, outer: Word, low: Word, slots: Word, buffer: Pointer) -> None:
    """A scatter starts from its target, but partial tables meet that only when they are merged."""
    size = table.size
    if isinstance(table, Cells) or not job.form.adds or size.role == Role.PARTIAL:
        table.clear(slots)
    elif form.banded:
        band, named = _Band(job.target + outer * slots, slots, size.totals.outer - outer), job.order
        if _lists_slots(job) and 2 * named[0] < slots:
            if not job.in_place:
                length = least(BAND, size.totals.outer - outer) * slots
                source, result = (view(each + outer * slots, band.bits) for each in (job.target, job.result))
                for done, lanes in _overlapping(length, CACHE_LINE // band.bits.size):
                    store(result + done, load(source + done, lanes))
            for turn in range(named[0]):
                store(table.cells + named[1 + turn] * BAND, band.column(named[1 + turn]))
        else:
            band.read(slots, buffer, lambda done: BAND * slots)
            table.start_from(slots, buffer, 0, 0, buffer)
    elif size.role != Role.IN_RESULT or not job.in_place:
        first = (outer * job.size.groups + low) * table.inner
        table.start_from(slots, job.target, job.size.target_layout, first, buffer)
    if form.counted:
        _counters_of(table).start(MOST_FLOAT32_TERMS)


@staged
def _slices(job: FoldJob, size: Sizes, form: Form, outer: Word, first: Word, count: Word, buffer: Pointer) -> Pointer:
    """Where some successive slices are to be found."""
    values, item = job.size.values, job.form.dtype.size
    start = outer * values.outer_pitch + first * values.pitch
    if not form.banded:
        return read(job.values, values.layout, start, count * job.size.inner, buffer)
    band = _Band(job.values + start, values.outer_pitch, size.totals.outer - outer)
    if values.pitch == 1:
        ahead, left = least(_BAND_AHEAD // item, job.size.entries), job.size.entries - first
        # The start of the next band follows the end of this one.
        gap = BAND * values.outer_pitch - job.size.entries
        band.read(count, buffer, lambda done: ahead + chosen(done + ahead < left, 0, gap))
    else:
        band.read_spaced(count, buffer, values.pitch)
    return buffer


@staged
def _finish(
    job: FoldJob, form: Form, table: Cells | Sums, outer: Word, low: Word, slots: Word, buffer: Pointer
) -> None:
    size, slice_length = table.size, len(table.fold.finished) * (1 if form.banded else table.inner)
    result = job.result + (outer * job.size.groups + low) * slice_length
    if form.banded:
        slices, length = view(buffer, result.dtype), job.size.groups * slice_length
        band, named = _Band(result, length, size.totals.outer - outer), job.order
        if job.form.adds and _lists_slots(job) and named[0] < length:
            for turn in range(named[0]):
                band.write_column(named[1 + turn], load(table.cells + named[1 + turn] * BAND, BAND))
        else:
            table.finish(job.size.groups, slices)
            band.write(length, slices)
    elif isinstance(table, Sums) and job.form.adds:
        # Only a merge reads the target here, and its blocks are small enough for the buffer.
        layout = job.size.target_layout if size.role == Role.MERGE else 0
        target = read(job.target, layout, low * table.inner, slots * table.inner, buffer)
        table.finish(slots, result, job.in_place, target)
    else:
        table.finish(slots, result)


def _all_differ(ids: Vector) -> Word:
    turned = (ids.shuffle([lane ^ flip for lane in range(ids.lanes)]) for flip in range(1, ids.lanes))
    return ~any_lane(reduce(operator.or_, (ids == other for other in turned)))


def _starts_with_runs(ids: Pointer) -> Word:
    """Whether ids repeat often enough to tell runs from the chance repeats among few groups."""
    return sum(chosen(ids[place] == ids[place + 1], 1, 0) for place in range(6)) >= 3


@staged
def _has_runs(ids: Pointer, count: Word) -> Word:
    return count >> 2 > 8 and _starts_with_runs(ids) & _starts_with_runs(ids + 2 * (count >> 2))


def finds_runs(index: DType) -> Callable[..., None]:
    """Returns 1 if some chunk of a partial table has runs."""

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, Parts)
        for row in range(first, last):
            end = least((row + 1) * size.row_entries, size.entries)
            for start in range(row * size.row_entries, end, size.chunk):
                require(~_has_runs(tensor(call, 0, index) + start, least(size.chunk, end - start)))

    return kernel


def _part(strips: Vector, first: int, column: int, lanes: int) -> Vector:
    return strips.shuffle(range(first + column, first + column + lanes))


class _Chunk:
    """Successive entries, which go by their places among these. The table has `slots` groups from `low`.

    `rows` are the entries' slices, or if sources name those, a buffer for a few.
    """

    def __init__(
        self,
        job: FoldJob,
        form: Form,
        table: Cells | Sums,
        low: Word,
        slots: Word,
        rows: Pointer,
        first: Word,
        count: Word,
    ) -> None:
        self.job, self.form, self.table, self.low, self.slots = job, form, table, low, slots
        self.rows, self.first, self.count, self.ids = rows, first, count, job.ids + first
        self.reading, self.reads = table.size.reading, reads_values(table.fold)
        self.reads_in_order = self.reads and not job.form.sources
        self.packed = self.reads_in_order and form.one_strip and form.lanes <= PACKED_LANES
        self.pitch = form.lanes if self.packed or form.banded else job.size.values.pitch
        self.batch = 4 if isinstance(table, Sums) else 1
        """The entries that are taken at a time."""
        if form.one_strip and form.lanes <= 16:
            self.batch = 8 if form.lanes == 1 else 4

    @staged
    def add_all(self) -> None:
        batch, reading, done = self.batch, self.reading, self._add_runs()
        whole = done + (self.count - done & -batch)
        ahead = least(reading.ahead, self.job.size.entries - self.first - whole)
        for prefetches in both_ways(reading.uncached_bytes | reading.streaming):
            for place in range(done, whole, batch):
                if prefetches and reading.uncached_bytes:
                    self._prefetch_entries([place + ahead + turn for turn in range(batch)])
                if prefetches and reading.streaming:
                    self._prefetch_streams(place)
                self._add([place + turn for turn in range(batch)], successive=True)
        if batch > 1:
            for place in range(whole, self.count):
                self._add([place])

    @staged
    def _add_runs(self) -> Word:
        """In a run of one id each step waits for the last, so take turns among four far places. Gives how many it took.

        Only partial tables do, since one table keeps the entries' order.
        """
        form, quarter = self.form, self.count >> 2
        if not form.one_strip or self.batch == 1 or form.banded or form.partitioned or self.table.fold.position_fields:
            return 0
        if self.table.size.role != Role.PARTIAL or not _has_runs(self.ids, self.count):
            return 0
        for first in range(quarter):
            prefetch(self.ids + (self.count + 4 * first))
            if self.reads_in_order:
                prefetch(self.rows + (self.count + 4 * first) * self.pitch, 0, 4 * form.lanes * self.rows.dtype.size)
            self._add([first + turn * quarter for turn in range(4)])
        return 4 * quarter

    @staged
    def add_owned(self) -> None:
        """Only the entries of the table's own groups."""
        ahead, one_strip = self.reading.ahead, self.form.one_strip
        mine, count = own_places(
            self.ids, self.count, self.job.size.groups, self.low, self.slots, self.reading.set_places
        )
        for turn in range(least(ahead, count)):
            self._prefetch_owned([mine[turn]])
        for done, batch in in_vectors(count, min(self.batch, 8 if self.table.selects else 4 if one_strip else 2)):
            laters = [mine[done + ahead + turn] for turn in range(batch)]
            self._prefetch_owned(laters)
            self._add(
                [mine[done + turn] for turn in range(batch)], laters if self.reads_in_order and not one_strip else ()
            )

    @staged
    def _add(self, places: Sequence[Word], laters: Sequence[Word] = (), successive: bool = False) -> None:
        # All the ids are read first, since some CPUs let no load pass a store whose address is not known yet.
        table, lanes, slots = self.table, self.form.lanes, [self.ids[place] - self.low for place in places]
        for slot in slots:
            require(within(slot, self.slots))
        if self.form.counted:
            _counters_of(table).count_down(slots)
        entries = list(map(self._entry, slots, places, range(len(places)), laters or [None] * len(places)))
        several, strips = self.form.one_strip and len(places) > 1, None
        if several and successive and self.packed:
            strips = self.job.term(load(self.rows + places[0] * lanes, len(places) * lanes), None, table.fold.dtype)
        if several and self.form.banded and isinstance(table, Cells):
            # The ids of a mask, or of times in order, come in long runs.
            if reduce(operator.or_, [slot ^ slots[0] for slot in slots[1:]]) == 0:
                table.add_run(entries)
                return
        elif several and isinstance(table, Cells) and table.selects:
            # A scalar choice is a branch. Entries of different groups can share a vector instead, and need none.
            ids = load(self.ids + places[0], len(places)) if successive else picked([self.ids + n for n in places], 1)
            if (not table.selects_once or self.slots > _FEW_GROUPS) and _all_differ(convert(ids, int32)):
                values = join([entry.strip(0, lanes) for entry in entries]) if strips is None else strips
                table.add_distinct(slots, values, [entry.position for entry in entries])
                return
        elif strips is not None:
            entries = [each._replace(strip=partial(_part, strips, turn * lanes)) for turn, each in enumerate(entries)]
        table.add(entries)

    def _entry(self, slot: Word, place: Word, turn: int, later: Word) -> Entry:
        """The slice of the `later` place, if one is given, is prefetched as this one is read."""
        table, job, dtype = self.table, self.job, self.table.fold.dtype
        row = self.rows + place * self.pitch
        if job.form.sources:
            start = job.row_of(self.first + place) * self.pitch
            if self.reads:
                row = read(job.values, job.size.values.layout, start, table.inner, self.rows + turn * table.inner)
        weight = load(job.weights + (self.first + place), 1) if job.form.weights else None
        if later is not None:
            prefetch((coming := self._row_to_prefetch(later)) + (table.inner - 1))

        def strip(column: Word, lanes: int) -> Vector:
            if not self.reads:
                return literal(0, dtype, lanes)
            if later is not None and 2 * lanes >= table.lanes:
                prefetch(coming + column, 0, lanes * row.dtype.size)
            weights = None if weight is None else splat(weight, weight.dtype, lanes)
            return job.term(load(row + column, lanes), weights, dtype)

        return Entry(slot, self.first + place, strip)

    def _row_to_prefetch(self, place: Word) -> Pointer:
        if self.job.form.sources:
            return self.job.values + self.job.sources[self.first + place] * self.pitch
        return self.rows + place * self.pitch

    def _prefetch_entries(self, places: Sequence[Word]) -> None:
        for place in places:
            self.table.prefetch(self.ids[place] - self.low)
            if self.reads and self.job.form.sources:
                prefetch_slice(self._row_to_prefetch(place), self.table.inner)

    def _prefetch_streams(self, place: Word) -> None:
        prefetch_once(self.ids + place, _STREAM_AHEAD)
        if self.reads_in_order and self.form.one_strip:
            row_bytes = self.form.lanes * self.rows.dtype.size
            for turn in range(0, self.batch, max(1, CACHE_LINE // row_bytes)):
                prefetch_once(self._row_to_prefetch(place + turn + _STREAM_AHEAD // row_bytes), 0, row_bytes)
        elif self.reads_in_order:
            for turn in range(self.batch):
                prefetch_slice(
                    self._row_to_prefetch(place + turn + self.reading.ahead), self.table.inner, prefetch_once
                )

    @staged
    def _prefetch_owned(self, places: Sequence[Word]) -> None:
        if self.reading.uncached_bytes:
            self._prefetch_entries(places)
        if self.packed:
            span = 2 * len(places) * self.form.lanes * self.rows.dtype.size
            prefetch(self._row_to_prefetch(places[0]), _STREAM_AHEAD, span)
        elif self.reads_in_order and self.form.one_strip:
            for place in places:
                prefetch_slice(self._row_to_prefetch(place), self.table.inner)


@staged
def _overlapping(count: Word, lanes: int) -> Iterator[tuple[Word, int]]:
    """Like `in_vectors`, but if there is a whole vector, the last overlaps the one before."""
    if count >= lanes:
        for done in range(0, count, lanes):
            yield least(done, count - lanes), lanes
    else:
        for done in range(count):
            yield done, 1


class _Band:
    """Outer rows `pitch` apart, to be transposed. The last of the `live` ones stands in for those that are missing."""

    def __init__(self, first: Pointer, pitch: Word, live: Word) -> None:
        self.dtype, self.bits, self.pitch = first.dtype, UNSIGNED_BY_SIZE[first.dtype.size], pitch
        self.rows = [view(first + least(row, live - 1) * pitch, self.bits) for row in range(BAND)]
        self.side = min(BAND, 16 // self.bits.size)

    @staged
    def read(self, count: Word, slices: Pointer, ahead: Callable[[Word], Word]) -> None:
        """For dense rows. `ahead` says how many elements on from a place to prefetch."""
        rows, slices, side = self.rows, view(slices, self.bits), self.side
        for done, lanes in _overlapping(count, CACHE_LINE // self.bits.size):
            if lanes == 1:
                store(slices + done * BAND, picked([row + done for row in rows], 1))
                continue
            for row in rows:
                prefetch(row + (done + ahead(done)))
            for first in tuple(range(0, lanes, side)):
                for column, vector in enumerate(transposed([load(row + (done + first), side) for row in rows])):
                    store(slices + (done + first + column) * BAND, vector)

    @staged
    def read_spaced(self, count: Word, slices: Pointer, step: Word) -> None:
        """For rows whose elements are `step` apart. Those of a transposed array make slices as they lie."""
        rows, slices = self.rows, view(slices, self.bits)
        for adjacent in both_ways((address_of(rows[-1]) == address_of(rows[0] + (BAND - 1))) & (self.pitch == 1)):
            for done in range(count):
                prefetch(rows[-1] + (done + _SPACED_ELEMENTS_AHEAD) * step)
                places = [row + done * step for row in rows]
                store(slices + done * BAND, load(places[0], BAND) if adjacent else picked(places, 1))

    @staged
    def write(self, count: Word, slices: Pointer) -> None:
        slices, side = view(slices, self.bits), self.side
        for done, lanes in _overlapping(count, BAND):
            for first in tuple(range(0, BAND, side)):
                pieces = [load(slices + ((done + column) * BAND + first), side) for column in range(lanes)]
                vectors = transposed(pieces) if lanes > 1 else [pieces[0].shuffle([row]) for row in range(side)]
                for row, vector in zip(self.rows[first:], vectors, strict=False):
                    store(row + done, vector)

    def column(self, place: Word) -> Vector:
        bits = picked([row + place for row in self.rows], 1)
        return convert(bits, self.dtype) if self.dtype.kind == "bool" else widen(bits.bitcast(self.dtype))

    def write_column(self, place: Word, sums: Vector) -> None:
        bits = bits_of(narrow(sums, self.dtype))
        for lane, row in enumerate(self.rows):
            store(row + place, bits.shuffle([lane]))


def named_slots(index: DType) -> Callable[..., None]:
    """Lists the slots that some id names, after their number."""

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, ids, named = sizes(call, CheckSizes), tensor(call, 0, index), tensor(call, 1, index)
        for slot in range(size.slots):
            named[1 + slot] = 0
        for done, lanes in in_vectors(size.indices, 8):
            for slot in checked(ids + done, range(lanes), size.slots):
                named[1 + slot] = 1
        count = 0
        for slot in range(size.slots):
            is_named, named[1 + count] = named[1 + slot], slot
            count += is_named
        named[0] = count

    return kernel


def stack_ids(index: DType) -> Callable[..., None]:
    """From the ids of one outer row, which it checks, to those of a stack."""

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, ids, stacked = sizes(call, StackSizes), tensor(call, 0, index), tensor(call, 1, index)
        for place in range(size.entries):
            group = ids[place]
            require(within(group, size.groups))
            for row in range(size.rows):
                stacked[row * size.entries + place] = row * size.groups + group

    return kernel
