"""The kernel for small windows, as `plans/unrolled.py` describes it."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.flow import Variables, Word, chosen, each, when
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    finish_streams,
    least,
    most,
    pointer,
    prefetch,
    view,
    within,
)
from opwright.backends.cpu.jit.values import Pointer, Vector, builder, stack_array
from opwright.backends.cpu.pooling.lines_kernel import copy
from opwright.backends.cpu.pooling.taps_kernel import Taps
from opwright.backends.cpu.pooling.unrolled import PIXELS, Form, Sizes
from opwright.core.dtypes import DType, int64, uint8


class _Block:
    """Emits one block. Offsets count from the first tap of its first window, which may lie in the padding."""

    def __init__(self, task: str, dtype: DType, form: Form, call: int, block: Word, worker: int) -> None:
        size: Any = sizes(call, Sizes)
        self.size, self.dtype, self.form = size, dtype, form
        self.lane_step = size.advance if form.method == "dots" else form.stride
        self.x, self.staged = tensor(call, 0, dtype), scratch(call, worker, dtype)
        band, tile = divide(block, size.window_tiles)
        self.line, window = band * size.tile_lines, tile * size.tile_windows
        self.lines = least(size.tile_lines, size.lines - self.line)
        self.windows = least(size.tile_windows, size.windows - window)
        self.results = tensor(call, 1, dtype) + (self.line * size.windows + window) * size.inner

        # The offsets from `low` to `high` are in the row. Pads are clamped, since they may be of any length.
        self.start = least(most(window * size.stride - size.left, -size.extent), size.row_length) * size.inner
        self.low = least(most(-self.start, 0), size.extent)
        self.high = most(least(size.row_length - self.start, size.extent), self.low)
        mask = size.extent + chosen(self.low > 0, -self.low, least(size.row_length, size.extent) - self.high)
        self.taps = Taps(task, dtype, form, size, mask, window)

    def emit(self) -> None:
        size, item, length = self.size, self.dtype.size, self.windows * self.size.inner
        collected, total = self.staged + self.form.rows * size.extent, self.lines * length
        first = chosen(size.streaming > 0, address_of(collected), address_of(self.results))
        end, plane_length = first + total * item, size.height * size.row_length
        number, row = divide(self.line, size.rows)
        place = Variables((number * plane_length + self.start, row))
        with each(first, end, length * item) as target:
            plane, row = place.values
            self._pool_line(pointer(target, self.dtype), end, self._rows(plane, row), row)
            wraps = row + 1 >= size.rows
            place.values = [chosen(wraps, plane + plane_length, plane), chosen(wraps, 0, row + 1)]
        with when(size.streaming > 0):
            copy(self.results, collected, total, 1)

    def _rows(self, plane: Word, row: Word) -> list[Pointer]:
        """Where offset 0 of each of a line's rows is."""
        size, count = self.size, self.form.rows
        found: Any = stack_array(int64, count)
        top = row * size.row_stride - size.top
        for tap in range(count):
            address = address_of(self.x + (plane + top * size.row_length + tap * (size.row_dilation * size.row_length)))
            inside = within(top + tap * size.row_dilation, size.height)
            found[tap] = chosen(inside, address, size.padding) if self.form.pads_rows else address

        # Rows go through the scratch if x is not dense, or if a vector could run past one of its ends.
        deepest = least((count - 1) * size.row_dilation, size.height) * size.row_length
        room = chosen(size.layout > 0, 0, most(size.elements - deepest - size.extent + 1, 0))
        highest = most(top, 0) if self.form.pads_rows else top
        with when((~within(plane + highest * size.row_length, room)), likely=False), each(0, count) as tap:
            number, target = top + tap * size.row_dilation, self.staged + tap * size.extent
            start, length = plane + number * size.row_length + self.low, self.high - self.low
            with when(within(number, size.height)):
                source = read(self.x, size.layout, start, length, target + self.low)
                with when(size.layout < 1):
                    copy(target + self.low, source, length)
                found[tap] = address_of(target)
        return [pointer(found[tap], self.dtype) for tap in range(count)]

    def _pool_line(self, target: Pointer, end: Word, rows: list[Pointer], row: Word) -> None:
        size, form = self.size, self.form
        row_divisor = self.taps.row_divisor(row)
        if form.method == "pixels":
            with each(0, self.windows, PIXELS) as window:
                self._pool_step(target, end, rows, row_divisor, window * size.advance, window * size.inner)
        elif form.method == "columns":
            with each(0, self.windows) as window, each(0, size.inner, form.lanes) as done:
                offset, result = window * size.advance + done, window * size.inner + done
                self._pool_step(target, end, rows, row_divisor, offset, result)
        else:
            with each(0, self.windows * size.inner, form.lanes) as done:
                self._pool_step(target, end, rows, row_divisor, done * self.lane_step, done)

    def _pool_step(
        self, line: Pointer, end: Word, rows: list[Pointer], row_divisor: Vector, offset: Word, result: Word
    ) -> None:
        """A vector may run on into the results that follow, but not past `end`."""
        size, form, item, target = self.size, self.form, self.dtype.size, line + result
        group = PIXELS if form.method == "pixels" else 1
        consumed = {"dots": 64 * form.taps, "pixels": 2 * group * form.lanes}.get(form.method, form.lanes * form.stride)
        for row in rows[-form.fresh_rows :]:
            prefetch(row + offset, size.ahead, consumed * item)

        def put(place: Pointer, masked: bool) -> None:
            for nth in range(group):
                edge = result + nth * size.inner if masked else None
                self.taps.put(place + nth * size.inner, rows, offset + nth * size.advance, row_divisor, edge)

        plain = fits = address_of(target) <= end - ((group - 1) * size.inner + form.lanes) * item
        if form.pads:
            reach = (group - 1) * size.advance + (size.size - 1) * size.step + (form.lanes - 1) * self.lane_step + 1
            plain = fits & within(offset - self.low, most(self.high - self.low - reach + 1, 0))
        with builder().if_else(plain.ir, likely=True) as (plainly, carefully):
            with plainly:
                put(target, False)
            with carefully:
                spare = stack_array(self.dtype, group * form.lanes)
                place = chosen(fits, address_of(target), address_of(spare))
                put(pointer(place, self.dtype), form.pads)
                with when((~fits), likely=False):
                    copy(view(target, uint8), view(spare, uint8), end - address_of(target))


def pool(task: str, dtype: DType, form: Form) -> Callable[..., None]:
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        with each(first, last) as block:
            _Block(task, dtype, form, call, block, worker).emit()
        finish_streams(sizes(call, Sizes).streaming)

    return kernel
