"""The kernel for the transpose of a pooling, as `plans/spread.py` describes it."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.frame import own_words, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import finish_streams, least, load, most, splat, store, stream
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, llvm_type, select, stack_array
from opwright.backends.cpu.pooling.blocks_kernel import Stage, block_summer, divide_rows, locate, put_span, stager
from opwright.backends.cpu.pooling.spread import SpreadSizes
from opwright.backends.cpu.pooling.sums_kernel import following, method_named
from opwright.backends.cpu.pooling.window import Sizes
from opwright.core.dtypes import DType, int32

_BATCH = 256


def _share_stager(dtype: DType) -> Stage:
    compute, stage = dtype.compute, stager(dtype)

    @staged
    def stage_shares(
        x: Pointer, size: Sizes, origin: int, row: int, rows: int, columns: int, buffers: Any
    ) -> tuple[Pointer, int]:
        """Like `stage`, with each row over its window's divisor."""
        values, pitch = stage(x, size, origin, row, rows, columns, (buffers[2], buffers[1]))
        divide_rows(buffers[0], values, (columns, pitch), size, row, rows, columns, compute, 0)
        return buffers[0], columns

    return stage_shares


def _spread_sizes(call: int) -> SpreadSizes:
    return SpreadSizes(*(own_words(call)[len(Sizes._fields) + place] for place in range(len(SpreadSizes._fields))))


def _repeated(early: Pointer, late: Pointer, extra: int, repeat: int) -> Vector:
    """Eight strides, each with its `early` value for `extra` positions and its `late` one for the rest."""
    picks = [lane // repeat for lane in range(8 * repeat)]
    phases = Vector(int32, len(picks), llvm_type(int32, len(picks))([lane % repeat for lane in range(len(picks))]))
    is_early = phases < splat(extra, int32, len(picks))
    return select(is_early, load(early, 8).shuffle(picks), load(late, 8).shuffle(picks))


@staged
def _fill(y: Pointer, values: Pointer, start: int, end: int, size: Sizes, columns: int, compute: DType) -> None:
    """Give rows `start` to `end` these values."""
    if size.inner == 1 and end - start >= 16:
        same = splat(load(values, 1), compute, 16)
        while start < end:
            stream(y + least(start, end - 16), same, size.streaming)
            start = following(y, start, end, 16)
    while start < end:
        put_span(y + start * size.inner, values, columns, (None, size.streaming))
        start += 1


def spread(dtype: DType, method: str, repeat: int) -> Callable[..., int]:
    """`repeat` is the stride if there is one column and it is small, and otherwise 0."""
    compute, stage = dtype.compute, _share_stager(dtype)
    sum_block, batch_elements = block_summer(compute, method, method_named(method, 0), stage), _BATCH * repeat

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, own, staged = sizes(call, Sizes), _spread_sizes(call), scratch(call, worker, compute)
        x, stride = tensor(call, 0, dtype), size.pool_stride
        for block in range(first, last):
            outer, window, windows, column, columns = locate(size, block)
            origin = outer * size.width * size.inner + column
            y = tensor(call, 1, dtype) + (outer * own.width * size.inner + column)
            late = early = sum_block(x, size, origin, window, windows, columns, staged)[0]
            if own.extra:
                buffers = staged, staged + size.buffer, staged + 2 * size.buffer
                early, done = stage(x, size, origin, window - size.left - 1, windows, columns, buffers)[0], 0
                while done < windows * columns:
                    store(early + done, load(early + done, 8) + load(late + done, 8))
                    done += 8
            position, done = window * stride - own.skipped, 0
            if repeat:
                repeated = stack_array(compute, batch_elements)
                while done < windows:
                    count, step = least(_BATCH, windows - done), 0
                    while step < count:
                        strides = _repeated(early + (done + step), late + (done + step), own.extra, repeat)
                        store(repeated + step * repeat, strides)
                        step += 8
                    start, end = most(position, 0), least(position + count * repeat, own.width)
                    put_span(y + start, repeated + (start - position), end - start, (None, size.streaming))
                    position, done = position + count * repeat, done + count
            else:
                while done < 2 * windows:
                    values, length = (late, stride - own.extra) if done & 1 else (early, own.extra)
                    start, end = most(position, 0), least(position + length, own.width)
                    _fill(y, values + (done >> 1) * columns, start, end, size, columns, compute)
                    position, done = position + length, done + 1
        finish_streams(size.streaming)
        return 0

    return kernel
