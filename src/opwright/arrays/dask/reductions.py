"""Reductions: each block is reduced by itself, and the partial results meet in a tree. Sums stay wide till the end."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Box, Grid
from opwright.arrays.dask.graph import Graph, Node, Source, in_groups
from opwright.backends.reference.reductions import scaled_product
from opwright.core.dtypes import DType, float32, float64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.reductions import Locate, Reduce, Scan, Softmax

Located = tuple[Array, Array]
"""Extremes and their places."""
Scaled = tuple[Array, Array]
"""Significands and their powers of 2."""


def lines_of(grid: Grid, axes: Sequence[int]) -> Iterator[list[Box]]:
    """For each block of a reduction's result, in C order, the blocks that it draws on."""
    spans = [chunks.boxes((cuts,)) for cuts in grid]
    choices = [[[span for (span,) in each]] if axis in axes else list(each) for axis, each in enumerate(spans)]
    return (list(product(*line)) for line in product(*choices))


def merged(graph: Graph, merge: Callable[..., Any], parts: Sequence[Node], *arguments: Any) -> Node:
    """`merge` takes the arguments, then two parts in their order."""
    while len(parts) > 1:
        parts = [graph.task(_merge, merge, arguments, *group) if group[1:] else group[0] for group in in_groups(parts)]
    return parts[0]


@np.errstate(all="ignore")
def _merge(merge: Callable[..., Any], arguments: tuple[Any, ...], *parts: Any) -> Any:
    return reduce(lambda earlier, later: merge(*arguments, earlier, later), parts)


def reduced(block: Array, axes: tuple[int, ...], combine: Any, dtype: DType, divisor: int = 1) -> Array:
    """With its axes kept."""
    result = Spec(_kept(block.shape, axes), dtype)
    return blocks.run(Reduce(blocks.spec(block), result, axes, combine, divisor), [block], result.sizes, dtype)


def _kept(shape: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _results(graph: Graph, source: Source, axes: Sequence[int], roots: Sequence[Node], *finish: Any) -> list[da.Array]:
    """The result's shape differs from that of the kept axes only by axes of length 1."""
    kept = (cuts for axis, cuts in enumerate(source.grid) if axis not in axes and cuts[-1] != 1)
    grid = tuple((0, 1) if size == 1 else next(kept) for size in graph.call.outputs[0].sizes)
    shapes = map(chunks.shape_of, chunks.boxes(grid))
    return graph.results(grid, [graph.task(*finish, shape, root) for shape, root in zip(shapes, roots, strict=True)])


def build_reduce(graph: Graph, loop: Reduce) -> list[da.Array]:
    source, dtype = graph.source(loop.source), loop.result.dtype
    if all(len(source.grid[axis]) == 2 for axis in loop.axes):
        return _results(graph, source, loop.axes, list(map(source.read, chunks.boxes(source.grid))), _whole, loop)

    def roots(merge: Callable[..., Any], part: Callable[..., Any], *rest: Any) -> list[Node]:
        return [
            merged(graph, merge, [graph.task(part, source.read(box), loop.axes, *rest) for box in line])
            for line in lines_of(source.grid, loop.axes)
        ]

    if dtype.kind == "float" and loop.combine == "multiply":
        return _results(graph, source, loop.axes, roots(_multiplied, _scaled_product), _joined, dtype)
    wide = float64 if dtype.kind == "float" and loop.combine == "add" else dtype
    # Halving is exact in the wider type, and the kernel of a mean does not overflow where that of a sum may.
    early = 2 if loop.divisor != 1 and loop.source.dtype.compute == float32 else 1
    totals = roots(getattr(np, loop.combine), reduced, loop.combine, wide, early)
    return _results(graph, source, loop.axes, totals, _finish, loop.divisor / early, dtype)


@np.errstate(all="ignore")
def _scaled_product(block: Array, axes: tuple[int, ...]) -> Scaled:
    product = reduced(block, axes, "multiply", float64)
    in_range = np.isfinite(product) & (abs(product) >= np.finfo(np.float64).tiny)
    return scaled_product(product if in_range.all() else block, axes)


def _multiplied(first: Scaled, second: Scaled) -> Scaled:
    significands, carries = np.frexp(first[0] * second[0])
    return significands, first[1] + second[1] + carries


@np.errstate(all="ignore")
def _joined(dtype: DType, shape: tuple[int, ...], product: Scaled) -> Array:
    return _finish(1, dtype, shape, np.ldexp(*product))


def _whole(loop: Reduce, shape: tuple[int, ...], block: Array) -> Array:
    """The block has all the terms of its results."""
    result = Spec(shape, loop.result.dtype)
    return blocks.run(replace(loop, source=blocks.spec(block), result=result), [block], shape, result.dtype)


@np.errstate(all="ignore")
def _finish(divisor: float, dtype: DType, shape: tuple[int, ...], totals: Array) -> Array:
    return blocks.converted(np.asarray(totals if divisor == 1 else totals / divisor), dtype).reshape(shape)


def build_locate(graph: Graph, loop: Locate) -> list[da.Array]:
    source = graph.source(loop.source)
    roots = [
        merged(graph, _better, [graph.task(_locate, loop, box, source.read(box)) for box in line], loop.combine)
        for line in lines_of(source.grid, loop.axes)
    ]
    return _results(graph, source, loop.axes, roots, _places)


def _locate(loop: Locate, box: Box, block: Array) -> Located:
    own = replace(loop, source=blocks.spec(block))
    places = blocks.run(own, [block], _kept(block.shape, loop.axes), "int64")
    if len(loop.axes) == 1:
        return np.take_along_axis(block, places, loop.axes[0]), places + box[loop.axes[0]][0]
    index = np.unravel_index(places.item(), block.shape)
    place = (
        np.ravel_multi_index([each + low for each, (low, _) in zip(index, box, strict=True)], loop.source.sizes)
        if box
        else 0
    )
    return np.asarray(block[index]), np.asarray(place, np.int64)


def _better(combine: str, first: Located, second: Located) -> Located:
    extreme = getattr(np, combine)(first[0], second[0])
    in_first, in_second = ((values == extreme) | (values != values) for values, _ in (first, second))
    return extreme, np.where(in_first & ~(in_second & (second[1] < first[1])), first[1], second[1])


def _places(shape: tuple[int, ...], located: Located) -> Array:
    return located[1].reshape(shape)


# Running sums: each block is scanned by itself, and gains the sum of the blocks before it.


def build_scan(graph: Graph, loop: Scan) -> list[da.Array]:
    source, axis, nodes = graph.source(loop.source, loop.result.sizes), loop.axis or 0, {}
    wide = float64 if loop.result.dtype.kind == "float" else loop.result.dtype
    for line in lines_of(source.grid, [axis]):
        start, ordered = None, line[::-1] if loop.reverse else line
        for box in ordered:
            nodes[box] = graph.task(_scan, replace(loop, axis=axis), source.read(box), start)
            if box != ordered[-1]:
                total = graph.task(_total, axis, wide, source.read(box))
                start = total if start is None else graph.task(blocks.total, start, total)
    return graph.results(source.grid, [nodes[box] for box in chunks.boxes(source.grid)])


def _total(axis: int, wide: DType, block: Array) -> Array:
    """Floats are summed as widely as they are scanned, or results would jump where blocks meet."""
    return reduced(blocks.converted(block, wide) if wide == float64 else block, (axis,), "add", wide)


@np.errstate(all="ignore")
def _scan(loop: Scan, block: Array, start: Array | None) -> Array:
    result = Spec(block.shape, loop.result.dtype if start is None else start.dtype)
    sums = blocks.run(replace(loop, source=blocks.spec(block), result=result), [block], block.shape, result.dtype)
    return sums if start is None else blocks.converted(np.add(sums, start, out=sums), loop.result.dtype)


# Softmax. Where the axis is cut, each block is measured, the measures meet in a tree, and each block is read again.

Measure = tuple[Array, Array]
"""Each line's top, and its sum of exp(x - top) less 1. That 1 would swamp the other terms."""


def build_softmax(graph: Graph, loop: Softmax) -> list[da.Array]:
    source, nodes = graph.source(loop.source), {}
    for line in lines_of(source.grid, [loop.axis]):
        if len(line) == 1:
            nodes[line[0]] = graph.task(_whole_lines, loop, source.read(line[0]))
        else:
            measure = merged(graph, _joined_measures, [graph.task(_measure, loop, source.read(box)) for box in line])
            nodes |= {box: graph.task(_apply, loop, source.read(box), measure) for box in line}
    return graph.results(source.grid, [nodes[box] for box in chunks.boxes(source.grid)])


def _whole_lines(loop: Softmax, block: Array) -> Array:
    return blocks.run(replace(loop, source=blocks.spec(block)), [block], block.shape, block.dtype)


@np.errstate(all="ignore")
def _measure(loop: Softmax, block: Array) -> Measure:
    compute, axes = loop.source.dtype.compute, (loop.axis,)
    # A finite top lets a block with nothing but -inf sum to 0.
    tops = np.maximum(
        reduced(block := blocks.converted(block, compute), axes, "maximum", compute), np.finfo(compute.numpy).min
    )
    powers = np.exp(block - tops)
    ones = powers == 1
    powers[ones] = 0
    return tops, reduced(powers, axes, "add", float64) + (reduced(ones, axes, "add", float64) - 1)


def _joined_measures(first: Measure, second: Measure) -> Measure:
    higher = first[0] >= second[0]
    high, low = np.where(higher, first[1], second[1]), np.where(higher, second[1], first[1])
    return np.maximum(first[0], second[0]), high + (1 + low) * np.exp(-abs(first[0] - second[0]))


@np.errstate(all="ignore")
def _apply(loop: Softmax, block: Array, measure: Measure) -> Array:
    (tops, rests), dtype = measure, loop.source.dtype
    values = blocks.converted(block, dtype.compute) - tops
    if loop.log:
        values -= np.log1p(rests).astype(values.dtype)
    else:
        np.divide(np.exp(values, out=values), (1 + rests).astype(values.dtype), out=values)
    return blocks.converted(values, dtype)


LOOPS = {Reduce: build_reduce, Locate: build_locate, Scan: build_scan, Softmax: build_softmax}
