"""Planning the spread of windows that abut, so that each value is only repeated.

A block takes some rows of windows, or a part of one long row. It lays a row's shares out in a line, and copies that to
each row that the windows hold.
"""

from typing import Any, NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.pooling.planes import Planes, divisor_tables, evened
from opwright.backends.cpu.runtime.jobs import ceil_div, job, should_stream
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.loops.pooling import Windows

LANES = 8

_LINE_ELEMENTS = 4096


class Sizes(NamedTuple):
    layout: Any
    lines: int
    rows: int
    height: int
    row_size: int
    top: int
    windows: int
    width: int
    size: int
    left: int
    inner: int
    tile_lines: int
    tile_windows: int
    window_tiles: int
    buffer: int
    streaming: int
    row_table: Any
    row_head: int
    row_cut: int
    table: Any
    head: int
    cut: int


def _abut(windows: Windows) -> bool:
    """Whether they do, each holds some of the axis, and at most a part of a stride is left over."""
    last = windows.start(windows.count - 1)
    in_step = windows.size == windows.stride and windows.dilation == 1 and 0 <= windows.left < windows.size
    return in_step and last < windows.width < last + 2 * windows.size


def variant(dtype: DType, pairs: bool) -> Variant:
    return Variant("pooling.abutting_kernel.spread", (dtype, pairs))


def suits(planes: Planes) -> bool:
    return _abut(planes.down) and _abut(planes.across) and planes.across.size * planes.inner <= _LINE_ELEMENTS


def prepare(planes: Planes, dtype: DType, source: Array) -> Step:
    outer, down, across, inner = planes
    windows, lines = evened(across.count, _LINE_ELEMENTS // (across.size * inner)), outer * down.count
    tile_lines = ceil_div(_LINE_ELEMENTS, down.size * across.width * inner) if windows == across.count else 1
    buffer, tiles = ((windows + 1) * across.size * tile_lines * inner + 4 * LANES), ceil_div(across.count, windows)
    result_bytes = outer * down.width * across.width * inner * dtype.size
    sizes = Sizes(
        *(layout_of(source), lines, down.count, down.width, down.size, down.left),
        *(across.count, across.width, across.size, across.left, inner, tile_lines, windows, tiles, buffer),
        should_stream(result_bytes, min(across.width, windows * across.size) * inner * dtype.size),
        **divisor_tables(planes, windows, inner, dtype.compute),
    )
    return job(
        variant(dtype, across.size == 2 and inner == 1),
        sizes,
        blocks=ceil_div(lines, tile_lines) * tiles,
        work=2 * result_bytes,
        scratch=3 * buffer * dtype.size,
    )
