"""Planning a pooling. A block is some windows of one outer row, over some of the inner columns.

Tiles depend on the shape alone, so sums are taken in the same order at every thread count.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream
from opwright.core.parameters import Array
from opwright.loops import WindowMean, Windows

LANES = 32
SLACK = 9 * LANES
"""Elements that a vector loop may run past the end of a buffer or a span."""

SHUFFLED_STRIDES = range(2, 9)

LONGEST_CHAIN = 128
"""The most terms that meet in one lane of float32. With the few roundings that follow, that keeps within 1e-5."""

_STAGED = 4096
_TILE_COLUMNS = 256
_SHORT_ROW = 640


class Sizes(NamedTuple):
    layout: int
    elements: int
    width: int
    inner: int
    windows: int
    size: int
    stride: int
    left: int
    pool_size: int
    pool_stride: int
    """Those of the pooling, for its divisors. A spread sums over other windows than these."""
    low: int
    high: int
    """With `low`, the part of the padded axis that counts toward a divisor."""
    first_full: int
    last_full: int
    """The windows from `first_full` up to `last_full` have `pool_size` as their divisor."""
    first_inside: int
    last_inside: int
    fewest_inside: int
    """A block needs this many windows with no padding to sum them without the scratch."""
    tile_windows: int
    tile_columns: int
    tile_taps: int
    window_tiles: int
    column_tiles: int
    buffer: int
    """Elements in each buffer of the scratch."""
    streaming: int


class ShortSizes(NamedTuple):
    """Rows are counted in elements."""

    layout: int
    divisors: int
    outer: int
    inner: int
    size: int
    stride: int
    left: int
    used: int
    """The part of a source row that lies within its padded row."""
    steps: int
    """Strides in a padded row."""
    source_row: int
    padded_row: int
    result_row: int
    tile_rows: int
    buffer: int
    streaming: int


def _variant(loop: WindowMean, kernel: str, method: str, stride: int) -> Variant:
    return Variant(f"pooling.{kernel}_kernel.mean", (loop.source.dtype, method, stride if method == "shuffles" else 0))


def variants(loop: WindowMean) -> list[Variant]:
    methods = [("rows", 0), ("dots", 0), *(("shuffles", stride) for stride in SHUFFLED_STRIDES)]
    scans = [_variant(loop, "window", method, 0) for method in ("scan_rows", "scan_lanes")]
    return scans + [_variant(loop, kernel, *method) for kernel in ("window", "short") for method in methods]


def _plain_method(inner: int, stride: int) -> str:
    return "rows" if inner > 1 or stride == 1 else "shuffles" if stride in SHUFFLED_STRIDES else "dots"


def _most_taps(method: str, stride: int) -> int:
    """How many a method may sum in one go, given the lanes that it spreads them over."""
    return LONGEST_CHAIN * {"shuffles": stride, "dots": LANES, "scan_lanes": LANES}.get(method, 1)


def method_for(inner: int, size: int, stride: int, count: int) -> str:
    overlap = min(size // stride, count)
    if inner > 1 and overlap > 8 and overlap * inner > 128:
        return "scan_rows"
    if inner == 1 and overlap > 48:
        return "scan_lanes"
    return "dots" if inner == 1 and count < 8 < size else _plain_method(inner, stride)


def prepare(loop: WindowMean, inputs: Sequence[Array], out: Array | None) -> Step:
    outer, width, inner = loop.source.around(loop.axis)
    if not outer * inner:
        return lambda *arrays: None
    (windows,), dtype = loop.windows, loop.source.dtype
    size, stride, count, left = windows.size, windows.stride, windows.count, windows.left
    if count == 1:
        stride = size  # Any would do, and this one may tile the row.
    if size == stride and count * size == width and not left:
        # The windows tile each row exactly, so the rows can run together.
        outer, width, count = 1, outer * width, outer * count
        windows = Windows.fitted(width, size, stride, (0, 0))
    method = method_for(inner, size, stride, count)
    steps = count - 1 + ceil_div(size, stride)
    short = max(steps * stride, width) * inner <= _SHORT_ROW and inner < LANES and steps <= 3 * count + 4
    if (
        short
        and not method.startswith("scan")
        and outer >= 8
        and size <= _most_taps(_plain_method(inner, stride), stride)
    ):
        return _short_rows(loop, inputs[0], stride, steps)

    layout = layout_of(inputs[0])
    sizes = tiled(method, windows, outer, width, inner, count, size, stride, left)
    # Short runs would be overrun by a vector, and long windows are summed a tile of taps at a time.
    direct = layout is None and size == sizes.tile_taps and (inner >= 8 or inner == 1 or stride == 1)
    run = inner * (sizes.tile_windows if inner == sizes.tile_columns and (inner < 8 or stride == 1) else 1)
    sizes = sizes._replace(
        first_inside=ceil_div(left, stride),
        last_inside=max(0, (left + width - size) // stride + 1) if direct else 0,
        fewest_inside=LANES if method == "shuffles" else ceil_div(8, inner) if method == "rows" else 1,
        streaming=should_stream(outer * count * inner * dtype.size, run * dtype.size),
    )
    return job(
        _variant(loop, "window", method, stride),
        [layout, *sizes[1:]],
        blocks=outer * sizes.window_tiles * sizes.column_tiles,
        work=2 * (loop.source.size + outer * count * inner) * dtype.compute.size,
        scratch=scratch_elements(method, sizes) * dtype.compute.size,
    )


def tiled(
    method: str, pool: Windows, outer: int, width: int, inner: int, count: int, size: int, stride: int, left: int
) -> Sizes:
    """The sizes for summing `count` windows over each row of a dense source, none of them directly."""
    scans = method.startswith("scan")
    columns = min(inner, _TILE_COLUMNS if not scans or size <= 64 else 32)
    taps = max(1, min(size, _STAGED // columns, _most_taps(method, stride)))
    if scans:
        # Each block sums the part that its windows share, so blocks grow with the window to keep that cheap.
        reach = min(size - 1, max(2 * _STAGED // columns, size // 16)) & (-8 if inner == 1 else -1)
        tile_windows = min(count, ceil_div(reach, stride))
        rows = max(taps, round_up((tile_windows - 1) * stride + 1, 8))
    else:
        tile_windows = min(count, (2 * _STAGED // columns - taps) // stride + 1)
        if stride > 4 * size + 64 // columns:
            tile_windows = 1  # Most rows lie in no window.
        elif 32 < tile_windows < count:
            tile_windows &= -32
        rows = (tile_windows - 1) * stride + taps
    buffer = round_up(rows * columns + 2 * SLACK, 64) + 16
    low, high = pool.counted
    return Sizes(
        *(0, outer * width * inner, width, inner, count, size, stride, left, pool.size, pool.stride, low, high),
        *(ceil_div(low, pool.stride), max(0, (high - pool.size) // pool.stride + 1), 0, 0, 0),
        *(tile_windows, columns, taps, ceil_div(count, tile_windows), ceil_div(inner, columns), buffer, 0),
    )


def scratch_elements(method: str, sizes: Sizes) -> int:
    """Five buffers, then two for sums in float64. A scan later takes the sixth, and then a vector for each row."""
    rests = {"scan_lanes": sizes.buffer, "scan_rows": ((sizes.tile_windows - 1) * sizes.stride + 1) * LANES}
    return (
        6 * sizes.buffer + rests[method]
        if method in rests
        else (7 if sizes.size > sizes.tile_taps else 5) * sizes.buffer
    )


def _short_rows(loop: WindowMean, source: Array, stride: int, steps: int) -> Step:
    outer, width, inner = loop.source.around(loop.axis)
    (windows,), dtype = loop.windows, loop.source.dtype
    (low, high), starts = windows.counted, np.arange(windows.count) * stride
    divisors = np.ones(windows.count * inner + 8, dtype.compute.numpy)
    divisors[:-8] = (np.minimum(starts + windows.size, high) - np.maximum(starts, low)).repeat(inner)
    left = min(windows.left, steps * stride)
    rows = width * inner, steps * stride * inner, windows.count * inner
    tile_rows = min(outer, _STAGED // 2 // max(rows))
    buffer = round_up(tile_rows * max(rows) + windows.size * inner + 2 * SLACK, 64) + 16
    used = min(width, steps * stride - left) * inner
    geometry = outer, inner, windows.size, stride, left * inner, used, steps, *rows
    return job(
        _variant(loop, "short", _plain_method(inner, stride), stride),
        [layout_of(source), divisors, *geometry, tile_rows, buffer, should_stream(outer * rows[2] * dtype.size)],
        blocks=ceil_div(outer, tile_rows),
        work=2 * outer * (rows[1] + rows[2]) * dtype.compute.size,
        scratch=3 * buffer * dtype.compute.size,
    )
