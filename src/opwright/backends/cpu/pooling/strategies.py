"""Choosing the kernel for each loop of the window family. Plain means along one axis have kernels of their own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.pooling import abutting, choices, small_planes, spread, unrolled, window
from opwright.backends.cpu.pooling.channels_last import by_planes
from opwright.backends.cpu.pooling.planes import (
    METHODS,
    Sizes,
    divisor_tables,
    most_holders,
    on_one_axis,
    ordered_like,
    planes_of,
    sums_type,
    tiled,
    totals_type,
)
from opwright.backends.cpu.runtime.jobs import ceil_div, job, should_stream
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.pooling import (
    WindowArgmax,
    WindowLoop,
    WindowMax,
    WindowMean,
    WindowPut,
    Windows,
    WindowSpread,
    WindowTake,
)

_STREAMED_RUN_BYTES = 2048
_TASKS: dict[type, str] = {WindowMean: "mean", WindowMax: "max", WindowSpread: "spread"}


def _totals_type(loop: WindowLoop) -> DType:
    """The two passes add one after the other, and padding adds exactly."""
    if isinstance(loop, WindowMax) or not loop.source.size:
        return totals_type(_TASKS[type(loop)], loop.source.dtype)
    _, down, across, _ = planes_of(loop)
    terms = most_holders if isinstance(loop, WindowSpread) else lambda each: min(each.size, each.width)
    return sums_type(loop.source.dtype, terms(down) + terms(across))


def _variant(loop: WindowLoop, method: tuple[str, int]) -> Variant:
    task, dtype = _TASKS[type(loop)], loop.source.dtype
    stored = ordered_like(dtype) if task == "max" else dtype
    return Variant("pooling.planes_kernel.pool", (task, stored, _totals_type(loop), *method))


def _job(loop: WindowLoop, source: Array, sizes: Sizes, method: tuple[str, int]) -> Step:
    dtype, results = loop.source.dtype, sizes.outer * sizes.rows * sizes.windows * sizes.inner
    run = sizes.tile_columns if sizes.column_tiles > 1 else sizes.tile_windows * sizes.inner
    run *= sizes.tile_lines if run == sizes.windows * sizes.inner and sizes.period == 1 else 1
    streams = should_stream(results * dtype.size) and run * dtype.size >= _STREAMED_RUN_BYTES
    item = _totals_type(loop).size
    return job(
        _variant(loop, method),
        sizes._replace(layout=layout_of(source), streaming=streams),
        blocks=ceil_div(sizes.outer, sizes.tile_planes) * sizes.tiles,
        work=3 * (loop.source.size + results) * item,
        scratch=sizes.end * item,
    )


def _prepare_reduction(loop: WindowLoop, inputs: Sequence[Array], out: Array | None) -> Step:
    planes, dtype, kind = planes_of(loop), loop.source.dtype, _totals_type(loop)
    sizes, method = tiled(planes, dtype, kind.size)
    if isinstance(loop, WindowMean):
        sizes = sizes._replace(**divisor_tables(planes, sizes.tile_windows, sizes.tile_columns, kind))
    return _job(loop, inputs[0], sizes, method)


def _holders(down: Windows) -> Array:
    """For each row of the first stride, the first window that would hold it and how many would."""
    common = math.gcd(down.stride, down.dilation)
    hop, rows = down.stride // common, np.arange(min(down.stride, down.width), dtype=object) + down.left
    # Row r is tap t of some window if t * dilation = r, modulo the stride. Such taps come every `hop`.
    tap = rows // common * pow(down.dilation // common, -1, hop) % hop
    count = np.maximum(0, (down.size - 1 - tap) // hop + 1) * (rows % common == 0)
    first = (rows - (tap + (count - 1) * hop) * down.dilation) // down.stride * (count > 0)
    return np.stack([first, count], 1).astype(np.int64)


def _prepare_spread(loop: WindowLoop, inputs: Sequence[Array], out: Array | None) -> Step:
    planes, dtype, kind = planes_of(loop), loop.source.dtype, _totals_type(loop)
    _, down, across, _ = planes
    common, spaced = math.gcd(down.stride, down.dilation), (across.count - 1) * across.stride + 1
    holders = ceil_div(down.size, down.stride // common), 1, down.dilation // common
    transposed = planes._replace(
        down=Windows(down.count, *holders, 0, down.width, (0, 0)),
        across=Windows(spaced, across.size, 1, across.dilation, across.span - 1 - across.left, across.width, (0, 0)),
    )
    sizes, method = tiled(transposed, dtype, kind.size, source_width=across.count, may_scan=down.stride == 1)
    sizes = sizes._replace(**divisor_tables(planes, sizes.pitch // sizes.tile_columns, sizes.tile_columns, kind))
    sizes = sizes._replace(table=1 / sizes.table, row_table=1 / sizes.row_table)
    return _job(
        loop, inputs[0], sizes._replace(row_stride=down.stride, phases=_holders(down), spacing=across.stride), method
    )


def _unrolled(loop: WindowLoop) -> Variant | None:
    task, dtype = _TASKS[type(loop)], loop.source.dtype
    form = unrolled.form_for(task, dtype, planes_of(loop)) if task != "spread" and loop.source.size else None
    return form and Variant(
        "pooling.unrolled_kernel.pool", (task, ordered_like(dtype) if task == "max" else dtype, form)
    )


def _order_is_fixed(loop: WindowLoop) -> bool:
    """Maxima have none. Unrolled sums go down and then across, whatever their lanes are."""
    if not isinstance(loop, WindowMean) or small_planes.suits(loop) or not (variant := _unrolled(loop)):
        return isinstance(loop, WindowMax)
    return variant.constants[-1].method != "dots" and (len(loop.windows) == 1 or on_one_axis(loop) is None)


def _planner(general: Callable[..., Step], plain: Planner | None = None) -> Planner:
    def prepare(loop: WindowLoop, inputs: Sequence[Array], out: Array | None) -> Step:
        widths = math.prod(each.width for each in loop.windows) if isinstance(loop, WindowSpread) else 1
        if not loop.outer * widths * loop.inner:
            return lambda *arrays: None
        if small_planes.suits(loop):
            return small_planes.prepare(loop, inputs)
        if isinstance(loop, WindowSpread) and abutting.suits(planes := planes_of(loop)):
            return abutting.prepare(planes, loop.source.dtype, inputs[0])
        if variant := _unrolled(loop):
            return unrolled.prepare(variant, loop.source.dtype, planes_of(loop), inputs[0])
        if plain and (windows := on_one_axis(loop)) and windows.is_plain:
            length = loop.source.size // (loop.outer * loop.inner)
            source = Spec((loop.outer, length, loop.inner), loop.source.dtype)
            return plain.prepare(replace(loop, source=source, axis=1, windows=(windows,)), inputs, out)
        return general(loop, inputs, out)

    def variants(loop: WindowLoop) -> list[Variant]:
        """There is no end of unrolled ones, which compile in a moment, so only this loop's own is listed."""
        others = [*filter(None, [_unrolled(loop)]), *(plain.variants(loop) if plain else ())]
        if isinstance(loop, WindowSpread):
            others += [abutting.variant(loop.source.dtype, pairs) for pairs in (False, True)]
        return [*(_variant(loop, method) for method in METHODS), small_planes.variant(loop), *others]

    return by_planes(Planner(prepare, variants), _order_is_fixed)


LOOPS = {
    WindowMean: _planner(_prepare_reduction, Planner(window.prepare, window.variants)),
    WindowSpread: _planner(_prepare_spread, Planner(spread.prepare, spread.variants)),
    WindowMax: _planner(_prepare_reduction),
    **dict.fromkeys((WindowArgmax, WindowTake, WindowPut), by_planes(Planner(choices.prepare, choices.variants))),
}
