"""Summing a block of any windows by way of the scratch, where rows are padded and widened."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read_rows
from opwright.backends.cpu.jit.simd import divide, least, load, most, prefetch, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer
from opwright.backends.cpu.pooling.scans_kernel import scan_lanes, scan_rows
from opwright.backends.cpu.pooling.sums_kernel import Finish, Run, put
from opwright.backends.cpu.pooling.window import SLACK, Sizes
from opwright.core.dtypes import DType, float64

Stage = Callable[..., tuple[Pointer, int]]


@staged
def locate(size: Sizes, block: int) -> tuple[int, int, int, int, int]:
    """A block's outer row, its first window and how many it has, and its first column and how many."""
    rest, column_tile = divide(block, size.column_tiles)
    outer, window_tile = divide(rest, size.window_tiles)
    window, column = window_tile * size.tile_windows, column_tile * size.tile_columns
    windows, columns = least(size.tile_windows, size.windows - window), least(size.tile_columns, size.inner - column)
    return outer, window, windows, column, columns


def stager(dtype: DType) -> Callable[..., tuple[Pointer, int]]:
    compute = dtype.compute
    widens = dtype != compute

    @staged
    def stage(
        x: Pointer, size: Sizes, origin: int, row: int, rows: int, columns: int, buffers: Any
    ) -> tuple[Pointer, int]:
        """Where to find these rows, which may lie in the padding, and their pitch there."""
        staged, gathered = buffers[0], buffers[1]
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


@staged
def put_span(target: Pointer, source: Pointer, length: int, finish: Finish) -> None:
    done = 0
    while length >= 16 and done < length:
        done = least(done, length - 16)
        put(target + done, load(source + done, 16), finish)
        done += 16
    while done < length:
        put(target + done, load(source + done, 1), finish)
        done += 1


@staged
def divide_rows(
    target: Pointer,
    source: Pointer,
    pitches: Any,
    size: Sizes,
    window: int,
    windows: int,
    columns: int,
    compute: DType,
    streaming: int,
) -> None:
    """Store a row for each window, over its divisor. Adjacent rows with one divisor go together."""
    done = 0
    while done < windows:
        start, run = (window + done) * size.pool_stride, 1
        if pitches[0] == pitches[1] == columns and window + done >= size.first_full:
            run = most(1, least(windows, size.last_full - window) - done)
        divisor = most(1, least(start + size.pool_size, size.high) - most(start, size.low))
        finish = splat(divisor, compute, 1), streaming
        put_span(target + done * pitches[0], source + done * pitches[1], run * columns, finish)
        done += run


@staged
def _carry(wide: Pointer, sums: Pointer, length: int, has_earlier: int, is_last: bool) -> None:
    """The sums of a window's tiles meet in float64. The last tile's become the whole."""
    for done in range(0, length, 8):
        total = convert(load(sums + done, 8), float64)
        if has_earlier:
            total += load(wide + done, 8)
        if is_last:
            store(sums + done, total)
        else:
            store(wide + done, total)


def block_summer(compute: DType, method: str, sum_windows: Callable[..., None], stage: Stage) -> Stage:
    scans, in_lanes = method.startswith("scan"), method == "scan_lanes"
    scan = scan_lanes if in_lanes else scan_rows

    @staged
    def sum_block(
        x: Pointer, size: Sizes, origin: int, window: int, windows: int, columns: int, staged: Pointer
    ) -> tuple[Pointer, int]:
        """Where the windows' sums are, and their pitch. The first three buffers are free again afterwards."""
        gathered, spare = staged + size.buffer, staged + 2 * size.buffer
        sums, more = staged + 3 * size.buffer, staged + 4 * size.buffer
        row, reach = window * size.stride - size.left, (windows - 1) * size.stride + 1
        if in_lanes:
            reach = reach + 7 & -8

        # A scan sums only the middle that its windows share; the other methods sum every window whole.
        summed, spread = (1, 0) if scans else (windows, reach - 1)
        tap, end = (reach, size.size - 1) if scans else (0, size.size)
        wide, done = view(staged + 5 * size.buffer, float64), 0
        if scans or size.size > size.tile_taps:
            # Skip whole tiles of padding.
            tap += divide(most(0, -row - spread - tap), size.tile_taps)[0] * size.tile_taps
            end = least(end, tap + (divide(most(0, size.width - row - tap), size.tile_taps)[0] + 1) * size.tile_taps)
        while tap >= end and done < summed * columns:
            store(sums + done, splat(0, compute, 8))
            done += 8
        while tap < end:
            taps = least(size.tile_taps, end - tap)
            source, pitch = stage(x, size, origin, row + tap, spread + taps, columns, (staged, gathered, spare))
            sum_windows(sums, source, Run(summed, columns, taps, size.stride, pitch, columns, 1), None)
            tap += taps
            if done or tap < end:
                _carry(wide, sums, summed * columns, done, tap >= end)
            done = 1

        if not scans:
            return sums, columns
        second, rests = staged + 5 * size.buffer, staged + 6 * size.buffer
        head, head_pitch = stage(x, size, origin, row, reach, columns, (staged, gathered, spare))
        tail, tail_pitch = stage(x, size, origin, row + size.size - 1, reach, columns, (second, gathered, spare))
        scan(more, head, sums, tail, (head_pitch, tail_pitch), reach, columns, rests)
        return more, size.stride * columns

    return sum_block
