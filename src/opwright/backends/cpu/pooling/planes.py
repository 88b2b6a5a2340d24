"""Planning windows over planes, seen as (outer, height, width, inner). One pooled axis is a special case.

A block is a tile of windows. The vertical pass merges the rows of each window into a padded line in the scratch,
straight from the source; the horizontal pass pools those lines. Long windows share their work in both passes.
Tiles depend on the shape alone, so sums are taken in the same order at every thread count.

A spread is a pooling too. Vertically, a row merges the windows that hold it. Horizontally, the values are set a
stride apart among zeros, and pooled at stride 1.
"""

import math
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.pooling.window import LANES, LONGEST_CHAIN, SLACK, method_for
from opwright.backends.cpu.runtime.jobs import ceil_div, round_up
from opwright.core.dtypes import BY_NAME, DType, float16, float64
from opwright.loops.pooling import WindowLoop, Windows

ROWS_AT_ONCE = 8
_SHUFFLED_STRIDES = (2, 3, 4)
METHODS = [
    *((method, 0) for method in ("rows", "dots", "scan_rows", "scan_lanes")),
    *(("shuffles", stride) for stride in _SHUFFLED_STRIDES),
]

_TILE_BYTES = 12 << 10
_WINDOW_ELEMENTS = 4096
# A line of a vertical scan costs as much as this many taps, plus this many elements.
_SCAN_TAPS, _SCAN_ELEMENTS = 5, 640


class Sizes(NamedTuple):
    layout: Any
    elements: int
    outer: int
    height: int
    width: int
    inner: int
    row_length: int
    plane_length: int
    code: int
    """See `kernels/window_terms.py`."""
    ahead: int
    """How many bytes ahead to prefetch."""

    rows: int
    row_size: int
    row_stride: int
    row_dilation: int
    top: int
    scans: int
    period: int
    hop: int
    """If the vertical pass scans, a tile has every `period`th window, and those are `hop` taps apart."""

    windows: int
    size: int
    stride: int
    dilation: int
    left: int

    tile_planes: int
    tile_rows: int
    tile_lines: int
    tile_windows: int
    tile_columns: int
    tile_taps: int
    column_tiles: int
    tiles: int
    """In each group of planes."""
    run_stride: int
    steps: int
    """Strides in a line."""
    joins_lines: int
    """Whether to pool the lines as one, and drop the windows that straddle two."""
    pitch: int
    totals_pitch: int

    # Where the buffers lie in the scratch, which starts with a vector of padding.
    staged: int
    totals: int
    more: int
    running: int
    spare: int
    scanned: int
    shared: int
    rests: int
    end: int

    streaming: int = 0
    row_table: Any = 0
    row_head: int = 0
    row_cut: int = 0
    table: Any = 0
    head: int = 0
    cut: int = 0
    phases: Any = 0
    """For a spread, the first window and the number of windows that hold each row of the first stride."""
    spacing: int = 1


class Planes(NamedTuple):
    outer: int
    down: Windows
    across: Windows
    inner: int


def signed_like(dtype: DType) -> DType:
    return BY_NAME[f"int{8 * dtype.size}"]


def totals_type(task: str, dtype: DType) -> DType:
    return signed_like(dtype) if task == "max" else dtype.compute


def sums_type(dtype: DType, chain: int) -> DType:
    """For sums in which a term may pass through this many additions."""
    return float64 if chain > LONGEST_CHAIN else dtype.compute


def most_holders(windows: Windows) -> int:
    """At least as many as the windows that share an element."""
    return min(windows.overlap + 1, windows.size, windows.count)


def ordered_like(dtype: DType) -> DType:
    """The type whose kernels can order this one's elements too, given its `code_of`."""
    return signed_like(dtype) if dtype.kind != "float" else float16 if dtype.size == 2 else dtype


def code_of(dtype: DType) -> int:
    if dtype.kind != "float":
        return signed_like(dtype).limits[0] * (dtype.kind == "uint")
    return 2 * dtype.max_exponent + 1 << dtype.precision - 1


def _is_whole(windows: Windows) -> bool:
    """Whether there is one window, which holds and counts the whole axis."""
    everything = range(windows.width)
    return (
        windows.count == 1
        and windows.taps_within(0, 0, windows.width) == everything
        and windows.divisor(0) == len(everything) > 0
    )


def _spaced_out(windows: Windows) -> Windows:
    """For a single window any stride would do, and this one has no overlap."""
    return replace(windows, stride=windows.span) if windows.count == 1 else windows


def on_one_axis(loop: WindowLoop) -> Windows | None:
    """The windows over the pooled axes flattened, if they are windows there too."""
    down, across = loop.windows[0], loop.windows[-1]
    if len(loop.windows) == 1 or down == Windows.each_alone(1):
        return _spaced_out(across)
    if not _is_whole(across) or down.dilation > 1 or (down.left + down.size + down.stride) * across.width >> 56:
        return None
    width, size, stride, left, low, high = (
        each * across.width for each in (down.width, down.size, down.stride, down.left, *down.counted)
    )
    return _spaced_out(Windows(width, size, stride, 1, left, down.count, (low, min(high, 1 << 60))))


def planes_of(loop: WindowLoop) -> Planes:
    outer, inner, windows = loop.outer, loop.inner, on_one_axis(loop)
    if windows is None:
        return Planes(outer, loop.windows[0], loop.windows[1], inner)
    if inner >= LANES and windows.overlap <= ROWS_AT_ONCE:
        return Planes(outer, windows, Windows.each_alone(inner), 1)
    size, width = windows.size, windows.width
    if (windows.stride, windows.dilation, windows.left, windows.count * size) == (size, 1, 0, width):
        # The windows tile each row exactly, so the rows can run together.
        outer, windows = 1, Windows(outer * width, size, size, 1, 0, outer * windows.count, (0, outer * width))
    return Planes(outer, Windows.each_alone(1), windows, inner)


def evened(total: int, most: int, multiple: int = 1) -> int:
    """The size of equal parts that are about `most` at most."""
    return min(total, round_up(ceil_div(total, ceil_div(total, most)), multiple if most > multiple else 1))


def _method(across: Windows, columns: int, stride: int) -> str:
    if across.dilation == 1:
        # Short lines are joined, so even a few windows in each fill a vector.
        count = across.count if across.size > 48 else max(8, across.count)
        method = method_for(columns, across.size, stride, count)
    else:
        method = method_for(columns * across.dilation, across.overlap, 1, across.count)
        method = "shuffles" if method == "rows" and columns == 1 < stride else method
    if method == "shuffles" and stride not in _SHUFFLED_STRIDES:
        return "dots" if across.dilation == 1 else "rows"
    return method


def tiled(
    planes: Planes, dtype: DType, item: int, *, source_width: int | None = None, may_scan: bool = True
) -> tuple[Sizes, tuple[str, int]]:
    """The sizes for totals of `item` bytes, and the method of the horizontal pass."""
    outer, down, across, inner = planes
    budget, scans = (
        _TILE_BYTES // item,
        may_scan and (down.overlap - _SCAN_TAPS) * across.width * inner > _SCAN_ELEMENTS,
    )
    columns = min(inner, max(64, _WINDOW_ELEMENTS // across.span // (ROWS_AT_ONCE if scans else 1) & -32))
    # A scan takes as many taps at a time as its tile has windows to share them.
    longest = max(64, 2 * _WINDOW_ELEMENTS // columns)
    if _method(across, columns, across.stride).startswith("scan"):
        longest = max(longest, 2 * across.count * across.stride)
    taps = evened(across.size, (longest - 1) // across.dilation + 1)
    span = (taps - 1) * across.dilation + 1
    positions = max(
        budget // columns // (2 if scans else 1), span + min(3 * span, max(span, 1024)) * (span > across.stride), span
    )
    windows = evened(across.count, (positions - span) // across.stride + 1, LANES if columns < 8 else 1)
    if across.stride > 4 * span + 64 // columns:
        windows = 1  # Most positions lie in no window.
    stride = across.stride if windows > 1 else span
    method = _method(across, columns, stride)
    # A vertical scan writes lines from the last one up, so none may run into the next.
    steps = ceil_div((windows - 1) * stride + span + scans * ceil_div(16, columns), stride)
    pitch, straddlers = steps * stride * columns, steps - windows
    cost = span // 2 if method == "dots" else 8 * ceil_div(columns, 8) if method == "rows" and stride > 1 else columns

    common = math.gcd(down.stride, down.dilation)
    period, hop = (down.dilation // common, down.stride // common) if scans else (1, 0)
    lines = max(1, budget // pitch)
    rows = lines
    if scans:
        # Each tile merges the rows that its windows share, so tiles grow with the window to keep that cheap.
        rows = min(down.size // hop + 1, max(8 * lines, ceil_div(down.size, 4 * hop)))
    rows = evened(ceil_div(down.count, period), rows)
    tile_planes = evened(outer, max(1, lines // rows)) if rows == down.count else 1

    slides = method.startswith("scan")
    tile = tile_planes * rows * pitch + 2 * span * columns * slides + min(span, 8) * LANES
    spare = ceil_div(max(min(down.size, ROWS_AT_ONCE) * pitch, tile) * dtype.size, item)
    rests = taps * (1 if method == "scan_lanes" else LANES)
    buffers = [tile, tile, tile, pitch, spare, *(slides * each for each in (tile, across.dilation * columns, rests))]
    row_length = (across.width if source_width is None else source_width) * inner
    whole_rows = windows == across.count and columns == inner
    ahead = max(2048, whole_rows * min(down.stride, down.size, ROWS_AT_ONCE) * row_length * dtype.size)
    sizes = Sizes(
        *(0, outer * down.width * row_length, outer, down.width, across.width, inner, row_length),
        *(down.width * row_length, code_of(dtype), ahead),
        *(down.count, down.size, down.stride, down.dilation, down.left, scans, period, hop),
        *(across.count, across.size, across.stride, across.dilation, across.left),
        *(tile_planes, rows, tile_planes * rows, windows, columns, taps),
        ceil_div(inner, columns),
        ceil_div(down.count, rows * period) * period * ceil_div(across.count, windows) * ceil_div(inner, columns),
        *(stride, steps, straddlers * cost <= 2 * LANES, pitch, steps * columns),
        *accumulate((round_up(each + SLACK, 64) + LANES for each in buffers), initial=64),
    )
    return sizes, (method, stride if method == "shuffles" else 0)


def _divisor_table(windows: Windows, run: int, columns: int, dtype: DType) -> tuple[Any, int, int]:
    """Each window's divisor, repeated over the columns; and the start and length of the part that is left out.

    Most windows have the same divisor. Enough of those stay that `run` can be read from any window on.
    """
    (low, high), stride = windows.counted, windows.stride
    head = min(windows.count, max(0, ceil_div(low, stride)))
    cut = max(0, min(windows.count, (high - windows.span) // stride + 1) - head - run)
    numbers = np.arange(windows.count - cut)
    starts = (numbers + cut * (numbers >= head)) * stride
    first, end = ((-((starts - edge) // windows.dilation)).clip(0, windows.size) for edge in (low, high))
    table = np.ones(len(numbers) * columns + SLACK, dtype.numpy)
    table[:-SLACK] = (end - first).clip(1).repeat(columns)
    return table, head, cut


def divisor_tables(planes: Planes, run: int, columns: int, dtype: DType) -> dict[str, Any]:
    """Those of both axes, by the names that kernels' sizes give them."""
    tables = *_divisor_table(planes.down, 1, 1, dtype), *_divisor_table(planes.across, run, columns, dtype)
    return dict(zip(("row_table", "row_head", "row_cut", "table", "head", "cut"), tables, strict=True))
