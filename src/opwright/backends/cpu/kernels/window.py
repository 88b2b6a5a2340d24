"""The pooling kernel: pad and widen the rows of a block, sum its windows, divide and store."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.kernels import window_sums
from opwright.backends.cpu.kernels.frame import read_rows, scratch, sizes, tensor
from opwright.backends.cpu.kernels.macros import subroutine
from opwright.backends.cpu.kernels.simd import (
    divide,
    finish_streams,
    least,
    load,
    most,
    prefetch,
    splat,
    store,
    stream,
    view,
)
from opwright.backends.cpu.kernels.values import Pointer
from opwright.backends.cpu.kernels.window_sums import Run
from opwright.backends.cpu.plans.window import SLACK, Sizes
from opwright.core.dtypes import DType


def _stager(dtype: DType) -> Callable[..., tuple[Pointer, int]]:
    compute = dtype.compute
    widens = dtype != compute

    @subroutine
    def stage(
        x: Pointer, size: Sizes, origin: int, row: int, rows: int, columns: int, buffers: Any
    ) -> tuple[Pointer, int]:
        """Where to find these rows, which may lie in the padding, and their pitch there."""
        staged, gathered = buffers
        before = least(most(-row, 0), rows)
        inside = most(least(row + rows, size.width) - (row + before), 0)
        start = origin + (row + before) * size.inner
        if not widens and inside == rows and not size.layout and start + rows * size.inner + SLACK <= size.elements:
            return view(x + start, compute), size.inner
        spans, length = (1, inside * columns) if columns == size.inner else (inside, columns)
        source, pitch = read_rows(x, size.layout, start, spans, size.inner, length, view(gathered, dtype))
        done = 0
        while done < before * columns:
            store(staged + done, splat(0, compute, 8))
            done += 8
        for span in range(spans):
            target, values = staged + (before + span) * columns, source + span * pitch
            done = 0
            while length >= 16 and done < length:
                done = least(done, length - 16)
                prefetch(values + done, 2048)
                store(target + done, load(values + done, 16))
                done += 16
            while done < length:
                store(target + done, load(values + done, 1))
                done += 1
        done = (before + inside) * columns
        while done < rows * columns:
            store(staged + done, splat(0, compute, 8))
            done += 8
        return staged, columns

    return stage


@subroutine
def _store_means(target: Pointer, sums: Pointer, length: int, divisor: int, compute: DType, streaming: int) -> None:
    done, divisors = 0, splat(divisor, compute, 16)
    while length >= 16 and done < length:
        done = least(done, length - 16)
        stream(target + done, load(sums + done, 16) / divisors, streaming)
        done += 16
    while done < length:
        store(target + done, load(sums + done, 1) / splat(divisors, compute, 1))
        done += 1


def _block_averager(dtype: DType, method: str, sum_windows: Callable[..., None]) -> Callable[..., None]:
    compute, stage = dtype.compute, _stager(dtype)
    scans, in_lanes = method.startswith("scan"), method == "scan_lanes"
    scan = window_sums.scan_lanes if in_lanes else window_sums.scan_rows

    @subroutine
    def average(
        y: Pointer, x: Pointer, size: Sizes, origin: int, window: int, windows: int, columns: int, staged: Pointer
    ) -> None:
        """Any windows, by way of the scratch. `y` is the first one's place in the result."""
        gathered, sums, more = staged + size.buffer, staged + 2 * size.buffer, staged + 3 * size.buffer
        row, reach = window * size.stride - size.left, (windows - 1) * size.stride + 1
        if in_lanes:
            reach = reach + 7 & -8

        # A scan sums only the middle that its windows share; the other methods sum every window whole.
        summed, spread = (1, 0) if scans else (windows, reach - 1)
        tap, end = (reach, size.size - 1) if scans else (0, size.size)
        target, done = sums, 0
        if scans or size.size > size.tile_taps:
            # Skip whole tiles of padding.
            tap += divide(most(0, -row - spread - tap), size.tile_taps)[0] * size.tile_taps
            end = least(end, tap + (divide(most(0, size.width - row - tap), size.tile_taps)[0] + 1) * size.tile_taps)
            while tap >= end and done < summed * columns:
                store(sums + done, splat(0, compute, 8))
                done += 8
        while tap < end:
            taps = least(size.tile_taps, end - tap)
            source, pitch = stage(x, size, origin, row + tap, spread + taps, columns, (staged, gathered))
            sum_windows(target, source, Run(summed, columns, taps, size.stride, pitch, columns), None)
            added = 0
            while done and added < summed * columns:
                store(sums + added, load(sums + added, 8) + load(more + added, 8))
                added += 8
            target, tap, done = more, tap + taps, 1

        results, row_step = sums, 1
        if scans:
            results, row_step, second = more, size.stride, staged + 4 * size.buffer
            head, head_pitch = stage(x, size, origin, row, reach, columns, (staged, gathered))
            tail, tail_pitch = stage(x, size, origin, row + size.size - 1, reach, columns, (second, gathered))
            scan(results, head, sums, tail, (head_pitch, tail_pitch), reach, columns, staged + 5 * size.buffer)

        # Windows with one divisor whose results are adjacent go out together.
        done = 0
        while done < windows:
            start, run = (window + done) * size.stride, 1
            if row_step == 1 and columns == size.inner and window + done >= size.first_full:
                run = most(1, least(windows, size.last_full - window) - done)
            divisor = least(start + size.size, size.high) - most(start, size.low)
            means = results + done * row_step * columns
            _store_means(y + done * size.inner, means, run * columns, divisor, compute, size.streaming)
            done += run

    return average


def mean(dtype: DType, method: str, stride: int) -> Callable[..., int]:
    compute, scans = dtype.compute, method.startswith("scan")
    sum_windows = window_sums.method_named(method, stride)
    average = _block_averager(dtype, method, sum_windows)

    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, x, y = sizes(call, Sizes), tensor(call, 0, dtype), tensor(call, 1, dtype)
        staged = scratch(call, worker, compute)
        for block in range(first, last):
            rest, column_tile = divide(block, size.column_tiles)
            outer, window_tile = divide(rest, size.window_tiles)
            window, column = window_tile * size.tile_windows, column_tile * size.tile_columns
            end, columns = (
                least(window + size.tile_windows, size.windows),
                least(size.tile_columns, size.inner - column),
            )
            origin, results = outer * size.width * size.inner + column, y + (outer * size.windows * size.inner + column)
            # The windows from `inside` to `outside` hold no padding, and go straight from x to y.
            inside = outside = end
            if not scans:
                inside, outside = most(window, size.first_inside), least(end, size.last_inside)
                start = origin + (inside * size.stride - size.left) * size.inner
                rows = (outside - inside - 1) * size.stride + size.size
                fits = start + rows * size.inner + SLACK <= size.elements
                if fits and outside - inside >= size.fewest_inside and columns >= least(size.inner, 8):
                    run = Run(outside - inside, columns, size.size, size.stride, size.inner, size.inner)
                    finish = splat(size.size, compute, 1), size.streaming
                    sum_windows(results + inside * size.inner, x + start, run, finish)
                else:
                    inside = outside = end
            while window < end:
                if window < inside or window >= outside:
                    stop = inside if window < inside else end
                    average(results + window * size.inner, x, size, origin, window, stop - window, columns, staged)
                    window = stop
                else:
                    window = outside
        finish_streams(size.streaming)
        return 0

    return kernel
