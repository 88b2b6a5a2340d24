"""Planning a softmax. Lines that fit the cache are read once; longer ones are measured in segments, then read again."""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu import sum_order
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.reductions.tiling import (
    MOST_LANES,
    Phase,
    Tiling,
    column_lanes,
    even_width,
    in_phases,
    phase_job,
    tiled,
)
from opwright.backends.cpu.reductions.views import Source, View
from opwright.backends.cpu.runtime.jobs import Job, ceil_div
from opwright.backends.meta import Meta
from opwright.core.dtypes import float64
from opwright.core.symbols import greater, lesser
from opwright.loops.reductions import Softmax

_COST = 24
# For each line: its maximum, its sum in two parts, and the scale of its results.
_PARTS = 4


class Sizes(NamedTuple):
    tiling: Tiling
    phase: int


def _patch(view: View) -> tuple[int, int]:
    """Its length and its width."""
    widest = lesser(greater(MOST_LANES, sum_order.SOFTMAX_PATCH // view.length), sum_order.WIDEST_TILE)
    width = even_width(view.inner, widest)
    elements, tiles = view.length * width, view.rows * ceil_div(view.inner, width)
    is_small = elements <= 2 * sum_order.SOFTMAX_SEGMENT
    if is_small or (elements <= sum_order.SOFTMAX_READ_ONCE and tiles >= sum_order.ENOUGH_TILES):
        return view.length, width
    width = even_width(view.inner, 2 * MOST_LANES)
    return lesser(view.length, greater(MOST_LANES, sum_order.SOFTMAX_SEGMENT // width)), width


def prepare(loop: Softmax, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if not loop.source.size:
        return lambda source, out: None
    view, dtype = View.dense(*loop.source.around(loop.axis)), loop.source.dtype
    (length, width), lanes = _patch(view), column_lanes(dtype.compute, float64)
    tiling = tiled(Source.of(inputs[0], view), dtype.compute, lanes, width, parts=_PARTS, length=length)
    tiling = tiling.in_segments(ceil_div(view.length, length))
    variant = Variant("reductions.softmax_kernel.softmax", (dtype, loop.log, view.strategy))
    scratch = tiling.patches.room * (dtype.compute.size + dtype.size)

    def in_phase(phase: Phase) -> Job:
        return phase_job(variant, Sizes(tiling=tiling, phase=phase), _COST, scratch)

    if tiling.segments.total == 1:
        return in_phase(Phase.WHOLE)
    return in_phases(tiling, [in_phase(Phase.MEASURE), in_phase(Phase.MERGE), in_phase(Phase.APPLY)])


LOOPS = {Softmax: Planner(prepare)}
