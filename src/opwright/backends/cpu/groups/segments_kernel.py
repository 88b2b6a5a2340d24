"""The kernel that finishes one group of slices at a time, given the entries' order and the groups' offsets."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu.groups import folding_kernel
from opwright.backends.cpu.groups.entries_kernel import Arrays, scratch_or_stack
from opwright.backends.cpu.groups.forms import Entries
from opwright.backends.cpu.groups.segments import MOST_AHEAD, ROWS_STAGED, Sizes
from opwright.backends.cpu.groups.walk_kernel import Walk
from opwright.backends.cpu.indexing.indexed_kernel import require_below
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.flow import Variable, Variables, Word, both_ways, chosen, each, in_vectors, require, when
from opwright.backends.cpu.jit.frame import read, sizes
from opwright.backends.cpu.jit.simd import (
    address_of,
    counting,
    divide,
    finish_streams,
    join,
    least,
    load,
    pointer,
    prefetch,
    splat,
    store,
    stream,
    view,
    within,
)
from opwright.backends.cpu.jit.unordered import elements_in, load_unordered, store_unordered
from opwright.backends.cpu.jit.values import Pointer, Vector, stack_array, word
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int64, uint8
from opwright.scalar.folds import Fold


class _Rows:
    """The staged entries: where their rows lie, their positions, and their weights if each has one."""

    def __init__(self, fold: Fold, arrays: Arrays, ordered: bool, lanes: int, buffers: Pointer) -> None:
        self.arrays, self.ordered, self.lanes, self.buffers = arrays, ordered, lanes, buffers
        self.addresses, self.positions = (stack_array(int64, ROWS_STAGED + MOST_AHEAD) for _ in range(2))
        self.factors, self.form = stack_array(fold.dtype, ROWS_STAGED + MOST_AHEAD), arrays.form

    def stage(self, start: Word, count: Word, origin: Word, length: Word) -> None:
        """Find the rows of some entries, and of a few more, which are only prefetched."""
        size = self.arrays.size
        found = least(count + size.ahead, size.entries - start)
        for strided in both_ways(size.layout > 0):
            if strided or (self.ordered and self.form.sources):
                self._find_each(start, found, origin, length if strided else None)
            else:
                self._find_several(start, found, origin)
        with each(found, count + size.ahead) as turn:
            self.addresses[turn] = address_of(self.buffers)

    def _find_each(self, start: Word, count: Word, origin: Word, length: Word) -> None:
        """With a `length`, that much of each row is gathered into a buffer."""
        arrays, form, size = self.arrays, self.form, self.arrays.size
        with each(0, count) as turn:
            position = arrays.order[start + turn] if self.ordered else start + turn
            if self.ordered:
                require(within(position, size.entries))
                later = arrays.order[least(start + turn + ROWS_STAGED, size.entries - 1)]
                if form.sources:
                    prefetch(arrays.sources + later)
                if form.weights:
                    prefetch(arrays.weights + later * size.weights)
            place = origin + arrays.row_of(position) * size.pitch
            row = (
                arrays.values + place
                if length is None
                else read(arrays.values, size.layout, place, length, self.buffers + turn * length)
            )
            self.addresses[turn], self.positions[turn] = address_of(row), position
            if form.weights == "row":
                store(self.factors + turn, load(arrays.weights + position, 1))

    def _find_several(self, start: Word, count: Word, origin: Word) -> None:
        """For rows that take at most one look-up."""
        arrays, form, size = self.arrays, self.form, self.arrays.size
        for done, lanes in in_vectors(count, 8):
            rows = positions = splat(start + done, int64, lanes) + counting(lanes, int64)
            if self.ordered or form.sources:
                prefetch(named := (arrays.order if self.ordered else arrays.sources) + (start + done), 2048)
                require_below(found := load(named, lanes), size.rows)
                rows = convert(convert(found, UNSIGNED_BY_SIZE[found.dtype.size]), int64)
            first, pitch = address_of(arrays.values + origin), size.pitch * form.dtype.size
            store(self.addresses + done, splat(first, int64, lanes) + rows * splat(pitch, int64, lanes))
            store(self.positions + done, rows if self.ordered else positions)
            if form.weights == "row":
                prefetch(weights := arrays.weights + (start + done), 2048)
                store(self.factors + done, load(weights, lanes))

    def _weights(self, turn: Word, head: Word, dtype: DType) -> Vector:
        """For a strip that starts at this head."""
        form, lanes = self.form, self.lanes
        if form.weights == "row":
            return splat(load(self.factors + turn, 1), dtype, lanes)
        first = self.arrays.weights + (self.positions[turn] * self.arrays.size.weights + head)
        width = form.head_width or lanes
        if width >= 8:  # Loads that broadcast are cheaper than a shuffle.
            weights = join([splat(load(first + n, 1), dtype, width) for n in range(lanes // width)])
            return weights.shuffle(elements_in(form.dtype, lanes))
        heads = [element // width for element in elements_in(form.dtype, lanes)]
        return convert(load(first, lanes // width), dtype).shuffle(heads)

    def fold_into(self, fold: Fold, state: Variables, turns: tuple[Word, Word], strip: "_Strip") -> None:
        dtype, lanes = self.form.dtype, self.lanes
        with each(*turns) as turn:
            later = pointer(self.addresses[turn + self.arrays.size.ahead], dtype) + strip.offset
            prefetch(later, 0, lanes * dtype.size)
            if strip.is_last and lanes > 4:
                prefetch(later + (lanes - 1))
            value = load_unordered(pointer(self.addresses[turn], dtype) + strip.offset, lanes)
            weights = self._weights(turn, strip.head, fold.dtype) if self.form.weights else None
            if self.form.adds:
                value, weights = self.arrays.term(value, weights, fold.dtype), None
            elif weights is not None:
                value, weights = self.arrays.factors(convert(value, fold.dtype), weights)
            state.values = folding_kernel.step(fold, state.values, value, self.positions[turn], weights)


class _Strip(NamedTuple):
    offset: Word
    """From the tile's first column."""
    head: Word
    before: Word
    """The lanes of the tile's earlier strips."""
    is_last: bool = False
    """Whether it is known to end its row."""


class _Tile:
    """The columns of a block: some whole heads, or part of one. Heads that a strip may span count as one."""

    def __init__(self, size: Any, head_tile: Word, column_tile: Word) -> None:
        self.width, self.first_head = size.head_width, head_tile * size.tile_heads
        self.heads, first = least(size.tile_heads, size.heads - self.first_head), column_tile * size.tile_columns
        self.columns = chosen(column_tile < size.column_tiles - 1, size.tile_columns, self.width - first)
        self.corner, self.length = self.first_head * self.width + first, (self.heads - 1) * self.width + self.columns

    def strips(self, form: Entries, lanes: int, count: int) -> Iterator[_Strip]:
        """`count` of them unrolled, or for 0, any number in a loop."""

        def head_at(offset: Word, otherwise: Word) -> Word:
            return divide(self.corner + offset, form.head_width)[0] if form.head_width else otherwise

        for number in range(count):
            offset = self.width - lanes if 0 < number == count - 1 else number * lanes
            yield _Strip(offset, head_at(offset, 0), number * lanes, number == count - 1)
        if not count:
            before = Variable(0)
            with each(0, self.heads) if form.weights == "head" and not form.head_width else nullcontext(0) as head:
                for column, _ in folding_kernel.strips(self.columns, lanes, False):
                    yield _Strip(head * self.width + column, head_at(column, self.first_head + head), before.value)
                    before.value += lanes


class _Target:
    """The tile of a scatter's target that a group's sums start from."""

    def __init__(self, arrays: Arrays, tile: _Tile, start: Word, lanes: int, buffer: Pointer) -> None:
        self.arrays, self.tile, self.lanes = arrays, tile, lanes
        self.row = read(arrays.target, arrays.size.target_layout, start, tile.length, buffer)

    def copy_to(self, result: Pointer) -> None:
        bits = UNSIGNED_BY_SIZE[result.dtype.size]
        with when(~self.arrays.in_place):
            for column, _ in folding_kernel.strips(self.tile.length, self.lanes, False):
                stream(
                    view(result + column, bits),
                    load(view(self.row + column, bits), self.lanes),
                    self.arrays.size.streaming,
                )

    def save_last(self, cells: Pointer) -> None:
        """A last strip that overlaps its neighbour must start from what was there before either."""
        last = self.tile.length - self.lanes
        if self.lanes > 1:
            with when(divide(last, self.lanes)[1] > 0):
                cell = cells + divide(self.tile.length, self.lanes)[0] * self.lanes
                store(cell, load_unordered(self.row + last, self.lanes))


def slices(fold: Fold, form: Entries, index: DType, ordered: bool, lanes: int, strips: int) -> Callable[..., None]:
    """A slice has this many strips of `lanes`, or any number for 0. Unless `ordered`, the entries are in order."""

    def emit(call: int, first: int, last: int, worker: int) -> None:
        size: Any = sizes(call, Sizes)
        arrays, space = Arrays(call, form, index, size), scratch_or_stack(call, worker, uint8)
        buffer = view(space + size.cell_bytes, form.dtype)
        rows = _Rows(fold, arrays, ordered, lanes, buffer + size.longest)

        def fold_group(begin: Word, end: Word, result: Pointer, target: _Target | None, ahead: Word = None) -> None:
            for own in folding_kernel.by_length(fold, end - begin):
                # Long groups have one strip in a loop, which keeps the code small.
                fold_strips(own, strips if own is fold else 0, begin, end, result, target, ahead)

        def fold_strips(
            fold: Fold, strips: int, begin: Word, end: Word, result: Pointer, target: _Target | None, ahead: Word
        ) -> None:
            cells, state = view(space, fold.dtype), Variables(empty := folding_kernel.start(fold, lanes))
            if target:
                target.save_last(cells)
            # A few rows at a time go through all the strips, whose states wait in cells meanwhile.
            for turns in walk.pieces(end, size.chunk, size.batch, stage):
                resumes, pauses = walk.place.value > begin, walk.staged_from.value + turns[1] < end
                for strip in tile.strips(form, lanes, strips):
                    cell = cells + strip.before * len(empty)
                    state.values = empty
                    if target:
                        prefetch(target.row + (strip.offset + ahead), 0, lanes * form.dtype.size)
                        state.values = [convert(load_unordered(target.row + strip.offset, lanes), fold.dtype)]
                    with when(resumes | (word(strip.offset) < strip.before) if target else resumes, likely=False):
                        state.values = folding_kernel.load_state(fold, cell, lanes)
                    rows.fold_into(fold, state, turns, strip)
                    for pausing in both_ways(pauses):
                        if pausing:
                            folding_kernel.store_state(fold, cell, state.values)
                            continue
                        results = folding_kernel.finish(
                            fold, state.values, splat(end - begin, fold.tally, lanes), size, form.result
                        )
                        for number, field in enumerate(results):
                            place = result + (number * size.inner + strip.offset)
                            store_unordered(place, field, form.dtype, size.streaming)

        def slot_of(group: Word) -> Word:
            slot = Variable(group)
            with when(size.named > 0):
                slot.value = view(arrays.ids, int64)[group]
            return slot.value

        with each(first, last) as block:
            rest, number = divide(block, size.tiles)
            rest, column_tile = divide(rest, size.column_tiles)
            outer, head_tile = divide(rest, size.head_tiles)
            tile, walk = _Tile(size, head_tile, column_tile), Walk(arrays, number)
            stage = partial(rows.stage, origin=outer * size.outer_pitch + tile.corner, length=tile.length)
            for group, begin, end in walk.groups():
                slot = slot_of(group) if form.adds else group
                start = outer * size.result_outer_pitch + slot * size.result_pitch + tile.corner
                if not form.adds:
                    fold_group(begin, end, arrays.result + start, None)
                    continue
                target = _Target(arrays, tile, start, lanes, buffer)
                for named in both_ways(begin < end):
                    if named:
                        later = slot_of(least(group + size.ahead, walk.high - 1))
                        fold_group(begin, end, arrays.result + start, target, (later - slot) * size.result_pitch)
                    else:
                        target.copy_to(arrays.result + start)
        finish_streams(size.streaming)

    return emit
