"""Planning a softmax. Lines that fit the cache are read once; longer ones are measured in segments, then read again."""

from collections.abc import Sequence
from typing import get_args

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import grain_of, layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.reductions.fold_steps import in_phases, phase_job
from opwright.backends.cpu.reductions.tiling import SLACK, Phase, column_lanes, even_width, tiled
from opwright.backends.cpu.reductions.views import Strategy, View
from opwright.backends.cpu.runtime.jobs import ceil_div
from opwright.core.dtypes import float64
from opwright.core.parameters import Array
from opwright.loops.reductions import Softmax

# In elements.
_PATCH, _SEGMENT, _MOST_HELD = 4 << 10, 16 << 10, 256 << 10
_WIDEST_TILE = 1024
_ENOUGH_TILES = 4
_COST = 24


def _variant(loop: Softmax, strategy: Strategy) -> Variant:
    return Variant("reductions.softmax_kernel.softmax", (loop.source.dtype, loop.log, strategy))


def variants(loop: Softmax) -> list[Variant]:
    return [_variant(loop, strategy) for strategy in get_args(Strategy)]


def prepare(loop: Softmax, inputs: Sequence[Array], out: Array | None) -> Step:
    if not loop.source.size:
        return lambda source, out: None
    view, source = View.dense(*loop.source.around(loop.axis)), loop.source.dtype
    width = even_width(view.inner, min(max(SLACK, _PATCH // view.length), _WIDEST_TILE))
    tiles, length = view.rows * ceil_div(view.inner, width), view.length
    if length * width > (_MOST_HELD if tiles >= _ENOUGH_TILES else 2 * _SEGMENT):
        width = even_width(view.inner, 2 * SLACK)
        length = max(SLACK, _SEGMENT // width)
    lanes = column_lanes(source.compute, float64)
    sizes = tiled(view, source.compute, lanes, width, length, parts=4, grain=grain_of(inputs[0]))
    sizes = sizes.in_segments(ceil_div(view.length, length))._replace(layout=layout_of(inputs[0]))
    variant, scratch = _variant(loop, view.strategy), sizes.patch_elements * (source.compute.size + source.size)
    sizes = sizes._replace(work_elements=sizes.patch_elements)
    if sizes.segments == 1:
        return phase_job(variant, sizes, Phase.WHOLE, _COST, scratch)
    phases = Phase.MEASURE, Phase.MERGE, Phase.APPLY
    return in_phases(sizes, *(phase_job(variant, sizes, phase, _COST, scratch) for phase in phases))


LOOPS = {Softmax: Planner(prepare, variants)}
