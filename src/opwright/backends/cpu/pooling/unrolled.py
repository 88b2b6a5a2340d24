"""Planning small windows, whose taps are unrolled so that one pass goes from the source to the result.

A line is a row of results, or a part of a long one. A block is some whole lines, or one such part.
"""

from typing import Any, NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.pooling.planes import Planes, code_of, divisor_tables, evened, signed_like, totals_type
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.loops.pooling import Windows

PIXELS = 4
"""How many windows of few columns go together."""

_MOST_TAPS = 25
_MOST_ALONG_AN_AXIS = 8
_LONGEST_DOT = 256
_LINE_ELEMENTS = 8 << 10
_BLOCK_ELEMENTS = 16 << 10


class Form(NamedTuple):
    """What is compiled in."""

    method: str
    """What the lanes of a vector are.

    "runs": adjacent results at stride 1. "columns": some of a window's columns, or for "pixels" all of them.
    "shuffles": windows of one column at a small stride, or "spaced" if they are dilated. "dots": a window's taps.
    """
    rows: int
    fresh_rows: int
    """Those that the line before did not read."""
    taps: int
    """For dots, the number of vectors of them."""
    stride: int
    """That of shuffles, and otherwise 1."""
    lanes: int
    pads_rows: bool
    pads: bool


class Sizes(NamedTuple):
    """Distances are in elements."""

    layout: Any
    elements: int
    height: int
    row_length: int
    rows: int
    row_stride: int
    row_dilation: int
    top: int
    lines: int
    windows: int
    inner: int
    size: int
    stride: int
    left: int
    advance: int
    """From one window to the next."""
    step: int
    """From one tap to the next."""
    tile_lines: int
    tile_windows: int
    window_tiles: int
    extent: int
    """How much of a row a line may read."""
    ahead: int
    code: int
    streaming: int
    padding: Any = 0
    """A row that changes no result."""
    mask: Any = 0
    """Negative for `extent` elements on either side of a row, whose middle is left out if it is longer than that."""
    row_table: Any = 0
    row_head: int = 0
    row_cut: int = 0
    table: Any = 0
    head: int = 0
    cut: int = 0


def _has_pads(windows: Windows) -> bool:
    return windows.left > 0 or windows.start(windows.count - 1) + windows.span > windows.width


def form_for(task: str, dtype: DType, planes: Planes) -> Form | None:
    """None if the windows are too large."""
    _, down, across, inner = planes
    widest = 64 // totals_type(task, dtype).size

    def form(method: str, run: int, most: int = widest, taps: int = across.size, stride: int = 1) -> Form:
        lanes, fresh = min(most, 1 << (run - 1).bit_length()), min(down.size, down.stride)
        if 8 * round_up(run, lanes) > 9 * round_up(run, max(1, lanes // 2)) and run > lanes:
            lanes //= 2  # Too much of the last vector would be wasted.
        return Form(method, down.size, fresh, taps, stride, lanes, _has_pads(down), _has_pads(across))

    if down.size == inner == across.dilation == 1 and 8 < across.size <= _LONGEST_DOT and not _has_pads(across):
        return form("dots", 8, 8, ceil_div(across.size, 8)) if 8 < across.stride <= _LONGEST_DOT else None
    if max(down.size, across.size) > _MOST_ALONG_AN_AXIS or down.size * across.size > _MOST_TAPS:
        return None
    if max(across.span, across.stride) * inner > _LINE_ELEMENTS:
        return None
    if across.stride == 1:
        return form("runs", max(8, across.count * inner))
    if inner == 1 and across.stride <= _MOST_ALONG_AN_AXIS:
        method, most = "shuffles" if across.dilation == 1 else "spaced", widest if across.stride == 2 else widest // 2
        return form(method, max(4, across.count), most, stride=across.stride)
    return form("pixels" if inner <= widest else "columns", inner)


def _with_padding(sizes: Sizes, task: str, dtype: DType, planes: Planes) -> Sizes:
    parts = sizes.extent, min(sizes.row_length, sizes.extent), sizes.extent
    if task == "max":
        keys, lowest = signed_like(dtype), dtype.limits[0] if dtype.kind != "float" else -np.inf
        mask = np.array([*keys.limits, keys.limits[0]], keys.numpy).repeat(parts)
        return sizes._replace(padding=np.full(sizes.extent, lowest, dtype.numpy), mask=mask)
    sizes = sizes._replace(**divisor_tables(planes, sizes.tile_windows, planes.inner, dtype.compute))
    return sizes._replace(
        padding=np.zeros(sizes.extent, dtype.numpy), mask=np.array([-1, 0, -1], dtype.numpy).repeat(parts)
    )


def prepare(variant: Variant, dtype: DType, planes: Planes, source: Array) -> Step:
    (outer, down, across, inner), (task, _, form) = planes, variant.constants
    advance, step, row_length = across.stride * inner, across.dilation * inner, across.width * inner
    windows = evened(across.count, _LINE_ELEMENTS // advance, 64 if inner < 8 else 1)
    overrun = {"dots": 8 * advance, "pixels": PIXELS * advance}.get(form.method, 0) + form.lanes * form.stride
    extent = windows * advance + (across.size - 1) * step + overrun
    whole, lines = windows == across.count, outer * down.count
    tile_lines = min(lines, ceil_div(_BLOCK_ELEMENTS, windows * advance * form.fresh_rows)) if whole else 1
    result_bytes = lines * across.count * inner * dtype.size
    streaming = should_stream(result_bytes)
    sizes = Sizes(
        *(layout_of(source), outer * down.width * row_length, down.width, row_length),
        *(down.count, down.stride, down.dilation, down.left, lines),
        *(across.count, inner, across.size, across.stride, across.left, advance, step),
        *(tile_lines, windows, ceil_div(across.count, windows), extent),
        max(2048, whole * form.fresh_rows * row_length * dtype.size),
        *(code_of(dtype), streaming),
    )
    if form.pads_rows or form.pads:
        sizes = _with_padding(sizes, task, dtype, planes)
    return job(
        variant,
        sizes,
        blocks=ceil_div(lines, tile_lines) * sizes.window_tiles,
        work=2 * (sizes.elements * dtype.size + result_bytes),
        scratch=(form.rows * extent + streaming * tile_lines * windows * inner) * dtype.size,
    )
