"""Planning small windows, whose taps are unrolled so that one pass goes from the source to the result.

A line is a row of results, or a part of a long one. A block is some whole lines, or one such part.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.pooling.planes import (
    Axis,
    Counted,
    Planes,
    Source,
    axis_of,
    counted_of,
    evened,
    kernel_type,
    source_of,
)
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser
from opwright.loops.pooling import WindowReduce, Windows

PIXELS = 4
"""How many windows of few columns go together."""

_MOST_TAPS = 25
_MOST_ALONG_AN_AXIS = 8
_LONGEST_DOT = 256
_LINE_ELEMENTS = 8 << 10
_BLOCK_ELEMENTS = 16 << 10
_LONGEST_EXTENT = 8 * _LINE_ELEMENTS - 1
"""Two lines at most, a window's span, and what `PIXELS` strides or a vector overrun. Offsets then fit 16 bits."""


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
    """0 for dots, which loop over theirs: the window may be a whole plane, whose size varies."""
    stride: int
    """That of shuffles, and otherwise 1."""
    lanes: int
    pads_rows: bool
    pads: bool


class Tiling(NamedTuple):
    """What a block has."""

    lines: int
    windows: int
    window_tiles: int
    extent: int
    """How many elements of a row a line may read."""
    ahead: int
    """How many bytes ahead to prefetch."""


class Sizes(NamedTuple):
    source: Source
    down: Axis
    across: Axis
    counted: Counted
    tile: Tiling
    padding: Address
    """A row that changes no result."""
    streaming: int


def _has_pads(windows: Windows) -> bool:
    return windows.left > 0 or windows.start(windows.count - 1) + windows.span > windows.width


def _lanes(run: int, most: int) -> int:
    """For runs of this many results."""
    lanes = most
    while lanes > 1 and run <= lanes // 2:
        lanes //= 2
    wastes_much = run > lanes > 1 and 8 * round_up(run, lanes) > 9 * round_up(run, lanes // 2)
    return lanes // 2 if wastes_much else lanes


def form_for(loop: WindowReduce, planes: Planes) -> Form | None:
    """None if the windows are too large."""
    (_, down, across, inner), dtype = planes, loop.source.dtype
    widest = 64 // (dtype.compute if loop.averages else dtype).size

    def form(method: str, lanes: int, taps: int = across.size, stride: int = 1) -> Form:
        return Form(
            method=method,
            rows=int(down.size),
            fresh_rows=int(lesser(down.size, down.stride)),
            taps=int(taps),
            stride=int(stride),
            lanes=lanes,
            pads_rows=_has_pads(down),
            pads=_has_pads(across),
        )

    if not loop.source.size:
        return None
    if down.size == inner == across.dilation == 1 and 8 < across.size <= _LONGEST_DOT and not _has_pads(across):
        return form("dots", 8, taps=0) if 8 < across.stride <= _LONGEST_DOT else None
    if greater(down.size, across.size) > _MOST_ALONG_AN_AXIS or down.size * across.size > _MOST_TAPS:
        return None
    if greater(across.span, across.stride) > _LINE_ELEMENTS // inner:
        return None
    if across.stride == 1:
        return form("runs", _lanes(greater(8, across.count * inner), widest))
    if inner == 1 and across.stride <= _MOST_ALONG_AN_AXIS:
        lanes = _lanes(greater(4, across.count), widest if across.stride == 2 else widest // 2)
        return form("shuffles" if across.dilation == 1 else "spaced", lanes, stride=across.stride)
    return form("pixels" if inner <= widest else "columns", _lanes(inner, widest))


@cache
def _padding_row(dtype: DType, means: bool) -> Array:
    if means:
        return np.zeros(_LONGEST_EXTENT, dtype.numpy)
    return np.full(_LONGEST_EXTENT, -np.inf if dtype.kind == "float" else dtype.limits[0], dtype.numpy)


def prepare(loop: WindowReduce, planes: Planes, form: Form, x: Meta) -> Step:
    (outer, down, across, inner), dtype, means = planes, loop.source.dtype, loop.averages
    source = source_of(x, dtype, planes=outer, height=down.width, width=across.width, inner=inner)
    advance, lines = across.stride * inner, outer * down.count
    windows = evened(across.count, _LINE_ELEMENTS // advance, 64 if inner < 8 else 1)
    overrun = {"dots": 8, "pixels": PIXELS}.get(form.method, 0) * advance + form.lanes * form.stride
    tile_lines, ahead = 1, PREFETCH_BYTES // 2
    if windows == across.count:
        tile_lines = lesser(lines, ceil_div(_BLOCK_ELEMENTS, windows * advance * form.fresh_rows))
        ahead = greater(ahead, source.row_length * (form.fresh_rows * dtype.size))
    tile = Tiling(
        lines=tile_lines,
        windows=windows,
        window_tiles=ceil_div(across.count, windows),
        extent=windows * advance + (across.span - 1) * inner + overrun,
        ahead=ahead,
    )
    result_bytes = lines * across.count * inner * dtype.size
    streaming = should_stream(result_bytes)
    return job(
        Variant("pooling.unrolled_kernel.pool", (means, kernel_type(loop), form)),
        Sizes(
            source=source,
            down=axis_of(down),
            across=axis_of(across),
            counted=counted_of(down, across),
            tile=tile,
            padding=_padding_row(dtype, means) if form.pads_rows else None,
            streaming=streaming,
        ),
        blocks=ceil_div(lines, tile_lines) * tile.window_tiles,
        work=2 * (x.nbytes + result_bytes),
        scratch=(form.rows * tile.extent + streaming * tile_lines * windows * inner) * dtype.size,
    )
