"""The pooling kernel."""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import finish_streams, least, most, splat
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.pooling import sums_kernel
from opwright.backends.cpu.pooling.blocks_kernel import block_summer, divide_rows, locate, stager
from opwright.backends.cpu.pooling.sums_kernel import Run
from opwright.backends.cpu.pooling.window import SLACK, Sizes
from opwright.core.dtypes import DType


def mean(dtype: DType, method: str, stride: int) -> Callable[..., int]:
    compute, scans = dtype.compute, method.startswith("scan")
    sum_windows = sums_kernel.method_named(method, stride)
    sum_block = block_summer(compute, method, sum_windows, stager(dtype))

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, x, y = sizes(call, Sizes), tensor(call, 0, dtype), tensor(call, 1, dtype)
        staged = scratch(call, worker, compute)
        for block in range(first, last):
            outer, window, windows, column, columns = locate(size, block)
            end = window + windows
            origin, results = outer * size.width * size.inner + column, y + (outer * size.windows * size.inner + column)
            # The windows from `inside` to `outside` hold no padding, and go straight from x to y.
            inside = outside = end
            if not scans:
                inside, outside = most(window, size.first_inside), least(end, size.last_inside)
                start = origin + (inside * size.stride - size.left) * size.inner
                rows = (outside - inside - 1) * size.stride + size.size
                fits = start + rows * size.inner + SLACK <= size.elements
                if fits and outside - inside >= size.fewest_inside and columns >= least(size.inner, 8):
                    run = Run(outside - inside, columns, size.size, size.stride, size.inner, size.inner, 1)
                    finish = splat(size.size, compute, 1), size.streaming
                    sum_windows(results + inside * size.inner, x + start, run, finish)
                else:
                    inside = outside = end
            while window < end:
                if window < inside or window >= outside:
                    stop = inside if window < inside else end
                    sums, pitch = sum_block(x, size, origin, window, stop - window, columns, staged)
                    means, pitches = results + window * size.inner, (size.inner, pitch)
                    divide_rows(means, sums, pitches, size, window, stop - window, columns, compute, size.streaming)
                    window = stop
                else:
                    window = outside
        finish_streams(size.streaming)
        return 0

    return kernel
