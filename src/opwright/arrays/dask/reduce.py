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
from opwright.backends.reference.reduce import scaled_product
from opwright.core.dtypes import DType, float32, float64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.reductions import Locate, Reduce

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


LOOPS = {Reduce: build_reduce, Locate: build_locate}
