"""Planning a pooling. A block is some windows of one outer row, over some of the inner columns.

Tiles depend on the shape alone, so sums are taken in the same order at every thread count.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jobs import ceil_div, job, round_up, should_stream
from opwright.backends.cpu.layout import layout_of
from opwright.backends.cpu.variants import Variant
from opwright.core.parameters import Array
from opwright.loops import WindowMean

SLACK = 128
"""Elements that a vector loop may run past the end of a buffer or a span."""

_STAGED = 4096
_TILE_COLUMNS = 256
_SHUFFLED_STRIDES = range(2, 9)


class Sizes(NamedTuple):
    layout: int
    elements: int
    width: int
    inner: int
    windows: int
    size: int
    stride: int
    left: int
    low: int
    high: int
    """With `low`, the part of the padded axis that counts toward a divisor."""
    first_full: int
    last_full: int
    """The windows from `first_full` up to `last_full` have `size` as their divisor."""
    tile_windows: int
    tile_columns: int
    tile_taps: int
    window_tiles: int
    column_tiles: int
    buffer: int
    """Elements in each buffer of the scratch."""
    streaming: int


def _variant(loop: WindowMean, method: str, stride: int = 0) -> Variant:
    return Variant("window.mean", (loop.source.dtype, method, stride))


def variants(loop: WindowMean) -> list[Variant]:
    plain = [_variant(loop, method) for method in ("rows", "dots", "scan_rows", "scan_lanes")]
    return plain + [_variant(loop, "shuffles", stride) for stride in _SHUFFLED_STRIDES]


def _method(inner: int, size: int, stride: int, count: int) -> str:
    overlap = min(size // stride, count)
    if inner > 1:
        return "scan_rows" if overlap > 8 and overlap * inner > 128 else "rows"
    if overlap > 48:
        return "scan_lanes"
    if count < 8 and size > 8:
        return "dots"
    return "rows" if stride == 1 else "shuffles" if stride in _SHUFFLED_STRIDES else "dots"


def prepare(loop: WindowMean, inputs: Sequence[Array], out: Array | None) -> Step:
    outer, width, inner = loop.source.around(loop.axis)
    if not outer * inner:
        return lambda *arrays: None
    windows, dtype = loop.windows, loop.source.dtype
    size, stride, count, (low, high) = windows.size, windows.stride, windows.count, windows.counted
    if count == 1:
        stride = size  # It is not used, and a huge one would overflow.
    if size == stride and count * size == width and not windows.pads[0]:
        # The windows tile each row exactly, so the rows can run together.
        outer, width, count, high = 1, outer * width, outer * count, outer * width
    method = _method(inner, size, stride, count)
    scans = method.startswith("scan")

    columns = min(inner, _TILE_COLUMNS if not scans or size <= 64 else 32)
    taps = min(size, _STAGED // columns if not scans else max(8, _STAGED // columns))
    if scans:
        # Each block sums the part that its windows share, so blocks grow with the window to keep that cheap.
        reach = min(size - 1, max(2 * _STAGED // columns, size // 8)) & (-8 if inner == 1 else -1)
        tile_windows = min(count, ceil_div(reach, stride))
        rows = max(taps, round_up((tile_windows - 1) * stride + 1, 8))
    else:
        tile_windows = min(count, max(2 * _STAGED // columns - taps, 0) // stride + 1)
        if stride > 4 * size + 64 // columns:
            tile_windows = 1  # Most rows lie in no window.
        elif tile_windows < count and tile_windows > 32:
            tile_windows &= -32
        rows = (tile_windows - 1) * stride + taps
    buffer = round_up(rows * round_up(columns, 32 if method == "scan_rows" else 1) + 4 * SLACK, 64) + 16
    tiles = ceil_div(count, tile_windows), ceil_div(inner, columns)
    result_bytes = outer * count * inner * dtype.size
    sizes = Sizes(
        *(0, loop.source.size, width, inner, count, size, stride, windows.pads[0], low, high),
        *(ceil_div(low, stride), max(0, (high - size) // stride + 1)),
        *(tile_windows, columns, taps, *tiles, buffer, should_stream(result_bytes)),
    )
    return job(
        _variant(loop, method, stride if method == "shuffles" else 0),
        [layout_of(inputs[0]), *sizes[1:]],
        blocks=outer * tiles[0] * tiles[1],
        work=2 * (loop.source.size + outer * count * inner) * dtype.compute.size,
        scratch=(6 if scans else 4) * buffer * dtype.compute.size,
    )
