"""Pooling over planes, seen as (outer, height, width, inner). One pooled axis is a plane of one row.

Small or dilated windows, and the places of maxima, are found tap by tap. Other windows go an axis at a time through
`lines.py`, which shares the work of neighbours.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from opwright.backends import Step
from opwright.backends.cuda.jit.numbers import torch_compute_type
from opwright.backends.cuda.pooling import lines
from opwright.backends.cuda.pooling import taps as window_taps
from opwright.backends.cuda.runtime.launch import MOST_NARROW, Launch, ceil_div, compiled_in, do_nothing
from opwright.backends.cuda.runtime.strides import layout_of, reach_of, strides_of
from opwright.backends.cuda.runtime.tensors import Tensor, copy_into, new_tensor, view, zero
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops.pooling import WindowArgmax, WindowLoop, WindowPut, WindowReduce, Windows, WindowSpread, WindowTake

_MOST_DIRECT_TAPS = 36
_MOST_UNROLLED = 4


class _Planes:
    def __init__(self, loop: WindowLoop) -> None:
        self.loop, self.windows = loop, (Windows.each_alone(1), *loop.windows)[-2:]
        self.positions, self.results = (
            loop.outer * loop.inner * math.prod(getattr(each, name) for each in self.windows)
            for name in ("width", "count")
        )
        self.farthest = greater(
            *(each.count * each.stride + each.span + each.width + each.left for each in self.windows)
        )

    def layout(self, tensor: Meta) -> tuple[Any, ...]:
        first, end = self.loop.axis, self.loop.axis + len(self.loop.windows)
        strides = (0, *(compiled_in(strides_of(tensor)[axis]) for axis in range(first, end)))[-2:]
        return layout_of(tensor, range(first)), *strides, layout_of(tensor, range(end, tensor.ndim))

    def launch(self, kernel: Any, lanes: int, tensors: list[Meta | None], turns: list[int], **constants: Any) -> Launch:
        axes = [
            (*map(compiled_in, (w.width, w.size, w.stride, w.dilation)), w.left, w.count, *w.counted)
            for w in self.windows
        ]
        return Launch(
            kernel,
            ceil_div(lanes, tile("planes.elements")),
            *(None if tensor is None else self.layout(tensor) for tensor in tensors),
            *(self.loop.outer, compiled_in(self.loop.inner), *axes, tuple(turns)),
            reach=greater(
                reach_of(*(each for each in tensors if each is not None)),
                self.positions,
                self.results,
                4 * self.farthest,
            ),
            WIDE=not constants.get("TASK", "").endswith("max") and sum(turns) > lines.MOST_NARROW_TAPS,
            UNROLLED=greater(1, lesser(turns[1], _MOST_UNROLLED)),
            BLOCK=tile("planes.elements"),
            **constants,
        )

    def pool(self, task: str, source: Meta, values: Meta | None = None) -> Launch:
        turns = [lesser(each.size, ceil_div(each.width, each.dilation)) for each in self.windows]
        return self.launch(window_taps.pool, self.results, [source, values], turns, TASK=task)

    def unpool(self, source: Meta) -> Launch:
        turns = [lesser(each.size, ceil_div(each.span, each.stride), each.count) for each in self.windows]
        down, across = (turn == each.size for turn, each in zip(turns, self.windows, strict=True))
        return self.launch(window_taps.unpool, self.positions, [source], turns, ROWS_BY_TAPS=down, BY_TAPS=across)


def _axis_by_axis(loop: WindowLoop, source: Meta, prepare: Callable[[WindowLoop, Meta], Step]) -> Step:
    """Between the two, the totals stay in the compute type. A spread widens the last axis last."""
    if len(loop.windows) == 1:
        return prepare(loop, source)
    spreads = isinstance(loop, WindowSpread)
    early, late = (0, 1) if spreads else (1, 0)
    windows, compute = loop.windows[early], torch_compute_type(loop.source.dtype)
    shape = loop.source.replacing(loop.axis + early, windows.width if spreads else windows.count)
    between = replace(
        loop, source=Spec(shape, loop.source.dtype.compute), axis=loop.axis + late, windows=(loop.windows[late],)
    )
    first = prepare(replace(loop, axis=loop.axis + early, windows=(windows,)), source)
    second = prepare(between, Meta(between.source.sizes, between.source.dtype.numpy))

    def step(source: Tensor, out: Tensor) -> None:
        totals = new_tensor(source, between.source.sizes, compute)
        first(source, totals)
        second(totals, out)

    return step


def _is_direct(loop: WindowLoop, taps: int) -> bool:
    return any(each.dilation > 1 for each in loop.windows) or (len(loop.windows) == 2 and taps <= _MOST_DIRECT_TAPS)


def _totals(task: str, loop: WindowReduce, source: Meta) -> Step:
    if not _is_direct(loop, math.prod(each.size for each in loop.windows)):
        return _axis_by_axis(loop, source, partial(lines.prepare_totals, task))
    launch = _Planes(loop).pool(task, source)
    return lambda source, out: launch(source, None, out)


def _prepare_totals(loop: WindowReduce, source: Meta) -> Step:
    if not loop.source.size:
        return lambda source, out: zero(out)  # Windows may lie in the pads of an empty axis.
    if not (loop.skip_nan and loop.averages):
        return _totals("nanmax" if loop.skip_nan else "max" if loop.maximises else "mean", loop, source)
    count, average, dtype = _totals("count", loop, source), _totals("nanmean", loop, source), loop.source.dtype
    shape = loop.source.replacing(loop.axis, loop.windows[0].count)

    def step(source: Tensor, out: Tensor) -> None:
        # A half cannot hold a count.
        target = out if dtype == dtype.compute else new_tensor(source, shape, torch.float32)
        count(source, target)
        average(source, target)
        if target is not out:
            copy_into(view(out, shape), target)

    return step


def _prepare_spread(loop: WindowSpread, source: Meta) -> Step:
    if not (planes := _Planes(loop)).positions:
        return do_nothing
    if not _is_direct(loop, math.prod(each.overlap for each in loop.windows)):
        return _axis_by_axis(loop, source, lines.prepare_spread)
    launch = planes.unpool(source)
    return lambda source, out: launch(source, None, out)


def _prepare_argmax(loop: WindowLoop, source: Meta) -> Step:
    launch = _Planes(loop).pool("argmax", source) if loop.source.size else do_nothing
    return lambda source, out: launch(source, None, out)


def _prepare_take(loop: WindowTake, source: Meta, values: Meta) -> Step:
    return _Planes(loop).pool("argmax", source, values) if loop.source.size else do_nothing


def _prepare_put(loop: WindowPut, source: Meta, values: Meta) -> Step:
    if not loop.source.size:
        return do_nothing
    locate, unpool, shape = _prepare_argmax(loop, source), _Planes(loop).unpool(values), values.shape
    index = torch.int32 if math.prod(each.width for each in loop.windows) <= MOST_NARROW else torch.int64

    def step(source: Tensor, values: Tensor, out: Tensor) -> None:
        chosen = new_tensor(source, shape, index)
        locate(source, chosen)
        unpool(values, chosen, out)

    return step


LOOPS = {
    WindowReduce: _prepare_totals,
    WindowSpread: _prepare_spread,
    WindowArgmax: _prepare_argmax,
    WindowTake: _prepare_take,
    WindowPut: _prepare_put,
}
