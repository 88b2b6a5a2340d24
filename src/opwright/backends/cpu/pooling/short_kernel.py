"""The pooling kernel for short rows, where edges would cost more than middles.

A block lays many padded rows end to end and sums them as one, then drops the windows that straddle two.
"""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import finish_streams, least, load, pointer, prefetch, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.pooling.sums_kernel import Run, load_first, method_named
from opwright.backends.cpu.pooling.window import ShortSizes
from opwright.core.dtypes import DType, uint8


def mean(dtype: DType, method: str, stride: int) -> Callable[..., int]:
    compute, item, sum_windows = dtype.compute, dtype.size, method_named(method, stride)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, x, y = sizes(call, ShortSizes), tensor(call, 0, dtype), tensor(call, 1, dtype)
        padded, divisors, zeros = scratch(call, worker, compute), pointer(size.divisors, compute), splat(0, compute, 8)
        sums, flat = padded + size.buffer, view(padded + 2 * size.buffer, dtype)
        for place in range(0, size.buffer, 8):
            store(padded + place, zeros)
        for block in range(first, last):
            outer = block * size.tile_rows
            rows = least(size.tile_rows, size.outer - outer)
            source = read(x, size.layout, outer * size.source_row, rows * size.source_row, flat)
            if not size.layout and (size.outer - outer - rows) * size.source_row < 8:
                copy_bytes(view(flat, uint8), view(source, uint8), rows * size.source_row * item, 0)
                source = flat  # A vector would run past the end of x.
            for row in range(rows):
                values, target, done = source + row * size.source_row, padded + (row * size.padded_row + size.left), 0
                while done + 8 < size.used:
                    prefetch(values + done, 2048)
                    store(target + done, load(values + done, 8))
                    done += 8
                store(target + done, load_first(values + done, size.used - done, zeros))
            run = Run(rows * size.steps, size.inner, size.size, size.stride, size.inner, size.inner, 1)
            sum_windows(sums, padded, run, None)
            for row in range(rows):
                totals, means, done = sums + row * size.steps * size.inner, flat + row * size.result_row, 0
                while done < size.result_row:
                    store(means + done, load(totals + done, 8) / load(divisors + done, 8))
                    done += 8
            results = view(y + outer * size.result_row, uint8)
            copy_bytes(results, view(flat, uint8), rows * size.result_row * item, size.streaming)
        finish_streams(size.streaming)
        return 0

    return kernel
