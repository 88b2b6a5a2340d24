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
from opwright.backends.reference import folds
from opwright.core.dtypes import DType, as_dtype, float32, float64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.reductions import Reduce, Scan
from opwright.scalar.folds import Fold

State = Sequence[Array]
"""An array for each field of a fold."""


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
    grid = tuple((0, 1) if size == 1 else next(kept) for size in graph.outputs[0].sizes)
    shapes = map(chunks.shape_of, chunks.boxes(grid))
    return graph.results(grid, [graph.task(*finish, shape, root) for shape, root in zip(shapes, roots, strict=True)])


def build_reduce(graph: Graph, loop: Reduce) -> list[da.Array]:
    source, dtype = graph.source(loop.source), loop.result.dtype
    if all(len(source.grid[axis]) == 2 for axis in loop.axes):
        return _results(graph, source, loop.axes, list(map(source.read, chunks.boxes(source.grid))), _whole, loop)

    lines = list(lines_of(source.grid, loop.axes))
    if loop.is_plain and not (loop.locates or loop.fold.scales):
        # A shortcut for states of one field that a ufunc merges.
        wide = float64 if dtype.kind == "float" and loop.combine == "add" else dtype
        # Halving is exact in the wider type, and the kernel of a mean does not overflow where that of a sum may.
        early = 2 if loop.divisor != 1 and loop.source.dtype.compute == float32 else 1
        parts = [
            [graph.task(reduced, source.read(box), loop.axes, loop.combine, wide, early) for box in line]
            for line in lines
        ]
        totals = [merged(graph, getattr(np, loop.combine), line) for line in parts]
        return _results(graph, source, loop.axes, totals, _finish, loop.divisor / early, dtype)
    fold = loop.fold.carried
    parts = [[graph.task(_state, loop, box, source.read(box)) for box in line] for line in lines]
    return _results(graph, source, loop.axes, [merged(graph, folds.merge, line, fold) for line in parts], _result, loop)


@np.errstate(all="ignore")
def _state(loop: Reduce, box: Box, block: Array) -> State:
    """Of one block, with its axes kept."""
    fold, shape = loop.fold.carried, _kept(block.shape, loop.axes)
    if loop.locates:
        return _located(loop, box, block)
    if fold.scales and not loop.skip_nan and _is_normal(product := reduced(block, loop.axes, "multiply", float64)):
        return folds.single(fold, product)
    raw = replace(loop, source=blocks.spec(block), raw=True)
    result = Spec((len(fold.start), *shape), raw.fold.carried.dtype)
    fields = blocks.run(replace(raw, result=result), [block], result.sizes, result.dtype)
    return [fields[place, ...].view(field.dtype.numpy) for place, field in enumerate(raw.fold.carried.start)]


def _is_normal(products: Array) -> bool:
    return bool((np.isfinite(products) & (abs(products) >= np.finfo(np.float64).tiny)).all())


@np.errstate(all="ignore")
def _result(loop: Reduce, shape: tuple[int, ...], state: State) -> Array:
    return blocks.converted(folds.result(loop.fold.carried, state, ddof=loop.ddof), loop.result.dtype).reshape(shape)


def _whole(loop: Reduce, shape: tuple[int, ...], block: Array) -> Array:
    """The block has all the terms of its results."""
    result = Spec(shape, loop.result.dtype)
    return blocks.run(replace(loop, source=blocks.spec(block), result=result), [block], shape, result.dtype)


@np.errstate(all="ignore")
def _finish(divisor: float, dtype: DType, shape: tuple[int, ...], totals: Array) -> Array:
    return blocks.converted(np.asarray(totals if divisor == 1 else totals / divisor), dtype).reshape(shape)


def _located(loop: Reduce, box: Box, block: Array) -> State:
    """Where only NaNs were skipped, the place is -1, and the fold skips the element that is read for it too."""
    result = Spec(_kept(block.shape, loop.axes), "int64")
    places = np.maximum(
        blocks.run(replace(loop, source=blocks.spec(block), result=result), [block], result.sizes, "int64"), 0
    )
    if len(loop.axes) == 1:
        return folds.single(loop.fold, np.take_along_axis(block, places, loop.axes[0]), places + box[loop.axes[0]][0])
    index = np.unravel_index(places.item(), block.shape)
    place = np.ravel_multi_index([each + low for each, (low, _) in zip(index, box, strict=True)], loop.source.sizes)
    return folds.single(loop.fold, np.asarray(block[index]), place)


# Running totals: each block is scanned by itself, and takes in the total of the blocks before it.


def build_scan(graph: Graph, loop: Scan) -> list[da.Array]:
    source, axis, nodes = graph.source(loop.source, loop.result.sizes), loop.axis or 0, {}
    loop, wide = replace(loop, axis=axis), float64 if loop.result.dtype.kind == "float" else loop.result.dtype
    scan: Callable[..., Array]
    total: tuple[Any, ...]
    merge: tuple[Any, ...]
    if loop.combine == "add":
        scan, total, merge = _scan, (_total, axis, wide), (blocks.total,)
    else:
        scan, total, merge = _folded_scan, (_total_state, loop), (folds.merge, loop.fold.carried)
    for line in lines_of(source.grid, [axis]):
        start, ordered = None, line[::-1] if loop.reverse else line
        for box in ordered:
            nodes[box] = graph.task(scan, loop, source.read(box), start)
            if box != ordered[-1]:
                own = graph.task(*total, source.read(box))
                start = own if start is None else graph.task(*merge, start, own)
    return graph.results(source.grid, [nodes[box] for box in chunks.boxes(source.grid)])


def _total_state(loop: Scan, block: Array) -> State:
    fold, axes = loop.fold.carried, (loop.axis or 0,)
    if not fold.scales:
        return folds.single(fold, reduced(block, axes, loop.combine, loop.result.dtype))
    return _state(Reduce(blocks.spec(block), loop.result, axes, loop.combine), (), block)


@np.errstate(all="ignore")
def _folded_scan(loop: Scan, block: Array, start: State | None) -> Array:
    fold = loop.fold.carried
    totals = _scanned(loop, block, float64 if start is not None and fold.scales else loop.result.dtype)
    if start is None:
        return totals
    states = folds.single(fold, totals) if not fold.scales or _is_normal(totals) else _states(loop, fold, block)
    return blocks.converted(folds.result(fold, folds.merge(fold, start, states)), loop.result.dtype)


def _states(loop: Scan, fold: Fold, block: Array) -> State:
    """For running products that leave the range, to which those before the block may bring them back."""
    axis, order = loop.axis or 0, slice(None, None, -1 if loop.reverse else 1)
    states = folds.running(fold, folds.single(fold, block.swapaxes(0, axis)[order]), exclusive=loop.exclusive)
    return [field[order].swapaxes(0, axis) for field in states]


def _scanned(loop: Scan, block: Array, dtype: DType) -> Array:
    own = replace(loop, source=blocks.spec(block), result=Spec(block.shape, dtype))
    return blocks.run(own, [block], block.shape, dtype)


def _total(axis: int, wide: DType, block: Array) -> Array:
    """Floats are summed as widely as they are scanned, or results would jump where blocks meet."""
    return reduced(blocks.converted(block, wide) if wide == float64 else block, (axis,), "add", wide)


@np.errstate(all="ignore")
def _scan(loop: Scan, block: Array, start: Array | None) -> Array:
    sums = _scanned(loop, block, loop.result.dtype if start is None else as_dtype(start.dtype))
    return sums if start is None else blocks.converted(np.add(sums, start, out=sums), loop.result.dtype)


LOOPS = {Reduce: build_reduce, Scan: build_scan}
