"""The kernels that finish one group at a time, given the entries' order and the groups' offsets."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from opwright.backends.cpu.groups import folding_kernel
from opwright.backends.cpu.groups.folding import Entries
from opwright.backends.cpu.groups.folding_kernel import FoldJob, scratch_or_stack
from opwright.backends.cpu.groups.segments import (
    MOST_AHEAD,
    ROWS_BUFFERED,
    Columns,
    RunSizes,
    Sections,
    SliceSizes,
    Tiles,
)
from opwright.backends.cpu.indexing.indexed_kernel import checked, picked, require_below
from opwright.backends.cpu.jit import folds
from opwright.backends.cpu.jit.control import bisected, both_ways, chosen, in_vectors, rarely, require
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.folds import State
from opwright.backends.cpu.jit.frame import read, sizes
from opwright.backends.cpu.jit.paths import Variable
from opwright.backends.cpu.jit.simd import (
    address_of,
    counting,
    divide,
    finish_streams,
    join,
    least,
    load,
    most,
    pointer,
    prefetch,
    splat,
    store,
    stream,
    view,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.unordered import elements_in, load_unordered, store_unordered
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select, stack_array, word
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.sum_order import RUN_TERMS_BUFFERED
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int32, int64, uint8
from opwright.scalar.folds import Fold

_INDICES_AHEAD = PREFETCH_BYTES // 2
_GROUPS_LISTED = 1024


def _tile(job: FoldJob, tiles: Tiles, tile: Word) -> tuple[Word, Word, Word, Word]:
    """The range of its groups, and that of its entries."""

    def first_group(tile: Word) -> Word:
        start = chosen(tile < tiles.number, 0, job.size.groups)
        return bisected(start, job.size.groups, lambda group: job.offsets[group] + group < tile * tiles.length)

    low, high = first_group(tile), first_group(tile + 1)
    return low, high, job.offsets[low], job.offsets[high]


def _section(job: FoldJob, sections: Sections, place: Word) -> tuple[Word, Word, Word, Word]:
    """The same for the section with this place. If there is none, it has no group."""
    last = (place + 1) * sections.length - 1
    group = bisected(0, job.size.groups - 1, lambda group: job.offsets[group + 1] <= last)
    start = last - divide(most(last - job.offsets[group], 0), sections.length)[1]
    stop = start + sections.length
    return group, group + chosen(stop < job.offsets[group + 1], 1, 0), start, stop


class _Walk:
    """A pass over the sorted entries of a tile's groups, which are buffered a chunk at a time.

    The offsets may hold anything, so they are clamped.
    """

    def __init__(self, job: FoldJob, low: Word, high: Word, start: Word, stop: Word) -> None:
        self.offsets, self.low, self.high = job.offsets, low, high
        start = least(most(start, 0), job.size.entries)
        self.stop = least(most(stop, start), job.size.entries)
        self.place, self.chunk_start, self.chunk_end = Variable(start), Variable(start), Variable(start)

    @staged
    def groups(self) -> Iterator[tuple[Word, Word, Word]]:
        """Each group, and where its entries begin and end."""
        for group in range(self.low, self.high):
            yield group, self.place.value, self._end_of(group)

    @staged
    def groups_ahead(self, ahead: Word, skips_empty: Word) -> Iterator[tuple[Word, Word, Word, Word]]:
        """`groups`, each with one that comes later. They are listed first, with no branch to mispredict."""
        if skips_empty is False:
            for group, begin, end in self.groups():
                yield group, begin, end, group
            return
        listed = stack_array(int64, _GROUPS_LISTED)
        for first in range(self.low, self.high, _GROUPS_LISTED):
            count = 0
            for group in range(first, least(first + _GROUPS_LISTED, self.high)):
                listed[count] = group
                count += chosen(skips_empty & (self.offsets[group] == self.offsets[group + 1]), 0, 1)
            for turn in range(count):
                yield listed[turn], self.place.value, self._end_of(listed[turn]), listed[least(turn + ahead, count - 1)]

    def _end_of(self, group: Word) -> Word:
        return least(most(self.offsets[group + 1], self.place.value), self.stop)

    def is_one_piece(self, end: Word, longest: Word) -> Word:
        """Whether a group that ends here is short, and is buffered already."""
        return end <= least(self.chunk_end.value, self.place.value + longest)

    @staged
    def one_piece(self, end: Word) -> Iterator[tuple[Word, Word]]:
        """`pieces`, for such a group."""
        yield self.place.value - self.chunk_start.value, end - self.chunk_start.value
        self.place.value = end

    @staged
    def pieces(
        self, end: Word, chunk: Word, longest: Word, refill: Callable[[Word, Word], None]
    ) -> Iterator[tuple[Word, Word]]:
        """The places in the buffer at which each piece of a group starts and ends. There is at least one.

        All but the last are the `longest`, which a chunk must hold, so they do not depend on where the tile starts.
        """
        while True:
            place = self.place.value
            until = least(end, place + longest)
            if rarely(until > self.chunk_end.value):
                self.chunk_start.value, self.chunk_end.value = place, least(place + chunk, self.stop)
                refill(place, self.chunk_end.value - place)
            yield place - self.chunk_start.value, until - self.chunk_start.value
            self.place.value = until
            if until >= end:
                break


class _Strip(NamedTuple):
    offset: Word
    """From the block's first column."""
    head: Word
    before: Word
    """The lanes of the block's earlier strips."""
    is_only: bool = False


class _Span:
    """The columns of a block: some whole heads, or part of one. Heads that a strip may span count as one."""

    def __init__(self, size: Columns, head_block: Word, column_block: Word) -> None:
        self.width, self.first_head = size.head_width, head_block * size.block_heads
        self.heads, first = least(size.block_heads, size.heads - self.first_head), column_block * size.block_columns
        self.columns = chosen(column_block < size.column_blocks - 1, size.block_columns, self.width - first)
        self.start, self.length = self.first_head * self.width + first, (self.heads - 1) * self.width + self.columns

    @staged
    def strips(self, form: Entries, lanes: int, one_strip: bool) -> Iterator[_Strip]:
        if one_strip:
            yield _Strip(0, 0, 0, is_only=True)
            return
        before = 0
        for head in range(self.heads if form.weights == "head" and not form.head_width else 1):
            for column, _ in folding_kernel.strips(self.columns, lanes):
                first = divide(self.start + column, form.head_width)[0] if form.head_width else self.first_head + head
                yield _Strip(head * self.width + column, first, before)
                before += lanes


class _Rows:
    """The buffered entries: where their rows lie, their positions, and their weights if each has one."""

    def __init__(self, job: FoldJob, size: SliceSizes, dtype: DType, has_order: bool, gathered: Pointer) -> None:
        self.job, self.form, self.has_order, self.gathered = job, job.form, has_order, gathered
        self.ahead, self.weights_each = size.buffering.ahead, size.weights_each
        self.addresses, self.positions = (stack_array(int64, ROWS_BUFFERED + MOST_AHEAD) for _ in range(2))
        self.factors = stack_array(dtype, ROWS_BUFFERED + MOST_AHEAD)

    @staged
    def refill(self, start: Word, count: Word, origin: Word, length: Word) -> None:
        """Find the rows of some entries, and of a few more, which are only prefetched."""
        found = least(count + self.ahead, self.job.size.entries - start)
        if self.job.size.values.layout:
            self._find_each(start, found, origin, length)
        elif self.has_order and self.form.sources:
            self._find_each(start, found, origin, None)
        else:
            self._find_in_vectors(start, found, origin)
        for turn in range(found, count + self.ahead):
            self.addresses[turn] = address_of(self.gathered)

    @staged
    def _find_each(self, start: Word, count: Word, origin: Word, length: Word) -> None:
        """With a `length`, that much of each row is gathered into a buffer."""
        job, form, size = self.job, self.form, self.job.size
        for turn in range(count):
            position = job.order[start + turn] if self.has_order else start + turn
            if self.has_order:
                require(within(position, size.entries))
                later = job.order[least(start + turn + ROWS_BUFFERED, size.entries - 1)]
                if form.sources:
                    prefetch(job.sources + later)
                if form.weights:
                    prefetch(job.weights + later * self.weights_each)
            place = origin + job.row_of(position) * size.values.pitch
            if length is None:
                row = job.values + place
            else:
                row = read(job.values, size.values.layout, place, length, self.gathered + turn * length)
            self.addresses[turn], self.positions[turn] = address_of(row), position
            if form.weights == "row":
                store(self.factors + turn, load(job.weights + position, 1))

    @staged
    def _find_in_vectors(self, start: Word, count: Word, origin: Word) -> None:
        """For rows that take at most one look-up."""
        job, form = self.job, self.form
        for done, lanes in in_vectors(count, 8):
            rows = positions = splat(start + done, int64, lanes) + counting(lanes, int64)
            if self.has_order or form.sources:
                named = (job.order if self.has_order else job.sources) + (start + done)
                prefetch(named, _INDICES_AHEAD)
                found = load(named, lanes)
                require_below(found, job.size.rows)
                rows = convert(convert(found, UNSIGNED_BY_SIZE[found.dtype.size]), int64)
            first, pitch = address_of(job.values + origin), job.size.values.pitch * form.dtype.size
            store(self.addresses + done, splat(first, int64, lanes) + rows * splat(pitch, int64, lanes))
            store(self.positions + done, rows if self.has_order else positions)
            if form.weights == "row":
                prefetch(job.weights + (start + done), _INDICES_AHEAD)
                store(self.factors + done, load(job.weights + (start + done), lanes))

    def _weights(self, turn: Word, head: Word, dtype: DType, lanes: int) -> Vector:
        """For a strip that starts at this head."""
        form = self.form
        if form.weights == "row":
            return splat(load(self.factors + turn, 1), dtype, lanes)
        first = self.job.weights + (self.positions[turn] * self.weights_each + head)
        width = form.head_width or lanes
        if width >= 8:  # Loads that broadcast are cheaper than a shuffle.
            weights = join([splat(load(first + n, 1), dtype, width) for n in range(lanes // width)])
            return weights.shuffle(elements_in(form.dtype, lanes))
        heads = [element // width for element in elements_in(form.dtype, lanes)]
        return convert(load(first, lanes // width), dtype).shuffle(heads)

    @staged
    def folded(self, fold: Fold, state: State, low: Word, high: Word, strip: _Strip) -> State:
        """The state after one strip of the buffered entries `low` to `high`."""
        dtype, lanes = self.form.dtype, state[0].lanes
        for turn in range(low, high):
            later = pointer(self.addresses[turn + self.ahead], dtype) + strip.offset
            prefetch(later, 0, lanes * dtype.size)
            if strip.is_only and lanes > 4:
                prefetch(later + (lanes - 1))
            value = load_unordered(pointer(self.addresses[turn], dtype) + strip.offset, lanes)
            weights = self._weights(turn, strip.head, fold.dtype, lanes) if self.form.weights else None
            if self.form.adds:
                value, weights = self.job.term(value, weights, fold.dtype), None
            elif weights is not None:
                value, weights = self.job.factors(convert(value, fold.dtype), weights)
            state = folds.step(fold, state, value, self.positions[turn], weights)
        return state


class _Target(NamedTuple):
    """The columns of a scatter's target that a group's sums start from."""

    row: Pointer
    ahead: Word
    """From there to a later group's, to prefetch."""


class _Group(NamedTuple):
    begin: Word
    end: Word
    origin: Word
    """Where the block's columns start in the first row of the values."""
    result: Pointer
    target: _Target | None
    states: Pointer
    """Those of the sections, for the block's columns."""


@staged
def _after_sections(
    fold: Fold, size: SliceSizes, walk: _Walk, span: _Span, group: _Group, cells: Pointer, form: Entries, lanes: int
) -> None:
    """Merges a long group's sections into the cells, and moves on past them. A section itself starts from nothing."""
    sections, empty = size.sections, _start(fold, form, lanes)
    count = divide(most(group.end - group.begin - 1, 0), sections.length)[0]
    first = divide(group.begin, sections.length)[0]
    for strip in span.strips(form, lanes, one_strip=False):
        state, cell = empty, strip.before * len(empty)
        if group.target:
            value = convert(load_unordered(group.target.row + strip.offset, lanes), fold.dtype)
            state = empty if sections.are_next else (value,)
        for place in range(first, first + count):
            own = view(group.states + place * size.buffering.cell_bytes, fold.dtype) + cell
            state = folds.merge(fold, state, folding_kernel.load_state(fold, own, lanes))
        folding_kernel.store_state(fold, cells + cell, state)
    walk.place.value = walk.chunk_end.value = group.begin + count * sections.length


def _start(fold: Fold, form: Entries, lanes: int) -> State:
    """Adding -0.0 changes nothing, whereas 0.0 would change a target's -0.0."""
    return tuple(field.like(-0.0) if form.adds else field for field in folds.start(fold, lanes))


def slices(
    fold: Fold, form: Entries, index: DType, has_order: bool, lanes: int, one_strip: bool
) -> Callable[..., None]:
    """Without an order, the entries are sorted already. A block is a tile or a section, over one span of columns."""

    @staged
    def fold_group(
        own: Fold, size: SliceSizes, rows: _Rows, walk: _Walk, span: _Span, group: _Group, cells: Pointer
    ) -> None:
        target, empty = group.target, folds.start(own, lanes)
        # Half precision leaves float32 bits to spare, so its long sums widen only the totals of their pieces.
        in_pieces = own is not fold and fold.reduce in ("sum", "mean") and form.result.size == 2
        if target and lanes > 1 and not one_strip:
            # In place, a last strip that overlaps its neighbour must start from what was there before either.
            whole, rest = divide(span.length, lanes)
            if rest:
                store(cells + whole * lanes, load_unordered(target.row + (span.length - lanes), lanes))
        is_section = size.sections.are_next > 0
        if not own.drifts and rarely(is_section | (group.end - group.begin > size.sections.length)):
            _after_sections(own, size, walk, span, group, cells, form, lanes)
        refill = partial(rows.refill, origin=group.origin, length=span.length)
        # A few rows at a time go through all the strips, whose states wait in cells meanwhile.
        for low, high in walk.pieces(group.end, size.buffering.chunk, size.buffering.batch, refill):
            resumes = is_section | (walk.place.value > group.begin)
            pauses = is_section | (walk.chunk_start.value + high < group.end)
            for strip in span.strips(form, lanes, one_strip):
                cell, state, in_cell = cells + strip.before * len(empty), empty, resumes
                piece = rows.folded(fold, _start(fold, form, lanes), low, high, strip) if in_pieces else ()
                if target:
                    prefetch(target.row + (strip.offset + target.ahead), 0, lanes * form.dtype.size)
                    state = (convert(load_unordered(target.row + strip.offset, lanes), own.dtype),)
                    in_cell |= word(strip.offset) < strip.before
                if rarely(in_cell):
                    state = folding_kernel.load_state(own, cell, lanes)
                if in_pieces:
                    state = folds.merge(own, state, [convert(a, b.dtype) for a, b in zip(piece, state, strict=True)])
                else:
                    state = rows.folded(own, state, low, high, strip)
                if pauses:
                    folding_kernel.store_state(own, cell, state)
                    continue
                if in_pieces:
                    folding_kernel.require_no_overflow(fold, state)
                count = splat(group.end - group.begin, own.tally, lanes)
                results = folding_kernel.finish(own, state, count, size.common.constants, form.result)
                for number, field in enumerate(results):
                    place = group.result + (number * size.common.inner + strip.offset)
                    store_unordered(place, field, form.dtype, size.streaming)

    @staged
    def slot_of(job: FoldJob, size: SliceSizes, group: Word) -> Word:
        return view(job.ids, int64)[group] if form.adds and size.sparse else group

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, SliceSizes)
        job, space = FoldJob(call, form, index, size.common), scratch_or_stack(call, worker, uint8)
        pitches, buffer = size.common.result, view(space + size.buffering.cell_bytes, form.dtype)
        rows = _Rows(job, size, fold.dtype, has_order, buffer + size.columns.longest)
        for block in range(first, last):
            sections, cell_bytes = size.sections, size.buffering.cell_bytes
            spans, tile = divide(block, chosen(sections.are_next > 0, sections.number, size.tiles.number))
            rest, column_block = divide(spans, size.columns.column_blocks)
            outer, head_block = divide(rest, size.columns.head_blocks)
            ranges = _section(job, sections, tile) if sections.are_next else _tile(job, size.tiles, tile)
            span, walk = _Span(size.columns, head_block, column_block), _Walk(job, *ranges)
            states = job.tables + spans * sections.number * cell_bytes
            cells = states + tile * cell_bytes if sections.are_next else space
            origin = outer * size.common.values.outer_pitch + span.start
            for number, begin, end, later in walk.groups_ahead(size.buffering.ahead, form.adds and job.in_place):
                slot, target = slot_of(job, size, number), None
                start = outer * pitches.outer_pitch + slot * pitches.pitch + span.start
                if form.adds:
                    row = read(job.target, size.common.target_layout, start, span.length, buffer)
                    if begin == end:
                        if not job.in_place:
                            _copy(row, job.result + start, span.length, lanes, size.streaming)
                        continue
                    target = _Target(row, (slot_of(job, size, later) - slot) * pitches.pitch)
                group = _Group(begin, end, origin, job.result + start, target, states)
                for own in folding_kernel.by_length(fold, end - begin):
                    fold_group(own, size, rows, walk, span, group, view(cells, own.dtype))
        finish_streams(size.streaming)

    return kernel


@staged
def _copy(row: Pointer, result: Pointer, length: Word, lanes: int, streaming: Word) -> None:
    bits = UNSIGNED_BY_SIZE[result.dtype.size]
    for column, _ in folding_kernel.strips(length, lanes):
        stream(view(result + column, bits), load(view(row + column, bits), lanes), streaming)


@staged
def _elements(job: FoldJob, outer: Word, start: Word, count: Word, buffer: Pointer) -> Iterator[tuple[Word, Vector]]:
    """The values of some entries of one element, a vector at a time, with its place among them."""
    values = job.size.values
    if not job.form.sources:
        source = read(job.values, values.layout, outer * values.outer_pitch + start, count, buffer)
        for done, lanes in in_vectors(count, 16):
            yield done, load(source + done, lanes)
    elif values.layout:
        for done in range(count):
            yield done, load(read(job.values, values.layout, job.row_of(start + done), 1, buffer), 1)
    else:
        for packed in both_ways(values.pitch == 1):
            for done, lanes in in_vectors(count, 8):
                prefetch(job.sources + (start + done), _INDICES_AHEAD)
                rows = checked(job.sources + (start + done), range(lanes), job.size.rows)
                yield done, picked([job.values + (row if packed else row * values.pitch) for row in rows], 1)


def _with_lanes(fold: Fold, state: State, values: Vector, position: Word, count: Word) -> State:
    """The state after the first `count` lanes."""
    lanes = values.lanes
    stepped = folds.step(fold, state, values, splat(position, fold.tally, lanes) + counting(lanes, fold.tally))
    inside = counting(lanes, int32) < splat(count, int32, lanes)
    return tuple(select(inside, *pair) for pair in zip(stepped, state, strict=True))


def runs(fold: Fold, form: Entries, index: DType, lanes: int) -> Callable[..., None]:
    """For slices of one element whose ids are in order. Vectors lie along a group, and merge at its end."""

    @staged
    def refill(start: Word, count: Word, job: FoldJob, outer: Word, terms: Pointer) -> None:
        """A copy, since a group's last vector may reach past the end of the values."""
        for done, value in _elements(job, outer, start, count, stack_array(form.dtype, RUN_TERMS_BUFFERED)):
            if form.weights:
                prefetch(job.weights + (start + done), _INDICES_AHEAD)
            weight = load(job.weights + (start + done), value.lanes) if form.weights else None
            store(terms + done, job.term(value, weight, fold.dtype))
        store(terms + count, splat(0, fold.dtype, lanes))

    @staged
    def folded(fold: Fold, job: FoldJob, walk: _Walk, outer: Word, end: Word, terms: Pointer) -> State:
        state = folds.start(fold, lanes)
        later = job.values + (outer * job.size.values.outer_pitch + 2 * RUN_TERMS_BUFFERED)
        refilling = partial(refill, job=job, outer=outer, terms=terms)
        for short in both_ways(walk.is_one_piece(end, lanes)):
            for low, high in walk.one_piece(end) if short else walk.pieces(end, RUN_TERMS_BUFFERED, lanes, refilling):
                if not form.sources:
                    prefetch(later + walk.place.value, 0, lanes * form.dtype.size)
                state = _with_lanes(fold, state, load(terms + low, lanes), walk.place.value, high - low)
        return folds.merge_lanes(fold, state)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, RunSizes)
        job, terms = FoldJob(call, form, index, size.common), stack_array(fold.dtype, RUN_TERMS_BUFFERED + lanes)
        store(terms, splat(0, fold.dtype, lanes))
        for block in range(first, last):
            outer, tile = divide(block, size.tiles.number)
            walk = _Walk(job, *_tile(job, size.tiles, tile))
            for group, begin, end in walk.groups():
                for own in folding_kernel.by_length(fold, end - begin, lanes):
                    state, count = folded(own, job, walk, outer, end, terms), splat(end - begin, own.tally, 1)
                    results = folding_kernel.finish(own, state, count, size.common.constants, form.result)
                    store(job.result + (outer * size.common.groups + group) * len(results), join(list(results)))

    return kernel
