"""The totals of a tile in two passes, as `separable.py` describes them, and the kernel for means and maxima."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from opwright.backends.cpu.jit.control import chosen, rarely
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read_rows, scratch, sizes, tensor
from opwright.backends.cpu.jit.paths import Variable
from opwright.backends.cpu.jit.simd import divide, finish_streams, least, load, most, prefetch, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select
from opwright.backends.cpu.pooling.lines_kernel import Rows, carry_type, fill, pool_lines
from opwright.backends.cpu.pooling.planes import ROWS_AT_ONCE, Axis
from opwright.backends.cpu.pooling.separable import SLACK, Method, PoolSizes, Sizes
from opwright.backends.cpu.pooling.terms_kernel import (
    ceil_divide,
    clipped,
    copy,
    divisor_of,
    load_keys,
    merged,
    padding,
    reordered,
)
from opwright.core.dtypes import DType


class Tile(NamedTuple):
    """The first of each, and how many. Its rows of windows are `period` apart."""

    plane: Word
    planes: Word
    row: Word
    rows: Word
    window: Word
    windows: Word
    column: Word
    columns: Word

    @property
    def lines(self) -> Word:
        return self.planes * self.rows

    def spans(self, size: Sizes, positions: Word) -> tuple[Word, Word]:
        """How many runs of adjacent elements these positions of a line make, and how long each is."""
        is_whole = size.tile.column_tiles < 2
        return chosen(is_whole, 1, positions), chosen(is_whole, positions * size.source.inner, self.columns)

    def first_result(self, size: Sizes) -> Word:
        row = self.plane * size.down.windows + self.row
        return (row * size.across.windows + self.window) * size.source.inner + self.column


def tile_at(size: Sizes, plane: Word, number: Word, rows: tuple[Word, Word], windows: tuple[Word, Word]) -> Tile:
    """One of the tiles that cover these ranges of windows."""
    full, period = size.tile, size.vertical.period
    rest, column = divide(number, full.column_tiles)
    band, window = divide(rest, ceil_divide(windows[1] - windows[0], full.windows))
    band, phase = divide(band, period)
    row, window = rows[0] + band * full.rows * period + phase, windows[0] + window * full.windows
    return Tile(
        plane=plane,
        planes=least(full.planes, size.source.planes - plane),
        row=row,
        rows=least(full.rows, ceil_divide(rows[1] - row, period)),
        window=window,
        windows=least(full.windows, windows[1] - window),
        column=column * full.columns,
        columns=least(full.columns, size.source.inner - column * full.columns),
    )


def tile_of_block(size: Sizes, block: Word) -> Tile:
    group, number = divide(block, size.tile.tiles)
    return tile_at(size, group * size.tile.planes, number, (0, size.down.windows), (0, size.across.windows))


class Divisors:
    """Those of some windows of a line, each repeated over the columns."""

    def __init__(self, size: Sizes, counted: Axis, space: Pointer) -> None:
        self.counted, self.columns, self.first = counted, size.tile.columns, space + size.buffers.divisors
        self.held, self.mask = Variable((-1, 0)), Variable(0)
        """The first window and how many there are; and for offsets, 0 if one vector serves them all."""

    def at(self, offset: Word, lanes: int) -> Vector:
        return load(self.first + (offset & self.mask.value), lanes)

    @staged
    def cover(self, window: Word, windows: Word) -> None:
        axis, dtype, (held, count) = self.counted, self.first.dtype, self.held.value
        if window == held and windows == count:
            return
        start, span = window * axis.stride - axis.left, (axis.size - 1) * axis.dilation + 1
        are_whole = (start >= 0) & (start + (windows - 1) * axis.stride + span <= axis.width)
        self.held.value, self.mask.value = (window, windows), chosen(are_whole, 0, -1)
        if are_whole:
            store(self.first, splat(axis.size, dtype, 32))
            return
        end_of_whole = least(windows, ceil_divide(axis.width - span + 1 - start, axis.stride))
        done = 0
        while done < windows:
            end = most(end_of_whole, done + 1) if start + done * axis.stride >= 0 else done + 1
            divisor = divisor_of(axis, window + done, dtype, 16)
            fill(self.first + done * self.columns, (end - done) * self.columns, divisor)
            done = end
        store(self.first + windows * self.columns, splat(1, dtype, 16))


class Passes:
    """The two passes for means and maxima. The other loops override what a term is, or which rows a line merges."""

    takes_floats_as_they_are = True

    def __init__(self, method: Method, x: Pointer, size: Sizes, space: Pointer) -> None:
        self.method, self.x, self.size, self.space = method, x, size, space
        self.lines = Rows(space + size.buffers.lines, size.lines.pitch)
        self.spare = view(space + size.buffers.spare, x.dtype)
        self.padded = Variable((-1, 0))
        """Where the data lay in the lines when their pads were last written."""
        fill(space, 32)

    def term(self, place: Pointer, lanes: int, *, tap: Word, offset: Word, position: Word) -> Vector:
        """`tap` counts from the row given to `begin_rows`, `offset` is in the line, `position` in the tile's planes."""
        if self.space.dtype.kind == "float":
            return convert(load(place, lanes), self.space.dtype)
        return load_keys(place, lanes, self.size.source.code)

    def begin_rows(self, row: Word, count: Word) -> None:
        """Called before the terms of up to `ROWS_AT_ONCE` rows."""

    def rows_of(self, line: Word) -> tuple[Word, Word]:
        """The first row that this line of a plane merges, which may lie in the padding, and how many."""
        return line * self.size.down.stride - self.size.down.left, self.size.down.size

    def next_tap(self, tap: Word, origin: Word, reach: Word) -> Word:
        """The first from `tap` on that may meet a value."""
        return tap

    @staged
    def totals(self, tile: Tile) -> Rows:
        size, axis = self.size, self.size.across
        totals = Rows(self.space + size.buffers.totals, size.lines.totals_pitch)
        origin, reach = tile.window * axis.stride - axis.left, (tile.windows - 1) * axis.stride
        # Taps that only ever meet padding are left out.
        tap = first_tap = least(ceil_divide(-origin - reach, axis.dilation), axis.size - 1)
        end_tap = most(first_tap + 1, least(axis.size, ceil_divide(axis.width - origin, axis.dilation)))
        while tap < end_tap:
            start, taps = origin + tap * axis.dilation, least(size.tile.taps, end_tap - tap)
            is_first = tap == first_tap
            lines = self.lines_of(tile, start, start + reach + (taps - 1) * axis.dilation + 1, is_first)
            if axis.size == 1 and axis.stride == 1:
                return lines
            pool_lines(self.method, size, self.space, lines, tile.lines, tile.windows, taps)
            tap = self.next_tap(tap + taps, origin, reach)
            if not is_first or tap < end_tap:
                self._carry(totals.first, tile.lines * totals.pitch, is_first, tap >= end_tap)
        return totals

    @staged
    def _carry(self, totals: Pointer, length: Word, is_first: Word, is_last: Word) -> None:
        """Merge the totals of a run of taps with those of the runs before."""
        carried = view(self.space + self.size.buffers.carried, carry_type(totals.dtype))
        for done in range(0, length, 8):
            total = convert(load(totals + done, 8), carried.dtype)
            if not is_first:
                total = merged(total, load(carried + done, 8))
            if is_last:
                store(totals + done, total)
            else:
                store(carried + done, total)

    @staged
    def lines_of(self, tile: Tile, start: Word, stop: Word, is_first: Word) -> Rows:
        """Lines that hold the positions from `start` to `stop`, pads included."""
        size, source = self.size, self.size.source
        is_inside = (start >= 0) & (stop <= size.across.width)
        has_terms = self.takes_floats_as_they_are and self.x.dtype == self.space.dtype and self.x.dtype.kind == "float"
        if has_terms and size.vertical.is_copy and is_inside:
            # The source's own rows will do, if what a method reads past them is there.
            corner = tile.plane * source.plane_length + tile.row * source.row_length + start * source.inner
            end = corner + (tile.lines - 1) * source.row_length + (stop - start + size.tile.taps) * source.inner
            is_one_pitch = (tile.lines == 1) | (size.lines.joined == 0)
            if is_one_pitch and not source.layout and size.across.dilation == 1 and end + SLACK <= source.elements:
                return Rows(self.x + corner, source.row_length)
        first = most(start, 0)
        count = most(least(stop, size.across.width) - first, 0)
        self.merge_down(tile, self.padded_lines(first - start, count), first, count)
        return self.lines

    @staged
    def padded_lines(self, position: Word, count: Word) -> Pointer:
        """Where to put `count` positions, in lines that otherwise hold padding."""
        size, (earlier_start, earlier_count) = self.size, self.padded.value
        start = chosen(count > 0, position * size.tile.columns, 0)
        if start != earlier_start or count != earlier_count:
            self.padded.value = start, count
            end = start + count * size.tile.columns
            for line in range(size.tile.planes * size.tile.rows):
                fill(self.lines.at(line), start)
                fill(self.lines.at(line) + end, self.lines.pitch - end)
        return self.lines.first + start

    @staged
    def merge_down(self, tile: Tile, target: Pointer, position: Word, count: Word) -> None:
        """The vertical pass, over `count` positions of each line. A vector of padding follows them."""
        size, source, pitch = self.size, self.size.source, self.lines.pitch
        corner, length = position * source.inner + tile.column, count * size.tile.columns
        if size.vertical.is_copy:
            self._copy_rows(tile, Rows(target, pitch), corner, length)
            return
        spans, span_length = tile.spans(size, count)
        for plane in range(tile.planes):
            lines = Rows(target + plane * tile.rows * pitch, pitch)
            for merge in self._merges(tile, lines, length):
                row, rows = clipped(merge.row, merge.rows, size.down.dilation, size.down.width)
                for span in range(spans):
                    start = plane * source.plane_length + corner + span * source.inner
                    part = merge._replace(row=row, rows=rows)
                    self._merge_rows(tile, part, span * size.tile.columns, start, span_length)
                store(merge.target + length, padding(target.dtype, 16))

    @staged
    def _copy_rows(self, tile: Tile, lines: Rows, corner: Word, length: Word) -> None:
        source, row = self.size.source, tile.row
        corner += tile.row * source.row_length
        rows = self._read(tile.plane * source.plane_length + corner, tile.lines, source.row_length, length)
        for line in range(tile.lines):
            self.begin_rows(row, 1)
            row = chosen(row + 1 < self.size.down.width, row + 1, 0)
            for done in range(0, length, 16):
                place, position = rows.at(line) + done, line * source.row_length + corner + done
                prefetch(place, self.size.vertical.ahead, 16 * place.dtype.size)
                store(lines.at(line) + done, self.term(place, 16, tap=0, offset=done, position=position))
            store(lines.at(line) + length, padding(self.space.dtype, 16))

    @staged
    def _merges(self, tile: Tile, lines: Rows, length: Word) -> Iterator["_Merge"]:
        """What gives a plane's lines. Each `yield` is a copy of the loop's body, so the scan's two sweeps share one."""
        size, vertical = self.size, self.size.vertical
        if not vertical.scans:
            for line in range(tile.rows):
                yield _Merge(lines.at(line), self.space, 0, *self.rows_of(tile.row + line))
            return
        (first, taps), running = self.rows_of(tile.row), self.space + size.buffers.running
        for step in range(2 * tile.rows - 1):
            line = step - (tile.rows - 1)
            if line <= 0:
                # From the last line up, each gets the rest of the first window from its own start.
                tap, target, base = -line * vertical.hop, lines.at(-line), lines.at(1 - line)
                has_base, rows = step > 0, chosen(step > 0, vertical.hop, taps - tap)
            else:
                # Then each gains what lies between that window's end and its own.
                tap, target, base = taps + (line - 1) * vertical.hop, running, running
                has_base, rows = line > 1, vertical.hop
            row = first + tap * size.down.dilation
            yield _Merge(target, base if has_base else self.space, chosen(has_base, -1, 0), row, rows)
            for done in range(0, chosen(line > 0, length, 0), 16):
                store(lines.at(line) + done, merged(load(lines.at(line) + done, 16), load(running + done, 16)))

    @staged
    def _merge_rows(self, tile: Tile, merge: "_Merge", offset: Word, corner: Word, length: Word) -> None:
        """From `offset` in the line. Up to 15 more elements are written."""
        source, dilation, base, mask = self.size.source, self.size.down.dilation, merge.base, merge.mask
        step, wide = dilation * source.row_length, length + 15 & -32
        for merged_rows in range(0, most(merge.rows, 1), ROWS_AT_ONCE):
            row, count = merge.row + merged_rows * dilation, least(merge.rows - merged_rows, ROWS_AT_ONCE)
            position = corner + row * source.row_length
            rows = self._read(tile.plane * source.plane_length + position, count, step, length)
            self.begin_rows(row, count)
            for start, stop, lanes in ((0, wide, 32), (wide, length, 16)):
                for done in range(start, stop, lanes):
                    total = load(base + (offset + done & mask), lanes)
                    for tap in range(count):
                        place = rows.at(tap) + done
                        prefetch(place, self.size.vertical.ahead, lanes * place.dtype.size)
                        term = self.term(
                            place, lanes, tap=tap, offset=offset + done, position=position + done + tap * step
                        )
                        total = merged(total, term)
                    store(merge.target + (offset + done), total)
            base, mask = merge.target, -1

    @staged
    def _read(self, start: Word, count: Word, step: Word, length: Word) -> Rows:
        """Rows past whose ends a vector can be read."""
        source = self.size.source
        rows = Rows(*read_rows(self.x, source.layout, start, count, step, length, self.spare))
        if rarely((start + (count - 1) * step + length + 16 > source.elements) & (source.layout == 0)):
            for row in range(count):
                copy(self.spare + row * length, rows.at(row), length)
            return Rows(self.spare, length)
        return rows


class _Skipping(Passes):
    """Leaves NaNs out. A mean takes each tile twice: to count its numbers, and to add them."""

    takes_floats_as_they_are = False

    def __init__(self, method: Method, x: Pointer, size: Sizes, space: Pointer) -> None:
        super().__init__(method, x, size, space)
        self.counting, self.counts = Variable(0), space + size.buffers.end

    def term(self, place: Pointer, lanes: int, *, tap: Word, offset: Word, position: Word) -> Vector:
        term = super().term(place, lanes, tap=tap, offset=offset, position=position)
        if term.dtype.kind == "float":
            is_counting = splat(self.counting.value, term.dtype, lanes) > 0
            return select(term == term, select(is_counting, term.like(1), term), term.like(0))
        # The keys move up by one to put NaN lowest. On the way back, that wraps around to a NaN.
        return select(term > splat(self.size.source.code, term.dtype, lanes), padding(term.dtype, lanes), term + 1)

    @staged
    def totals(self, tile: Tile) -> Rows:
        """The counts are left in their own buffer, at the same pitch."""
        if self.space.dtype.kind != "float":
            return Passes.totals(self, tile)
        totals = self.lines
        for counting in range(1, -1, -1):
            self.counting.value = counting
            totals = Passes.totals(self, tile)
            if counting:
                copy(self.counts, totals.first, tile.lines * totals.pitch + 16)
        return totals


class _Merge(NamedTuple):
    """`target` becomes `base` merged with some rows. A `mask` of 0 for its offsets makes one vector serve as `base`."""

    target: Pointer
    base: Pointer
    mask: Word
    row: Word
    rows: Word


def pool(dtype: DType, totals_type: DType, method: Method, skip_nan: bool) -> Callable[..., int]:
    """Totals that are floats give means, and keys give maxima."""
    means = totals_type.kind == "float"

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> int:
        own, space, y = sizes(call, PoolSizes), scratch(call, worker, totals_type), tensor(call, 1, dtype)
        size, period = own.passes, own.passes.vertical.period
        passes = (_Skipping if skip_nan else Passes)(method, tensor(call, 0, dtype), size, space)
        divisors = Divisors(size, own.counted.across, space)

        def finish(target: Pointer, rows: Rows, line: Word, offset: Word, length: Word, row_divisor: Vector) -> None:
            for start in range(0, length, 16):
                done = least(start, most(length - 16, 0))
                total = load(rows.at(line) + (offset + done), 16)
                if means and isinstance(passes, _Skipping):
                    store(target + done, total / load(passes.counts + (line * rows.pitch + offset + done), 16))
                elif means:
                    store(target + done, total / (divisors.at(offset + done, 16) * row_divisor))
                else:
                    store(view(target + done, totals_type), reordered(total - int(skip_nan), dtype, size.source.code))

        for block in range(first, last):
            tile = tile_of_block(size, block)
            totals, (spans, length) = passes.totals(tile), tile.spans(size, tile.windows)
            if means and not skip_nan:
                divisors.cover(tile.window, tile.windows)
            results = Rows(y + tile.first_result(size), period * size.across.windows * size.source.inner)
            # Short and streamed spans are collected first. All of a tile's go together if they are adjacent.
            collects, are_adjacent, row = (length < 16) | (own.streaming > 0), length >= results.pitch, tile.row
            collected = Rows(passes.spare, chosen(are_adjacent, length, 0))
            for line in range(tile.lines):
                row_divisor = divisor_of(own.counted.down, row, totals_type, 16)
                row = chosen(row + period < size.down.windows, row + period, 0)
                for span in range(spans):
                    place = results.at(line) + span * size.source.inner
                    target = collected.at(line) if collects else place
                    finish(target, totals, line, span * size.tile.columns, length, row_divisor)
                    if collects and not are_adjacent:
                        copy(place, target, length, own.streaming)
            if collects and are_adjacent:
                copy(results.first, collected.first, tile.lines * length, own.streaming)
        finish_streams(own.streaming)
        return 0

    return kernel
