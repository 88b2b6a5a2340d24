"""Planning windows of any size, an axis at a time.

The work goes in tiles of windows. The *vertical pass* merges the source rows of each row of windows into a padded
*line* in the scratch. The *horizontal pass* pools those lines by one of the methods of `lines_kernel.py`. Windows that
overlap much share their work by scans, in both passes. Tiles depend on the shape alone, and so does the order of a sum.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.pooling.planes import (
    LANES,
    ROWS_AT_ONCE,
    Axis,
    Counted,
    Planes,
    Source,
    axis_of,
    counted_of,
    evened,
    kernel_type,
    most_holders,
    signed_like,
    source_of,
    sums_type,
    task_of,
)
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.sum_order import POOLING_LINE_CHAIN, POOLING_TILE_BYTES, POOLING_WINDOW_ELEMENTS
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, float32, int64
from opwright.core.symbols import greater, lesser
from opwright.loops.pooling import WindowLoop, WindowPut, WindowReduce, Windows

INT128 = DType("int128", "int", 16)
"""For kernels alone: no tensor has it."""
SLACK = 9 * LANES
"""Elements that a vector loop may run past the end of a line."""

_MOST_SHUFFLED_STRIDE = 8
_LONGEST_JOINED_LINE = 512
_STREAMED_RUN_BYTES = 2048
_SPREAD_TILE_ELEMENTS = 32 << 10
_REPEATED_ELEMENTS = 4096
_REGION_ELEMENTS = 16 << 10
_NARROW_POSITIONS = 1 << 31


class Method(NamedTuple):
    """Of the horizontal pass."""

    name: str
    stride: int = 0
    """That of "shuffles"."""

    @property
    def scans(self) -> bool:
        return self.name.startswith("scan")


class Tiling(NamedTuple):
    """The most that a tile has of each. Only tiles of whole planes' height have several planes."""

    planes: int
    rows: int
    windows: int
    columns: int
    taps: int
    """A longer window goes through the scratch in several runs of taps."""
    column_tiles: int
    tiles: int
    """For each group of planes."""


class Vertical(NamedTuple):
    is_copy: int
    """Whether each row of the source becomes a line as it is."""
    scans: int
    period: int
    hop: int
    """A tile has every `period`th row of windows. In a scan, those start `hop` taps apart."""
    ahead: int
    """How many bytes ahead to prefetch."""


class Lines(NamedTuple):
    stride: int
    """From one window of a line to the next."""
    steps: int
    """Strides in a line."""
    pitch: int
    totals_pitch: int
    joined: int
    """Whether to pool a tile's lines as one, and drop the windows that straddle two."""


class Buffers(NamedTuple):
    """Where each lies in the scratch, which starts with a vector of padding."""

    lines: int
    totals: int
    carried: int
    """The totals of earlier runs of taps."""
    spare: int
    """For elements as the tensors have them."""
    running: int
    divisors: int
    scanned: int
    shared: int
    rests: int
    end: int


class Sizes(NamedTuple):
    """Those of the two passes."""

    source: Source
    down: Axis
    across: Axis
    tile: Tiling
    vertical: Vertical
    lines: Lines
    buffers: Buffers

    @property
    def plane_groups(self) -> int:
        return ceil_div(self.source.planes, self.tile.planes)


def _method(across: Windows, columns: int, stride: int) -> Method:
    # Short lines are joined, so even a few short windows in each fill a vector.
    count = across.count if across.size > 48 else greater(8, across.count)
    is_dilated = across.dilation > 1
    overlap = across.overlap if is_dilated else lesser(across.size // stride, count)
    step = columns * across.dilation
    if step > 1 and overlap > 8 and overlap * step > 128:
        return Method("scan_rows")
    if step == 1 and overlap > 48:
        return Method("scan_lanes")
    if step == 1 and count < 8 < across.size:
        return Method("dots")
    if columns > 1 or stride == 1:
        return Method("rows")
    if stride <= _MOST_SHUFFLED_STRIDE:
        return Method("shuffles", int(stride))
    return Method("rows" if is_dilated else "dots")


def _taps_at_once(across: Windows, columns: int, method: Method, totals: DType) -> int:
    longest = greater(64, 2 * POOLING_WINDOW_ELEMENTS // columns)
    if method.scans:
        # A scan takes as many taps at a time as its tile has windows to share them.
        longest = greater(longest, 2 * across.count * across.stride)
    most = (longest - 1) // across.dilation + 1
    if totals == float32 and not method.scans:
        partial_sums = LANES if method.name == "dots" else (across.dilation == 1 and method.stride) or 1
        most = lesser(most, POOLING_LINE_CHAIN * partial_sums)
    return evened(across.size, most)


def _windows_at_once(across: Windows, columns: int, span: int, room: int, method: Method) -> int:
    """For lines of about `room` positions."""
    if across.stride > 4 * span + 64 // columns:
        return 1  # Most positions lie in no window.
    # Where windows overlap, neighbouring tiles read the same positions, which must not be most of a line.
    least_reach = lesser(3 * span, greater(span, 1024)) if span > across.stride else 0
    most = greater(room - span, least_reach) // across.stride + 1
    if method.name == "scan_rows" and across.stride == 1:
        return evened(across.count, most, span - 1)  # A scan finds that many at a time.
    return evened(across.count, most, LANES if columns < 8 else 1)


def _lines(windows: int, columns: int, positions: int, stride: int, method: Method) -> Lines:
    steps = ceil_div(positions, stride)
    pitch = steps * stride * columns
    if method.name == "dots":
        window_cost = (positions - (windows - 1) * stride) // 2
    else:
        window_cost = round_up(columns, 8) if method.name == "rows" and stride > 1 else columns
    joined = pitch <= _LONGEST_JOINED_LINE and (steps - windows) * window_cost <= 2 * LANES
    return Lines(stride=stride, steps=steps, pitch=pitch, totals_pitch=steps * columns, joined=joined)


def _buffers(tile: Tiling, lines: Lines, span: int, method: Method, *, rows: int, carries: bool) -> Buffers:
    """`rows` of the source are read at once."""
    all_lines = tile.planes * tile.rows * lines.pitch + method.scans * 2 * span * tile.columns
    lengths = Buffers(
        lines=all_lines,
        totals=all_lines,
        carried=2 * tile.planes * tile.rows * lines.totals_pitch * carries,
        spare=greater(rows * lines.pitch, all_lines),
        running=lines.pitch,
        divisors=lines.pitch,
        scanned=all_lines * (method.scans and lines.stride > 1),
        shared=lines.pitch * (method.name == "scan_rows"),
        rests=tile.taps * {"scan_lanes": 1, "scan_rows": LANES}.get(method.name, 0),
        end=0,
    )
    # An odd number of vectors apart, buffers do not compete for the same sets of the cache.
    return Buffers._make(accumulate(((each + 2 * SLACK & -64) + LANES for each in lengths[:-1]), initial=64))


def _tiled(
    planes: Planes,
    source: Source,
    item: int,
    totals: DType,
    *,
    room: int,
    may_scan: bool = True,
    may_copy: bool = True,
    lead: int = 0,
) -> tuple[Sizes, Method]:
    """For elements of `item` bytes, and tiles of about `room` totals. Each line has `lead` more positions."""
    outer, down, across, inner = planes
    # A line of a vertical scan costs as much as 5 taps and 640 elements.
    scans = may_scan and (down.overlap - 5) * across.width * inner > 640
    columns = lesser(inner, greater(64, POOLING_WINDOW_ELEMENTS // across.span // (ROWS_AT_ONCE if scans else 1) & -32))
    method = _method(across, columns, across.stride)
    taps = _taps_at_once(across, columns, method, totals)
    span = (taps - 1) * across.dilation + 1
    # Dots are much quicker than a tile is to set up.
    line_room = room // 2 if scans else 4 * room if method.name == "dots" else room
    windows = _windows_at_once(across, columns, span, line_room // columns, method)
    stride = across.stride if across.stride == 1 or windows > 1 else span
    method = _method(across, columns, stride)
    # A vertical scan writes lines from the last one up, so none may run into the next.
    margin = lead + scans * ceil_div(16, columns)
    lines = _lines(windows, columns, (windows - 1) * stride + span + margin, stride, method)

    period, hop = (down.dilation // down.grid, down.stride // down.grid) if scans else (1, 0)
    rows = lines_in_room = greater(1, room // lines.pitch)
    if scans:
        # Each tile merges the rows that its windows share, so tiles grow with the window to keep that cheap.
        rows = lesser(down.size // hop + 1, greater(8 * lines_in_room, ceil_div(down.size, 4 * hop)))
    rows = evened(ceil_div(down.count, period), rows)
    column_tiles = ceil_div(inner, columns)
    tile = Tiling(
        planes=evened(outer, greater(1, lines_in_room // rows)) if rows == down.count else 1,
        rows=rows,
        windows=windows,
        columns=columns,
        taps=taps,
        column_tiles=column_tiles,
        tiles=ceil_div(down.count, rows * period) * period * ceil_div(across.count, windows) * column_tiles,
    )

    rows_read, ahead = lesser(down.size, ROWS_AT_ONCE), PREFETCH_BYTES // 2
    if windows == across.count and column_tiles == 1:
        ahead = greater(ahead, lesser(down.stride, rows_read) * source.row_length * item)
    is_copy = may_copy and down == Windows.each_alone(down.width) and column_tiles == 1
    return Sizes(
        source=source,
        down=axis_of(down),
        across=axis_of(across),
        tile=tile,
        vertical=Vertical(is_copy=is_copy, scans=scans, period=period, hop=hop, ahead=ahead),
        lines=lines,
        buffers=_buffers(tile, lines, span, method, rows=rows_read, carries=taps < across.size),
    ), method


def _source(loop: WindowLoop, planes: Planes, x: Meta) -> Source:
    outer, down, across, inner = planes
    return source_of(x, loop.source.dtype, planes=outer, height=down.width, width=across.width, inner=inner)


def _sums_type(dtype: DType, terms_down: int, terms_across: int) -> DType:
    """The two passes add one after the other, and the horizontal one carries its long sums in float64."""
    return sums_type(dtype, terms_down + lesser(terms_across, POOLING_LINE_CHAIN))


class PoolSizes(NamedTuple):
    passes: Sizes
    counted: Counted
    streaming: int


def prepare_pool(loop: WindowReduce, planes: Planes, x: Meta) -> Step:
    (outer, down, across, inner), dtype = planes, loop.source.dtype
    totals = signed_like(dtype)
    if loop.averages:
        totals = _sums_type(dtype, lesser(down.size, down.width), lesser(across.size, across.width))
    room = POOLING_TILE_BYTES // totals.size
    sizes, method = _tiled(planes, _source(loop, planes, x), dtype.size, totals, room=room)
    results, tile = outer * down.count * across.count * inner, sizes.tile
    streaming = should_stream(results * dtype.size) and _adjacent_results(sizes) * dtype.size >= _STREAMED_RUN_BYTES
    counts = sizes.buffers.totals - sizes.buffers.lines if loop.skip_nan and loop.averages else 0
    return job(
        Variant("pooling.separable_kernel.pool", (kernel_type(loop), totals, method, loop.skip_nan)),
        PoolSizes(passes=sizes, counted=counted_of(down, across), streaming=streaming),
        blocks=sizes.plane_groups * tile.tiles,
        work=(2 if sizes.vertical.is_copy else 3) * (x.size + results) * totals.size,
        scratch=(sizes.buffers.end + counts) * totals.size,
    )


def _adjacent_results(sizes: Sizes) -> int:
    """How many a tile writes in one run."""
    tile = sizes.tile
    if tile.column_tiles > 1:
        return tile.columns
    has_whole_rows = tile.windows == sizes.across.windows and sizes.vertical.period == 1
    return tile.windows * tile.columns * (tile.planes * tile.rows if has_whole_rows else 1)


class Repeats(NamedTuple):
    """How the totals of a spread become one axis of its result.

    Cut the padded axis into strides, and let a window be `whole` strides and `extra` positions. Each position of a
    stride lies in the last `whole` windows that have begun, and the first `extra` lie in one more, the *lead*. So a
    spread pools the values at stride 1, and repeats each total along a stride.

    Dilated windows have no such runs. Their values are set `spacing` apart among zeros, and nothing is repeated.
    """

    width: int
    stride: int
    whole: int
    extra: int
    skipped: int
    """Positions of the first stride that are padding."""
    spacing: int


class SpreadSizes(NamedTuple):
    passes: Sizes
    counted: Counted
    down: Repeats
    across: Repeats
    row_hop: int
    """Of a vertical window's taps, every `row_hop`th meets a value."""
    piece: int
    """The positions that are repeated at a time."""
    piece_buffer: int
    """Where they go. Between the passes' buffers and this is room for a copy of the lines."""
    streaming: int


def _transposed(windows: Windows) -> tuple[Windows, Repeats]:
    """The windows over the values, and how their totals repeat."""
    width, size, stride = windows.width, windows.size, windows.stride
    if windows.dilation > 1:
        spaced = greater(0, (windows.count - 1) * stride + 1)
        pooled = Windows(spaced, size, 1, windows.dilation, windows.span - 1 - windows.left, width, (0, 0))
        return pooled, Repeats(width=width, stride=1, whole=size, extra=0, skipped=0, spacing=stride)
    (whole, extra), (first, skipped) = divmod(size, stride), divmod(windows.left, stride)
    taps = greater(whole, 1)
    pooled = Windows(windows.count, taps, 1, 1, taps - 1 - first, ceil_div(skipped + width, stride), (0, 0))
    return pooled, Repeats(width=width, stride=stride, whole=whole, extra=extra, skipped=skipped, spacing=1)


def prepare_spread(loop: WindowLoop, planes: Planes, x: Meta) -> Step:
    (outer, down, across, inner), dtype = planes, loop.source.dtype
    totals = _sums_type(dtype, most_holders(down), most_holders(across))
    (over_rows, rows), (over_columns, positions) = _transposed(down), _transposed(across)
    has_lead = rows.extra > 0
    # The rows that have a lead get lines of their own.
    over_rows = Windows(
        width=down.count,
        size=ceil_div(down.size, down.stride // down.grid),
        stride=1,
        dilation=down.dilation // down.grid,
        left=over_rows.left,
        count=over_rows.count * (1 + has_lead),
        counted=(0, down.count),
    )
    room = lesser(POOLING_TILE_BYTES // totals.size, _SPREAD_TILE_ELEMENTS // rows.stride // positions.stride + 1)
    sizes, method = _tiled(
        Planes(outer, over_rows, over_columns, inner),
        source_of(x, dtype, planes=outer, height=down.count, width=across.count, inner=inner),
        dtype.size,
        totals,
        room=room,
        may_scan=down.stride == 1,
        may_copy=not has_lead and rows.spacing == 1,
        lead=lesser(positions.extra, 1),
    )
    columns, result_bytes = sizes.tile.columns, outer * down.width * across.width * inner * dtype.size
    piece = ceil_div(_REPEATED_ELEMENTS, columns)
    piece_buffer = sizes.buffers.end + (sizes.buffers.totals - sizes.buffers.lines) * lesser(positions.extra, 1)
    run = lesser(across.width, piece, sizes.tile.windows * positions.stride) * inner if columns == inner else columns
    shuffled = int(positions.stride) if columns == 1 and 1 < positions.stride <= _MOST_SHUFFLED_STRIDE else 0
    return job(
        Variant("pooling.spread_kernel.spread", (dtype, totals, method, shuffled)),
        SpreadSizes(
            passes=sizes,
            counted=counted_of(down, across),
            down=rows,
            across=positions,
            row_hop=down.stride // down.grid,
            piece=piece,
            piece_buffer=piece_buffer,
            streaming=should_stream(result_bytes, run * dtype.size),
        ),
        blocks=sizes.plane_groups * sizes.tile.tiles,
        work=3 * x.size * totals.size + 2 * result_bytes,
        scratch=piece_buffer * totals.size + (piece * columns + SLACK) * dtype.size,
    )


class Regions(NamedTuple):
    """Each block of an argmax owns a region of the source: some planes, some rows of one, or a part of a single row.

    It finds the first maximum of every window that touches the region, and acts on those that fall inside. So each
    element of a result has one writer, which adds in a fixed order, and the positions are never stored.
    """

    width: int
    span: int
    stride: int
    left: int
    """These describe the axis that is cut."""
    unit: int
    """The elements at each of its positions."""
    part_length: int
    parts: int


class ArgmaxSizes(NamedTuple):
    passes: Sizes
    regions: Regions
    values_layout: Address
    plane_length: int
    channels: int
    """With `plane_length`, as the caller sees them."""


def _regions(planes: Planes, sizes: Sizes) -> Regions:
    cut, unit = (planes.down, sizes.source.row_length) if planes.down.width > 1 else (planes.across, planes.inner)
    part = cut.width
    if sizes.tile.planes == 1:
        # Windows that straddle two regions are searched twice.
        least = 4 * cut.span + 4 if cut.span > cut.stride or cut.left % cut.stride else 1
        part = lesser(part, round_up(greater(_REGION_ELEMENTS // unit, least), cut.stride))
    return Regions(
        width=cut.width,
        span=cut.span,
        stride=cut.stride,
        left=cut.left,
        unit=unit,
        part_length=part,
        parts=ceil_div(cut.width, part),
    )


def prepare_argmax(loop: WindowLoop, planes: Planes, inputs: Sequence[Meta]) -> Step:
    """A total holds an element's rank above its position in the tile's planes."""
    (outer, down, across, inner), dtype = planes, loop.source.dtype
    source = _source(loop, planes, inputs[0])
    for totals in (int64, INT128)[dtype.size == 8 :]:
        sizes, method = _tiled(planes, source, dtype.size, totals, room=POOLING_TILE_BYTES // 8)
        if totals == INT128 or sizes.tile.planes * source.plane_length <= _NARROW_POSITIONS:
            break
    regions, values_layout = _regions(planes, sizes), layout_of(inputs[1]) if inputs[1:] else None
    sums = sums_type(dtype, math.prod(map(most_holders, loop.windows))) if isinstance(loop, WindowPut) else None
    copies_region = sums != dtype if sums else values_layout is not None
    region_bytes = sizes.tile.planes * regions.part_length * regions.unit * (sums or dtype.compute).size
    return job(
        Variant("pooling.argmax_kernel.argmax", (task_of(loop), kernel_type(loop), totals, sums, method)),
        ArgmaxSizes(
            passes=sizes,
            regions=regions,
            values_layout=values_layout,
            plane_length=source.elements // loop.outer,
            channels=loop.inner,
        ),
        blocks=sizes.plane_groups * regions.parts,
        work=4 * totals.size * (source.elements + outer * down.count * across.count * inner),
        scratch=sizes.buffers.end * totals.size + region_bytes * copies_region,
    )
