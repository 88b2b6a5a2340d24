"""The kernel for the gradient of a mean, as `separable.Repeats` describes it. A *share* is a value over its divisor."""

from collections.abc import Callable

from opwright.backends.cpu.jit.control import both_ways, chosen, rarely
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import counting, divide, finish_streams, least, load, most, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select, stack_array
from opwright.backends.cpu.pooling.lines_kernel import Rows, fill, load_first
from opwright.backends.cpu.pooling.planes import ROWS_AT_ONCE, signed_like
from opwright.backends.cpu.pooling.separable import Method, Repeats, SpreadSizes
from opwright.backends.cpu.pooling.separable_kernel import Divisors, Passes, Tile, tile_of_block
from opwright.backends.cpu.pooling.terms_kernel import ceil_divide, clipped, copy, divisor_of
from opwright.core.dtypes import DType


class _Shares(Passes):
    def __init__(self, method: Method, x: Pointer, own: SpreadSizes, space: Pointer) -> None:
        super().__init__(method, x, own.passes, space)
        self.own, self.divisors = own, Divisors(own.passes, own.counted.across, space)
        self.row_divisors = stack_array(space.dtype, ROWS_AT_ONCE)
        self.lead = least(own.across.extra, least(own.across.whole, 1))
        self.leads = space + own.passes.buffers.end
        """A copy of the first lines, if later runs of taps take their place."""

    def term(self, place: Pointer, lanes: int, *, tap: Word, offset: Word, position: Word) -> Vector:
        row_divisor = splat(load(self.row_divisors + tap, 1), self.space.dtype, lanes)
        return convert(load(place, lanes), self.space.dtype) / (self.divisors.at(offset, lanes) * row_divisor)

    @staged
    def begin_rows(self, row: Word, count: Word) -> None:
        for tap in range(count):
            window = row + tap * self.size.down.dilation
            store(self.row_divisors + tap, divisor_of(self.own.counted.down, window, self.space.dtype, 1))

    @staged
    def rows_of(self, line: Word) -> tuple[Word, Word]:
        repeats, axis = self.own.down, self.size.down
        if rarely(repeats.spacing > 1):
            return self._spaced_rows_of(line)
        if not repeats.extra:
            return line - axis.left, axis.size
        # Even lines have the lead.
        last, rows = (line >> 1) - axis.left + most(repeats.whole - 1, 0), repeats.whole + 1 - (line & 1)
        return last + 1 - rows, rows

    @staged
    def _spaced_rows_of(self, line: Word) -> tuple[Word, Word]:
        spacing, dilation = self.own.down.spacing, self.own.counted.down.dilation
        height = (self.size.down.width - 1) * spacing + 1
        position, taps = clipped(line - self.size.down.left, self.own.down.whole, dilation, height)
        while taps > 0 and divide(position, spacing)[1] > 0:
            missed = ceil_divide(spacing - divide(position, spacing)[1], dilation)
            position, taps = position + missed * dilation, taps - missed
        return divide(position, spacing)[0], ceil_divide(taps, self.own.row_hop)

    def next_tap(self, tap: Word, origin: Word, reach: Word) -> Word:
        spacing, dilation = self.own.across.spacing, self.size.across.dilation
        value = ceil_divide(origin + tap * dilation, spacing) * spacing
        return most(tap, ceil_divide(value - origin - reach, dilation))

    @staged
    def lines_of(self, tile: Tile, start: Word, stop: Word, is_first: Word) -> Rows:
        """The lines begin with the lead, which lies before the place returned."""
        size, spacing, lines, columns = self.size, self.own.across.spacing, self.lines, self.size.tile.columns
        first = ceil_divide(start - self.lead, spacing)
        count = most(ceil_divide(least(stop, size.across.width), spacing) - first, 0)
        self.divisors.cover(first, count)
        position = first * spacing - (start - self.lead)
        target = self.space + size.buffers.totals if spacing > 1 else self.padded_lines(position, count)
        self.merge_down(tile, target, first, count)
        if spacing > 1:
            fill(lines.first, tile.lines * lines.pitch)
            for line in range(tile.lines):
                for value in range(count):
                    shares = target + (line * lines.pitch + value * columns)
                    place = lines.at(line) + (position + value * spacing) * columns
                    for done in range(0, columns, 8):
                        store(place + done, load_first(shares + done, columns - done, splat(0, target.dtype, 8)))
        if self.lead and is_first and size.tile.taps < size.across.size:
            copy(self.leads, lines.first, tile.lines * lines.pitch)
        return Rows(lines.first + self.lead * columns, lines.pitch)

    @staged
    def values(self, tile: Tile) -> tuple[Pointer, Pointer]:
        """As the result has them: those for the first `extra` positions of each stride, and those for the rest."""
        size, repeats, dtype = self.size, self.own.across, self.x.dtype
        totals, length = self.totals(tile).first, tile.lines * self.lines.pitch
        early, late = self.spare, view(self.space + size.buffers.totals, dtype)
        if repeats.extra:
            leads = self.leads if size.tile.taps < size.across.size else self.lines.first
            for done in range(0, length, 16):
                total = load(totals + done, 16)
                store(early + done, total + load(leads + done, 16) if repeats.whole else total)
        if not repeats.whole:
            fill(late, length, splat(0, totals.dtype, 16))
        elif dtype == totals.dtype:
            late = totals
        else:
            for done in range(0, length, 16):
                store(late + done, load(totals + done, 16))
        return early if repeats.extra else late, late


def _rows_of_line(repeats: Repeats, line: Word) -> tuple[Word, Word]:
    """The range of the result's rows that are copies of it."""
    has_two = repeats.extra > 0
    is_early, is_late = has_two & (line & 1 == 0), has_two & (line & 1 == 1)
    top = chosen(has_two, line >> 1, line) * repeats.stride - repeats.skipped
    start, end = top + chosen(is_late, repeats.extra, 0), top + chosen(is_early, repeats.extra, repeats.stride)
    return most(start, 0), least(end, repeats.width)


@staged
def _repeat_by_shuffles(target: Pointer, early: Pointer, late: Pointer, count: Word, extra: Word, stride: int) -> None:
    """`count` positions of one column, from the start of a stride."""
    lanes = 16 if stride <= 4 else 8
    picks = [lane // stride for lane in range(lanes * stride)]
    phases = counting(8, late.dtype).shuffle([lane % stride for lane in range(lanes * stride)])
    for has_extra in both_ways(extra > 0):
        for done in range(ceil_divide(count, lanes * stride)):
            values = load(late + done * lanes, lanes).shuffle(picks)
            if has_extra:
                is_early = phases < splat(extra, late.dtype, phases.lanes)
                values = select(is_early, load(early + done * lanes, lanes).shuffle(picks), values)
            store(target + done * (lanes * stride), values)


@staged
def _repeat(
    target: Pointer, early: Pointer, late: Pointer, phase: Word, count: Word, repeats: Repeats, columns: Word
) -> None:
    """`count` positions, from this phase of a stride. What a vector writes past a position, the next one covers."""

    def put(values: Pointer, start: Word, end: Word) -> None:
        if columns == 1:
            fill(target + start, end - start, splat(load(values, 1), values.dtype, 16))
        else:
            for position in range(start, end):
                for done in range(0, columns, 16):
                    store(target + (position * columns + done), load(values + done, 16))

    for start in range(-phase, count, repeats.stride):
        if repeats.extra:
            put(early, most(start, 0), least(start + repeats.extra, count))
        put(late, most(start + repeats.extra, 0), least(start + repeats.stride, count))
        early, late = early + columns, late + columns


def spread(dtype: DType, totals: DType, method: Method, shuffled_stride: int) -> Callable[..., int]:
    bits = signed_like(dtype)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> int:
        own, space = sizes(call, SpreadSizes), scratch(call, worker, totals)
        size, across, inner, columns = own.passes, own.across, own.passes.source.inner, own.passes.tile.columns
        shares, buffer = _Shares(method, tensor(call, 0, dtype), own, space), view(space + own.piece_buffer, bits)

        def repeated(early: Pointer, late: Pointer, position: Word, count: Word) -> Pointer:
            """Where to find `count` positions of a line."""
            if across.stride == 1:
                return late + position * columns
            window, phase = (0, position) if position < across.stride else divide(position, across.stride)
            if shuffled_stride:
                _repeat_by_shuffles(buffer, early + window, late + window, phase + count, across.extra, shuffled_stride)
                return buffer + phase
            _repeat(buffer, early + window * columns, late + window * columns, phase, count, across, columns)
            return buffer

        for block in range(first, last):
            tile = tile_of_block(size, block)
            early, late = [Rows(view(each, bits), size.lines.pitch) for each in shares.values(tile)]
            origin = tile.window * across.stride - across.skipped
            end = least(origin + tile.windows * across.stride, across.width)
            for plane in range(tile.planes):
                y = tensor(call, 1, bits) + ((tile.plane + plane) * own.down.width * across.width * inner + tile.column)
                for nth in range(tile.rows):
                    line, rows = plane * tile.rows + nth, _rows_of_line(own.down, tile.row + nth * size.vertical.period)
                    for start in range(most(origin, 0), end, own.piece):
                        count = least(own.piece, end - start)
                        values = repeated(early.at(line), late.at(line), start - origin, count)
                        spans, length = tile.spans(size, count)
                        for row in range(rows[0], rows[1]):
                            for span in range(spans):
                                target = y + (row * across.width + start + span) * inner
                                copy(target, values + span * columns, length, own.streaming)
        finish_streams(own.streaming)
        return 0

    return kernel
