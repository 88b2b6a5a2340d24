"""The kernel for small windows, as `unrolled.py` describes it.

Offsets are in elements, and count from the first tap of a block's first window, which may lie in the padding.
"""

from collections.abc import Callable
from functools import cache, reduce
from operator import add
from typing import NamedTuple

from opwright.backends.cpu.jit.control import chosen, rarely
from opwright.backends.cpu.jit.convert import convert, narrow, widen
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    address_of,
    counting,
    divide,
    finish_streams,
    join,
    least,
    load,
    load_bits,
    most,
    pointer,
    prefetch,
    splat,
    store,
    view,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select, stack_array
from opwright.backends.cpu.pooling.planes import Axis, signed_like
from opwright.backends.cpu.pooling.terms_kernel import (
    copy,
    divisor_of,
    load_keys,
    merged,
    neutral,
    padding,
    reordered,
    total_of_each,
)
from opwright.backends.cpu.pooling.unrolled import PIXELS, Form, Sizes
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, bfloat16, int32, int64, uint8


class _Offsets(NamedTuple):
    """Those that lie on an axis."""

    low: Word
    length: Word


def _offsets_on(axis: Axis, window: Word, size: Sizes) -> _Offsets:
    """Positions are clamped before they become offsets, since pads may be of any length."""
    extent, first = size.tile.extent, axis.left - window * axis.stride
    low, high = (
        least(least(most(edge, 0), extent) * size.source.inner, extent) for edge in (first, first + axis.width)
    )
    return _Offsets(low, high - low)


def _lane_order(form: Form, dtype: DType, kind: DType) -> list[int]:
    """The result in each lane. Taps are cheaper to get in this order, which is put right once, at the end."""
    lanes, quarter = range(form.lanes), 8 // kind.size
    if dtype == bfloat16 and form.stride == 1 and form.lanes == 16:
        return [*lanes[::2], *lanes[1::2]]  # A shift widens the even elements, and a mask the odd ones.
    if dtype != bfloat16 and form.stride == 2 and form.lanes >= 4 * quarter:
        # Wide registers shuffle fastest within their 16-byte halves.
        return [lane + quarter * (0, 1, -1, 0)[lane // quarter % 4] for lane in lanes]
    return list(lanes)


class _Taps:
    """One vector of results, from the unrolled taps of its windows."""

    def __init__(self, means: bool, dtype: DType, form: Form, size: Sizes, window: Word) -> None:
        self.means, self.dtype, self.form, self.size = means, dtype, form, size
        self.kind = dtype.compute if means else signed_like(dtype)
        self.order = _lane_order(form, dtype, self.kind)
        self.advance, self.step = size.across.stride * size.source.inner, size.across.dilation * size.source.inner
        """From one window to the next, and from one tap to the next."""
        self.in_row, self.counted = (_offsets_on(axis, window, size) for axis in (size.across, size.counted.across))

    def put(self, target: Pointer, rows: list[Pointer], offset: Word, row_divisor: Vector, at_edge: bool) -> None:
        """`at_edge` says that a tap may lie in the padding."""
        form, rows = self.form, [each + offset for each in rows]
        if form.method == "dots":
            total, divisor = self._dots(rows[0]), splat(self.size.across.size, self.kind, form.lanes)
        else:
            terms, divisor = self._columns(rows), splat(form.taps, self.kind, form.lanes)
            if at_edge:
                pads = padding(self.kind, form.lanes)
                terms = [select(*each, pads) for each in zip(self._within(self.in_row, offset), terms, strict=True)]
                count = reduce(
                    add, (convert(each, signed_like(self.kind)) for each in self._within(self.counted, offset))
                )
                divisor = convert(merged(count, count.like(1)), self.kind)
            total = reduce(merged, terms)
        if self.means:
            bits = narrow(total / (divisor * row_divisor), self.dtype).bitcast(signed_like(self.dtype))
        else:
            bits = reordered(total, self.dtype, self.size.source.code)
        store(view(target, bits.dtype), bits.shuffle([self.order.index(lane) for lane in range(form.lanes)]))

    def _within(self, offsets: _Offsets, offset: Word) -> list[Vector]:
        """For each tap, the lanes in which it is one of these offsets."""
        form, unsigned = self.form, UNSIGNED_BY_SIZE[max(2, self.kind.size)]
        firsts = counting(form.lanes, unsigned).shuffle(self.order) * form.stride
        here, length = (splat(each, unsigned, form.lanes) for each in (offset, offsets.length))
        taps = (firsts + splat(tap * self.step - offsets.low, unsigned, form.lanes) for tap in range(form.taps))
        return [here + each < length for each in taps]

    def _terms(self, place: Pointer, lanes: int) -> Vector:
        return load(place, lanes) if self.means else load_keys(place, lanes, self.size.source.code)

    def _columns(self, rows: list[Pointer]) -> list[Vector]:
        """For each tap across, the total down the rows."""
        form, lanes = self.form, self.form.lanes * self.form.stride

        @cache
        def places(tap: int) -> list[Pointer]:
            return [each + (tap if form.method == "shuffles" else tap * self.step) for each in rows]

        @cache
        def down(tap: int) -> Vector:
            return reduce(merged, (self._terms(each, lanes) for each in places(tap)))

        def column(tap: int) -> Vector:
            # The taps of a stride share their loads.
            first = tap if form.method != "shuffles" else max(0, min(tap - tap % form.stride, form.taps - form.stride))
            picks = [tap - first + form.stride * lane for lane in self.order]
            if self.dtype != bfloat16:
                return down(first).shuffle(picks)
            # bfloat16 widens by moving bits, which merges with a shuffle that comes before.
            return reduce(merged, (widen(load_bits(each, lanes).shuffle(picks)) for each in places(first)))

        return [column(tap) for tap in range(form.taps)]

    @staged
    def _dots(self, row: Pointer) -> Vector:
        """Eight windows, each with eight lanes."""

        def terms(tap: Word) -> Vector:
            places = [
                view(row, self.dtype if self.means else self.kind) + (nth * self.advance + tap) for nth in range(8)
            ]
            loaded = join([load(place, 8) for place in places])
            return loaded if self.means else reordered(loaded, self.dtype, self.size.source.code)

        taps, ahead, item = self.size.across.size, self.size.tile.ahead, self.dtype.size
        totals, whole = terms(0), taps - 1 & -8
        prefetch(row, ahead, 128 * item)
        for tap in range(8, whole, 8):
            prefetch(row + (tap + 8) * 8, ahead, 64 * item)
            totals = merged(totals, terms(tap))
        last = terms(taps - 8)  # It overlaps the vector before.
        if self.means:
            fresh = counting(64, int32) & 7 >= splat(whole + 8 - taps, int32, 64)
            last = select(fresh, last, neutral(self.kind, 64))
        return total_of_each(merged(totals, last))


class _Block:
    def __init__(self, means: bool, dtype: DType, form: Form, call: Word, block: Word, worker: Word) -> None:
        self.size = size = sizes(call, Sizes)
        self.dtype, self.form, self.x, self.space = dtype, form, tensor(call, 0, dtype), scratch(call, worker, dtype)
        band, tile = divide(block, size.tile.window_tiles)
        self.line, window = band * size.tile.lines, tile * size.tile.windows
        self.lines = least(size.tile.lines, size.source.planes * size.down.windows - self.line)
        self.windows = least(size.tile.windows, size.across.windows - window)
        self.results = tensor(call, 1, dtype) + (self.line * size.across.windows + window) * size.source.inner
        position = window * size.across.stride - size.across.left
        self.start = least(most(position, -size.tile.extent), size.across.width) * size.source.inner
        """Where offset 0 lies in a row."""
        self.taps = _Taps(means, dtype, form, size, window)
        self.lane_step = self.taps.advance if form.method == "dots" else form.stride

    @staged
    def pool(self) -> None:
        size, length = self.size, self.windows * self.size.source.inner
        collected = self.space + self.form.rows * size.tile.extent
        first = collected if size.streaming else self.results
        end = address_of(first + self.lines * length)
        plane, row = divide(self.line, size.down.windows)
        corner = plane * size.source.plane_length + self.start
        for target in range(address_of(first), end, length * self.dtype.size):
            self._pool_line(pointer(target, self.dtype), end, self._rows(corner, row), row)
            wraps = row + 1 >= size.down.windows
            corner, row = chosen(wraps, corner + size.source.plane_length, corner), chosen(wraps, 0, row + 1)
        if size.streaming:
            copy(self.results, collected, self.lines * length, 1)

    @staged
    def _rows(self, corner: Word, row: Word) -> list[Pointer]:
        """Where offset 0 of each of a line's rows is."""
        source, down, extent, count = self.size.source, self.size.down, self.size.tile.extent, self.form.rows
        found, top = stack_array(int64, count), row * down.stride - down.left
        for tap in tuple(range(count)):
            address = address_of(
                self.x + (corner + top * source.row_length + tap * (down.dilation * source.row_length))
            )
            is_inside = within(top + tap * down.dilation, down.width)
            found[tap] = chosen(is_inside, address, self.size.padding) if self.form.pads_rows else address

        # Rows go through the scratch if x is not dense, or if a vector could run past one of its ends.
        deepest = least((count - 1) * down.dilation, down.width) * source.row_length
        room = chosen(source.layout > 0, 0, most(source.elements - deepest - extent + 1, 0))
        highest = most(top, 0) if self.form.pads_rows else top
        if rarely(~within(corner + highest * source.row_length, room)):
            low, length = self.taps.in_row
            for tap in range(count):
                number, target = top + tap * down.dilation, self.space + tap * extent
                if within(number, down.width):
                    values = read(
                        self.x, source.layout, corner + number * source.row_length + low, length, target + low
                    )
                    if not source.layout:
                        copy(target + low, values, length)
                    found[tap] = address_of(target)
        return [pointer(found[tap], self.dtype) for tap in range(count)]

    @staged
    def _pool_line(self, target: Pointer, end: Word, rows: list[Pointer], row: Word) -> None:
        form, taps, inner = self.form, self.taps, self.size.source.inner
        row_divisor = splat(form.rows, taps.kind, form.lanes)
        if taps.means and form.pads_rows:
            row_divisor = divisor_of(self.size.counted.down, row, taps.kind, form.lanes)
        if form.method == "pixels":
            for window in range(0, self.windows, PIXELS):
                self._pool_step(target + window * inner, end, rows, row_divisor, window * taps.advance)
        elif form.method == "columns":
            for window in range(self.windows):
                for done in range(0, inner, form.lanes):
                    self._pool_step(
                        target + (window * inner + done), end, rows, row_divisor, window * taps.advance + done
                    )
        else:
            for done in range(0, self.windows * inner, form.lanes):
                self._pool_step(target + done, end, rows, row_divisor, done * self.lane_step)

    @staged
    def _pool_step(self, target: Pointer, end: Word, rows: list[Pointer], row_divisor: Vector, offset: Word) -> None:
        """A vector may run on into the results that follow, but not past `end`."""
        size, form, taps, item = self.size, self.form, self.taps, self.dtype.size
        group = PIXELS if form.method == "pixels" else 1
        consumed = form.lanes * (2 * group if form.method == "pixels" else form.stride)
        for row in () if form.method == "dots" else rows[-form.fresh_rows :]:
            prefetch(row + offset, size.tile.ahead, consumed * item)

        def put(place: Pointer, at_edge: bool) -> None:
            for nth in tuple(range(group)):
                taps.put(place + nth * size.source.inner, rows, offset + nth * taps.advance, row_divisor, at_edge)

        is_plain = fits = address_of(target) <= end - ((group - 1) * size.source.inner + form.lanes) * item
        if form.pads:
            reach = (group - 1) * taps.advance + (form.taps - 1) * taps.step + (form.lanes - 1) * self.lane_step
            is_plain = fits & within(offset - taps.in_row.low, most(taps.in_row.length - reach, 0))
        if rarely(~is_plain):
            spare = stack_array(self.dtype, group * form.lanes)
            put(target if fits else spare, form.pads)
            if rarely(~fits):
                copy(view(target, uint8), view(spare, uint8), end - address_of(target))
        else:
            put(target, False)


def pool(means: bool, dtype: DType, form: Form) -> Callable[..., int]:
    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> int:
        for block in range(first, last):
            _Block(means, dtype, form, call, block, worker).pool()
        finish_streams(sizes(call, Sizes).streaming)
        return 0

    return kernel
