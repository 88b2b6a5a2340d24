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


def mean(dtype: DType, method: str, step: int) -> Callable[..., int]:
    compute, stage = dtype.compute, _stager(dtype)
    scans, in_lanes = method.startswith("scan"), method == "scan_lanes"
    scan = window_sums.scan_lanes if in_lanes else window_sums.scan_rows
    if method == "shuffles":
        sum_windows = window_sums.by_shuffles(step)
    else:
        sum_windows = window_sums.by_rows if method.endswith("rows") else window_sums.by_dots

    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, x, y = sizes(call, Sizes), tensor(call, 0, dtype), tensor(call, 1, dtype)
        staged = scratch(call, worker, compute)
        gathered, sums, more = staged + size.buffer, staged + 2 * size.buffer, staged + 3 * size.buffer
        for block in range(first, last):
            rest, column_tile = divide(block, size.column_tiles)
            outer, window_tile = divide(rest, size.window_tiles)
            window, column = window_tile * size.tile_windows, column_tile * size.tile_columns
            windows, columns = (
                least(size.tile_windows, size.windows - window),
                least(size.tile_columns, size.inner - column),
            )
            origin, row = outer * size.width * size.inner + column, window * size.stride - size.left
            reach = (windows - 1) * size.stride + 1

            # A scan sums only the middle that its windows share; the other methods sum every window whole.
            if in_lanes:
                reach = reach + 7 & -8
            summed, spread = (1, 0) if scans else (windows, reach - 1)
            tap, end = (reach, size.size - 1) if scans else (0, size.size)
            tap, end = most(tap, -row - spread), least(end, size.width - row)  # Skip taps that are all padding.
            target, done = sums, 0
            while tap >= end and done < summed * columns:
                store(sums + done, splat(0, compute, 8))
                done += 8
            while tap < end:
                taps = least(size.tile_taps, end - tap)
                source, pitch = stage(x, size, origin, row + tap, spread + taps, columns, (staged, gathered))
                sum_windows(target, source, pitch, summed, columns, taps, size.stride)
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
                place = y + ((outer * size.windows + window + done) * size.inner + column)
                _store_means(
                    place, results + done * row_step * columns, run * columns, divisor, compute, size.streaming
                )
                done += run
        finish_streams(size.streaming)
        return 0

    return kernel
