"""Planning the loops that need to know where each maximum is.

A block owns a region of the source: some planes, some rows of one, or a part of a single row. It finds the first
maximum of every window that touches the region, and acts on those that fall inside. So each element of a result has
one writer, which adds in a fixed order, and the positions are never stored.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.pooling import small_planes
from opwright.backends.cpu.pooling.planes import (
    METHODS,
    Planes,
    Sizes,
    most_holders,
    ordered_like,
    planes_of,
    sums_type,
    tiled,
)
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.loops.pooling import WindowArgmax, WindowLoop, WindowPut, WindowTake

INT128 = DType("int128", "int", 16)
"""For kernels alone: no tensor has it."""

_ACTIONS: dict[type, str] = {WindowArgmax: "locate", WindowTake: "take", WindowPut: "put"}
_REGION_ELEMENTS = 16 << 10
_NARROW_POSITIONS = 1 << 31
_BY_TAPS = "taps", 0
# No vector instruction compares totals of 16 bytes, so up to this many taps it is faster to keep their halves apart.
_MOST_TAPS = 40


class Regions(NamedTuple):
    """These follow the sizes of the tiles."""

    layout: Any
    """That of the values."""
    plane_length: int
    channels: int
    """With `plane_length`, as the caller sees them."""
    length: int
    span: int
    stride: int
    left: int
    unit: int
    """The axis that is cut into regions: its length, its windows, and the elements at each position."""
    part_length: int
    parts: int


def _sums_type(loop: WindowLoop) -> DType | None:
    chain = math.prod(map(most_holders, loop.windows))
    return sums_type(loop.source.dtype, chain) if isinstance(loop, WindowPut) else None


def _variant(loop: WindowLoop, item: int, method: tuple[str, int]) -> Variant:
    action, dtype = _ACTIONS[type(loop)], loop.source.dtype
    stored = dtype if action == "put" else ordered_like(dtype)
    return Variant("pooling.choices_kernel.choose", (action, stored, _sums_type(loop), item, *method))


def variants(loop: WindowLoop) -> list[Variant]:
    is_narrow = loop.source.dtype.size < 8
    items = [8] * is_narrow + [INT128.size] * (not is_narrow or loop.source.size > _NARROW_POSITIONS)
    scanning = [_variant(loop, item, method) for item in items for method in METHODS]
    return [small_planes.variant(loop), _variant(loop, 8, _BY_TAPS), *scanning]


def _tiled(planes: Planes, dtype: DType) -> tuple[Sizes, int, tuple[str, int]]:
    """The sizes, the bytes of a total, and the method. A total holds an element's rank and its position."""
    sizes, method = tiled(planes, dtype, 8)
    if dtype.size < 8 and sizes.tile_planes * sizes.plane_length <= _NARROW_POSITIONS:
        return sizes, 8, method
    if planes.down.size + planes.across.size <= _MOST_TAPS:
        return sizes, 8, _BY_TAPS
    sizes, method = tiled(planes, dtype, INT128.size)
    return sizes, INT128.size, method


def prepare(loop: WindowLoop, inputs: Sequence[Array], out: Array | None) -> Step:
    if not loop.source.size:
        return lambda *arrays: None
    if small_planes.suits(loop):
        return small_planes.prepare(loop, inputs)
    planes, dtype, sums = planes_of(loop), loop.source.dtype, _sums_type(loop)
    sizes, item, method = _tiled(planes, dtype)
    cut, unit = (planes.down, sizes.row_length) if sizes.height > 1 else (planes.across, planes.inner)
    # Windows that straddle two regions are searched twice.
    least = 4 * cut.span + 4 if cut.span > cut.stride or cut.left % cut.stride else 1
    part = min(cut.width, round_up(max(_REGION_ELEMENTS // unit, least), cut.stride))
    part = cut.width if sizes.tile_planes > 1 else part
    parts, plane_length = ceil_div(cut.width, part), loop.source.size // loop.outer
    regions = Regions(
        *(layout_of(inputs[1]) if inputs[1:] else None, plane_length, loop.inner),
        *(cut.width, cut.span, cut.stride, cut.left, unit, part, parts),
    )
    holds = sums != dtype if sums else regions.layout is not None
    held = sizes.tile_planes * part * unit * (sums or dtype.compute).size * holds
    return job(
        _variant(loop, item, method),
        [layout_of(inputs[0]), *sizes[1:], *regions],
        blocks=ceil_div(planes.outer, sizes.tile_planes) * parts,
        work=4 * item * (loop.source.size + planes.outer * sizes.rows * sizes.windows * sizes.inner),
        scratch=item * sizes.end + held,
    )
