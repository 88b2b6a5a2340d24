"""Planning running sums. Where there are segments, a reduction first finds the total of each."""

from collections.abc import Sequence
from typing import get_args

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import grain_of, layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.reductions.fold_steps import in_phases, phase_job
from opwright.backends.cpu.reductions.reduce import near_sum, wrapping
from opwright.backends.cpu.reductions.tiling import Phase, column_lanes, even_width, tiled
from opwright.backends.cpu.reductions.views import Strategy, View
from opwright.backends.cpu.runtime.jobs import should_stream, threads_for
from opwright.core.dtypes import DType, float64, int64
from opwright.core.parameters import Array
from opwright.loops.reductions import Scan

_WIDEST_TILE, _WIDEST_TURNED_TILE = 1024, 384
_BLOCKS, _LEAST_SEGMENT_TERMS = 64, 128
# Segments cost a second reading, which does not pay beside this many tiles, nor in less work than this.
_ENOUGH_TILES, _LEAST_SHARED_BYTES = 4, 1 << 20


def _near(loop: Scan) -> DType:
    """Floats are summed as widely as they are scanned, or results would jump where segments meet."""
    return float64 if loop.result.dtype.kind == "float" else near_sum(wrapping(loop.source.dtype), int64)


def _scanning(loop: Scan, along_rows: bool) -> Variant:
    source, result = wrapping(loop.source.dtype), wrapping(loop.result.dtype)
    return Variant("reductions.scan_kernel.scan", (source, result, along_rows, loop.exclusive, loop.reverse))


def _summing(loop: Scan, strategy: Strategy) -> Variant:
    source, result = wrapping(loop.source.dtype), wrapping(loop.result.dtype)
    return Variant("reductions.reduce_kernel.reduce", ("add", source, _near(loop), result, strategy))


def variants(loop: Scan) -> list[Variant]:
    summing = [_summing(loop, strategy) for strategy in get_args(Strategy) if strategy != "short"]
    return [_scanning(loop, True), _scanning(loop, False), *summing]


def prepare(loop: Scan, inputs: Sequence[Array], out: Array | None) -> Step:
    if not loop.source.size:
        return lambda source, out: None
    view, source, result = View.dense(*loop.around), loop.source.dtype, loop.result.dtype
    lanes, width = column_lanes(_near(loop), int64), even_width(view.inner, _WIDEST_TILE)
    sizes, cost = tiled(view, source, lanes, width), source.size + 2 * result.size
    # The order of a float sum must not depend on the threads. That of integers may.
    shared = result.kind == "float" or threads_for(sizes.elements * cost) > 1
    if shared and sizes.tiles < _ENOUGH_TILES and sizes.elements * cost >= _LEAST_SHARED_BYTES:
        sizes = sizes.in_segments(sizes.segments_worth(_BLOCKS, _LEAST_SEGMENT_TERMS, result))
    if grain := grain_of(inputs[0]):
        if grain.pitch == view.inner and sizes.segments == 1:
            width = even_width(view.inner, _WIDEST_TURNED_TILE)
        sizes = tiled(view, source, lanes, width, grain=grain).segmented_like(sizes)
    scratch, line = sizes.patch_elements * source.size, view.inner if view.inner > 1 else view.length
    aligned = line * result.size % 64 == 0 or line == sizes.elements
    sizes = sizes._replace(layout=layout_of(inputs[0]), streaming=aligned and should_stream(loop.result.nbytes))
    scan = phase_job(_scanning(loop, view.inner == 1), sizes._replace(overread=-line % 4), Phase.APPLY, cost, scratch)
    if sizes.segments == 1:
        return scan
    return in_phases(sizes, phase_job(_summing(loop, view.strategy), sizes, Phase.MEASURE, cost, scratch), scan)


LOOPS = {Scan: Planner(prepare, variants)}
