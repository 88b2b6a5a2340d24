"""Planning the transpose of a pooling.

Cut the padded axis into strides, and let a window be `whole` strides and `extra` positions more. Every position
of a stride then lies in the last `whole` windows that have begun, and its first `extra` lie in one more. So this
is a sum of windows at stride 1 over the values, each of which is then repeated along a stride.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.pooling.window import SHUFFLED_STRIDES, method_for, scratch_elements, tiled
from opwright.backends.cpu.runtime.jobs import ceil_div, job, should_stream
from opwright.core.parameters import Array
from opwright.loops import WindowSpread

_BLOCK_ELEMENTS = 32 << 10
_REPEATS = (1, *SHUFFLED_STRIDES)


class SpreadSizes(NamedTuple):
    """These follow the sizes of the sum."""

    width: int
    extra: int
    skipped: int
    """Positions of the first stride that are padding."""


def _variant(loop: WindowSpread, method: str, repeat: int) -> Variant:
    return Variant("pooling.spread_kernel.spread", (loop.source.dtype, method, repeat))


def variants(loop: WindowSpread) -> list[Variant]:
    by_lanes = [_variant(loop, method, repeat) for method in ("rows", "scan_lanes") for repeat in (0, *_REPEATS)]
    return [*by_lanes, _variant(loop, "scan_rows", 0)]


def prepare(loop: WindowSpread, inputs: Sequence[Array], out: Array | None) -> Step:
    outer, count, inner = loop.source.around(loop.axis)
    (windows,), dtype, width = loop.windows, loop.source.dtype, loop.windows[0].width
    if not outer * width * inner:
        return lambda *arrays: None
    whole, extra = divmod(windows.size, windows.stride)
    first, skipped = divmod(windows.left, windows.stride)
    strides = ceil_div(skipped + width, windows.stride)
    method = method_for(inner, whole, 1, strides).replace("dots", "rows")
    sizes = tiled(method, windows, outer, count, inner, strides, whole, 1, whole - 1 - first)
    tile = sizes.tile_windows
    if method == "rows":
        tile = min(tile, ceil_div(_BLOCK_ELEMENTS, windows.stride * sizes.tile_columns))
    result_bytes = outer * width * inner * dtype.size
    repeat = windows.stride if inner == 1 and windows.stride in _REPEATS else 0
    run = inner if inner > 1 else math.gcd(skipped, width, *((64,) if repeat else (windows.stride, extra)))
    streaming = should_stream(result_bytes, run * dtype.size)
    sizes = sizes._replace(tile_windows=tile, window_tiles=ceil_div(strides, tile), streaming=streaming)
    return job(
        _variant(loop, method, repeat),
        [layout_of(inputs[0]), *sizes[1:], *SpreadSizes(width, extra, skipped)],
        blocks=outer * sizes.window_tiles * sizes.column_tiles,
        work=2 * (loop.source.nbytes + result_bytes),
        scratch=scratch_elements(method, sizes) * dtype.compute.size,
    )
