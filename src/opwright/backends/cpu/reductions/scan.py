"""Planning running totals. Where there are segments, a reduction first finds the total of each."""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu import sum_order
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.reductions import reduce
from opwright.backends.cpu.reductions.tiling import Phase, Tiling, column_lanes, even_width, in_phases, phase_job, tiled
from opwright.backends.cpu.reductions.views import Source, View
from opwright.backends.cpu.runtime.jobs import ceil_div, should_stream, threads_for
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, bool_, float64, int64, uint8
from opwright.core.symbols import greater, lesser
from opwright.loops.reductions import Scan

_NARROWEST_TILE = 64


class Sizes(NamedTuple):
    tiling: Tiling
    phase: int
    streaming: int


def _segmented(tiling: Tiling, result: DType, cost: int) -> Tiling:
    work, enough = tiling.reading.elements * cost, sum_order.ENOUGH_TILES
    # The order of a float sum must not depend on the threads. That of integers may.
    if result.kind != "float":
        threads = threads_for(work)
        enough = greater(enough, threads // 2) if threads > 1 else 1
    if tiling.is_read_at_once or work < sum_order.LEAST_SEGMENTED_SCAN or tiling.tiles.total >= enough:
        return tiling
    return tiling.in_segments(tiling.segments_worth(sum_order.SHORTEST_SCAN_SEGMENT, result))


def _streams(view: View, result: DType) -> bool:
    """Only if every row or line of the result starts a cache line."""
    run = view.inner if view.inner > 1 else view.length
    return should_stream(view.elements * result.size) and (run == view.elements or run * result.size % CACHE_LINE == 0)


def _folding(loop: Scan) -> reduce.Folding:
    """For the totals of segments. Floats are folded as widely as they are scanned, or results would jump there."""
    if loop.combine != "add":
        fold, result = loop.fold, uint8 if loop.result.dtype == bool_ else loop.result.dtype
        return reduce.Folding((fold, fold), loop.source.dtype, fold.dtype, result)
    dtype, result = reduce.wrapping(loop.source.dtype), reduce.wrapping(loop.result.dtype)
    return reduce.Folding("add", dtype, float64 if result.kind == "float" else reduce.near_sum(dtype, int64), result)


def prepare(loop: Scan, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if not loop.source.size:
        return lambda source, out: None
    view = View.dense(*loop.around)
    folding = _folding(loop)
    dtype, result = folding.source, folding.result
    lanes, width = column_lanes(folding.near, int64), even_width(view.inner, sum_order.WIDEST_TILE)
    cost = (dtype.size + 2 * result.size) * folding.parts
    whole = _segmented(tiled(Source(view), dtype, lanes, width), result, cost)
    segments, threads = whole.segments, threads_for(view.elements * cost)
    if segments.total == 1 and whole.blocks < threads:
        # Each column is taken in its own order, so a tile's width changes no result.
        shared = ceil_div(width * whole.blocks, threads)
        width = even_width(view.inner, lesser(width, greater(shared, _NARROWEST_TILE)), _NARROWEST_TILE)
    tiling = tiled(Source.of(inputs[0], view), dtype, lanes, width, parts=folding.parts)._replace(segments=segments)

    scratch, fold = tiling.patches.room * dtype.size, None if loop.combine == "add" else loop.fold
    constants = fold, dtype, result, view.inner == 1, loop.exclusive, loop.reverse
    scanning = Variant("reductions.scan_kernel.scan", constants)
    scan = phase_job(scanning, Sizes(tiling=tiling, phase=Phase.APPLY, streaming=_streams(view, result)), cost, scratch)
    if segments.total == 1:
        return scan
    summing = folding.variant(view.strategy)
    measure = phase_job(summing, reduce.Sizes(tiling=tiling, phase=Phase.MEASURE), cost, scratch)
    return in_phases(tiling, [measure, scan])


LOOPS = {Scan: Planner(prepare)}
