"""The totals of a tile of windows, in two passes through the scratch, as `plans/planes.py` describes them."""

from functools import partial
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.flow import Variables, Word, chosen, each, same, when
from opwright.backends.cpu.jit.frame import read_rows
from opwright.backends.cpu.jit.simd import divide, least, load, most, pointer, prefetch, splat, store, view
from opwright.backends.cpu.jit.values import Pointer, Vector, repeat_while, word
from opwright.backends.cpu.pooling.lines_kernel import Lines, chosen_place, copy, fill, merge_into, stuff, table_at
from opwright.backends.cpu.pooling.planes import ROWS_AT_ONCE
from opwright.backends.cpu.pooling.terms_kernel import folded, load_keys, load_placed_ranks, padding_at
from opwright.core.dtypes import int64


def ceil_divide(value: Word, divisor: Word) -> Word:
    """0 for a negative value."""
    return divide(most(value, 0) + divisor - 1, divisor)[0]


def clipped(first: Word, taps: Word, dilation: Word, length: Word) -> list[Word]:
    """The first of these taps that lies on the axis, and how many do."""
    inside = Variables((first, taps))
    with when((first < 0) | (first + (taps - 1) * dilation >= length)):
        skipped, end = ceil_divide(-first, dilation), least(taps, ceil_divide(length - first, dilation))
        inside.values = [first + skipped * dilation, most(end - skipped, 0)]
    return inside.values


class Tile(NamedTuple):
    """The first of each and how many. Rows are `period` apart."""

    plane: Word
    planes: Word
    row: Word
    rows: Word
    window: Word
    windows: Word
    column: Word
    columns: Word

    @classmethod
    def numbered(
        cls, size: Any, plane: Word, number: Word, rows: tuple[Word, Word], windows: tuple[Word, Word]
    ) -> "Tile":
        """One of the tiles that cover these ranges of windows."""
        rest, column = divide(number, size.column_tiles)
        band, window = divide(rest, ceil_divide(windows[1] - windows[0], size.tile_windows))
        band, phase = divide(band, size.period)
        row, window = rows[0] + band * size.tile_rows * size.period + phase, windows[0] + window * size.tile_windows
        return cls(
            *(plane, least(size.tile_planes, size.outer - plane)),
            *(row, least(size.tile_rows, ceil_divide(rows[1] - row, size.period))),
            *(window, least(size.tile_windows, windows[1] - window)),
            *(column * size.tile_columns, least(size.tile_columns, size.inner - column * size.tile_columns)),
        )

    def spans(self, size: Any, positions: Word) -> tuple[Word, Word]:
        """How many runs of adjacent elements these positions of a line make, and how long each is."""
        whole = self.columns >= size.inner
        return chosen(whole, 1, positions), chosen(whole, positions * size.inner, self.columns)

    def first_result(self, size: Any) -> Word:
        return ((self.plane * size.rows + self.row) * size.windows + self.window) * size.inner + self.column


class Pooler:
    def __init__(self, task: str, method: tuple[str, int], x: Pointer, size: Any, space: Pointer) -> None:
        self.task, self.method, self.x, self.size, self.space = task, method, x, size, space
        self.spare = view(space + size.spare, x.dtype)
        self.padded = Variables((word(-1), word(0)))
        """Where the data lay in the lines when their pads were last written."""
        fill(space, 32)

    def totals(self, tile: Tile) -> Pointer:
        size, lines = self.size, tile.planes * tile.rows
        staged, totals, more = (self.space + place for place in (size.staged, size.totals, size.more))
        origin, reach = tile.window * size.stride - size.left, (tile.windows - 1) * size.stride
        # Long windows go some taps at a time, and those that only ever meet padding are left out.
        first_tap = least(ceil_divide(-origin - reach, size.dilation), size.size - 1)
        end_tap = most(first_tap + 1, least(size.size, ceil_divide(size.width - origin, size.dilation)))
        alone = (size.size < 2) & (size.stride < 2)

        def pool_taps(tap: Word) -> tuple[Word]:
            start, count = origin + tap * size.dilation, least(size.tile_taps, end_tap - tap)
            self._stage(tile, staged, start, start + reach + (count - 1) * size.dilation + 1)
            with when(~alone):
                target = chosen_place(tap > first_tap, more, totals)
                Lines(size, self.space, lines, tile.windows).pool(target, staged, count, *self.method)
                with when(tap > first_tap):
                    merge_into(totals, more, lines * size.totals_pitch)
            if self.task != "spread":
                return (tap + count,)
            # So are those that only meet the zeros between two values.
            value = ceil_divide(start + count * size.dilation, size.spacing) * size.spacing
            return (most(tap + count, ceil_divide(value - origin - reach, size.dilation)),)

        repeat_while(lambda tap: tap < end_tap, pool_taps, first_tap)
        return chosen_place(alone, staged, totals)

    def _stage(self, tile: Tile, staged: Pointer, start: Word, stop: Word) -> None:
        """The vertical pass, into lines that hold the positions from `start` to `stop`, pads included."""
        size, spreads = self.size, self.task == "spread"
        spacing = size.spacing if spreads else 1
        first, end = ceil_divide(start, spacing), ceil_divide(least(stop, size.width), spacing)
        count = most(end - first, 0)
        before = chosen(count > 0, (first * spacing - start) * size.tile_columns, 0)
        earlier = self.padded.values
        with when(~(same(earlier[0], before) & same(earlier[1], count))):
            self.padded.values = [before, count]
            after = 0 if spreads else before + count * size.tile_columns
            with each(0, size.tile_lines) as line:
                fill(staged + line * size.pitch, before)
                fill(staged + (line * size.pitch + after), size.pitch - after)
        lines = self.space + size.more if spreads else staged + before
        with each(0, tile.planes) as plane:
            self._merge_plane(tile, lines + plane * tile.rows * size.pitch, plane, first, count)
        if spreads:
            weights = table_at((size.table, size.head, size.cut), first, size.tile_columns, staged.dtype)
            stuff(staged + before, lines, weights, size, tile.planes * tile.rows, count)

    def _taps_of(self, row: Word) -> tuple[Word, Word]:
        """The first row of the source that this one merges, and how many."""
        if self.task != "spread":
            return row * self.size.row_stride - self.size.top, self.size.row_size
        strides, phase = divide(row, self.size.row_stride)
        holders = pointer(self.size.phases, int64) + 2 * phase
        return strides + holders[0], holders[1]

    def _merge_plane(self, tile: Tile, lines: Pointer, plane: Word, position: Word, count: Word) -> None:
        size, nothing, length = self.size, self.space, count * self.size.tile_columns
        origin, (spans, run) = plane * size.plane_length + position * size.inner + tile.column, tile.spans(size, count)

        def merge(target: Pointer, base: Pointer, has_base: Word, first: Word, taps: Word) -> None:
            rows, mask = clipped(first, taps, size.row_dilation, size.height), chosen(has_base, -1, 0)
            with each(0, spans) as span:
                offset, start = span * size.tile_columns, origin + span * size.inner
                self._merge_rows(
                    tile, target + offset, chosen_place(has_base, base + offset, nothing), mask, rows, start, run
                )
            store(target + length, padding_at(target, 16))

        with when(size.scans < 1), each(0, tile.rows) as line:
            merge(lines + line * size.pitch, nothing, word(0) > 0, *self._taps_of(tile.row + line))
        with when(size.scans > 0):
            # From the last line up, each gets the rest of the first window from its own start.
            (first, taps), hop, running = self._taps_of(tile.row), size.hop, self.space + size.running
            with each(0, tile.rows) as step:
                line = tile.rows - 1 - step
                target, own = lines + line * size.pitch, chosen(step > 0, hop, taps - line * hop)
                merge(target, target + size.pitch, step > 0, first + line * hop * size.row_dilation, own)
            # Then each gains what lies between that window's end and its own.
            with each(1, tile.rows) as line:
                merge(running, running, line > 1, first + (taps + (line - 1) * hop) * size.row_dilation, hop)
                merge_into(lines + line * size.pitch, running, length)

    def _merge_rows(
        self, tile: Tile, target: Pointer, base: Pointer, mask: Word, rows: Any, origin: Word, length: Word
    ) -> None:
        """Merge rows onto `base`, whose offsets are masked with `mask`. Up to 15 more elements are written."""
        size, (first, taps), step = self.size, rows, self.size.row_dilation * self.size.row_length
        with each(0, most(taps, 1), ROWS_AT_ONCE) as merged_rows:
            row, count = first + merged_rows * size.row_dilation, least(taps - merged_rows, ROWS_AT_ONCE)
            position = origin + row * size.row_length
            source, pitch = self._read(tile.plane * size.plane_length + position, count, step, length)
            prior, offsets = chosen_place(merged_rows > 0, target, base), chosen(merged_rows > 0, -1, mask)

            def term(done: Word, lanes: int, tap: Word) -> Vector:
                place = source + (done + tap * pitch)
                prefetch(place, size.ahead, lanes * place.dtype.size)
                return self._term(place, lanes, row + tap * size.row_dilation, position + done + tap * step)

            wide = length + 15 & -32
            for start, stop, lanes in ((0, wide, 32), (wide, length, 16)):
                with each(start, stop, lanes) as done:
                    store(
                        target + done,
                        folded(load(prior + (done & offsets), lanes), 0, count, partial(term, done, lanes)),
                    )

    def _read(self, start: Word, count: Word, step: Word, length: Word) -> tuple[Pointer, Word]:
        size, spare = self.size, self.spare
        source, pitch = read_rows(self.x, size.layout, start, count, step, length, spare)
        overruns = (start + (count - 1) * step + length + 16 > size.elements) & (size.layout < 1)
        with when(overruns, likely=False), each(0, count) as tap:
            copy(spare + tap * length, source + tap * step, length)
        return chosen_place(overruns, spare, source), chosen(overruns, length, pitch)

    def _term(self, place: Pointer, lanes: int, row: Word, position: Word) -> Vector:
        size = self.size
        if self.task == "max":
            return load_keys(place, lanes, size.code)
        if self.task == "argmax":
            return load_placed_ranks(place, lanes, size.code, position, self.space.dtype)
        value = convert(load(place, lanes), self.space.dtype)
        if self.task == "mean":
            return value
        weight = table_at((size.row_table, size.row_head, size.row_cut), row, 1, value.dtype)
        return value * splat(load(weight, 1), value.dtype, lanes)
