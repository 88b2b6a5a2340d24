"""Planning the loops that need to know where each maximum is.

A block owns a region of the source: some planes, some rows of one, or a part of a single row. It finds the first
maximum of every window that touches the region, and acts on those that fall inside. So each element of a result has
one writer, which adds in a fixed order, and the positions are never stored.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.jobs import ceil_div, job, round_up
from opwright.backends.cpu.layout import layout_of
from opwright.backends.cpu.plans import small_planes
from opwright.backends.cpu.plans.planes import METHODS, ordered_like, planes_of, tiled
from opwright.backends.cpu.variants import Variant
from opwright.core.parameters import Array
from opwright.loops.window import WindowArgmax, WindowLoop, WindowPut, WindowTake

_ACTIONS: dict[type, str] = {WindowArgmax: "locate", WindowTake: "take", WindowPut: "put"}
_REGION_ELEMENTS = 16 << 10
_NARROW_POSITIONS = 1 << 31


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


def _variant(loop: WindowLoop, method: tuple[str, int]) -> Variant:
    action, dtype = _ACTIONS[type(loop)], loop.source.dtype
    return Variant("window_choices.choose", (action, dtype if action == "put" else ordered_like(dtype), *method))


def variants(loop: WindowLoop) -> list[Variant]:
    methods = [("taps", 0), *METHODS * (loop.source.dtype.size < 8)]
    return [small_planes.variant(loop), *(_variant(loop, method) for method in methods)]


def prepare(loop: WindowLoop, inputs: Sequence[Array], out: Array | None) -> Step:
    if not loop.source.size:
        return lambda *arrays: None
    if small_planes.suits(loop):
        return small_planes.prepare(loop, inputs)
    planes, dtype = planes_of(loop), loop.source.dtype
    sizes, method = tiled(planes, dtype, 8)
    if dtype.size == 8 or sizes.tile_planes * sizes.plane_length > _NARROW_POSITIONS:
        method = "taps", 0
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
    holds = dtype != dtype.compute if isinstance(loop, WindowPut) else regions.layout is not None
    held = sizes.tile_planes * part * unit * dtype.compute.size * holds
    return job(
        _variant(loop, method),
        [layout_of(inputs[0]), *sizes[1:], *regions],
        blocks=ceil_div(planes.outer, sizes.tile_planes) * parts,
        work=32 * loop.source.size,
        scratch=8 * sizes.end + held,
    )
