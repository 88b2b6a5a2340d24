"""Sorts and quantiles, whose tasks take whole rows; and binary searches, whose counts add up over chunks of edges."""

import math
from dataclasses import replace
from itertools import pairwise

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Grid
from opwright.arrays.dask.graph import Graph, Source, most_elements
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.sorting import Quantile, SearchSorted, Sort


def _in_whole_rows(source: Source, axes: tuple[int, ...]) -> Grid:
    """A few chunks are joined. To join many would hold most of the array at once, which is for the user to choose."""
    grid = tuple((0, cuts[-1]) if axis in axes else cuts for axis, cuts in enumerate(source.grid))
    if chunks.block_size(grid) > most_elements(source.grid, source.spec.dtype.size):
        cut, name = [axis for axis in axes if len(source.grid[axis]) > 2], source.spec.name
        count = math.prod(len(source.grid[axis]) - 1 for axis in cut)
        wanted = {axis: -1 if axis in axes else "auto" for axis in range(len(grid))}
        where = f"{'axes' if cut[1:] else 'axis'} {', '.join(map(str, cut))}"
        raise ShapeError(name, f"has {count} chunks along {where}", f"one chunk there; call {name}.rechunk({wanted})")
    return grid


def _sort(loop: Sort, block: Array) -> Array:
    return blocks.run(replace(loop, source=blocks.spec(block)), [block], block.shape, loop.result.dtype)


def build_sort(graph: Graph, loop: Sort) -> list[da.Array]:
    source = graph.source(loop.source)
    grid = _in_whole_rows(source, loop.axes)
    return graph.results(grid, [graph.task(_sort, loop, source.read(box)) for box in chunks.boxes(grid)])


def _quantile(loop: Quantile, shape: tuple[int, ...], block: Array) -> Array:
    loop = replace(loop, source=blocks.spec(block), result=Spec(shape, loop.result.dtype))
    return blocks.run(loop, [block], shape, loop.result.dtype)


def build_quantile(graph: Graph, loop: Quantile) -> list[da.Array]:
    source = graph.source(loop.source)
    grid, shape = _in_whole_rows(source, loop.axes), loop.result.sizes
    # The result has the axes that remain, in their order, and any others are in one chunk.
    remaining = [cuts for axis, cuts in enumerate(grid) if axis not in loop.axes and cuts[-1] != 1]
    result_grid = list(chunks.whole(shape))
    for axis in reversed(range(len(shape))):
        if remaining and shape[axis] != 1:
            result_grid[axis] = remaining.pop()
    pairs = zip(chunks.boxes(grid), chunks.boxes(tuple(result_grid)), strict=True)
    tasks = [graph.task(_quantile, loop, chunks.shape_of(part), source.read(box)) for box, part in pairs]
    return graph.results(tuple(result_grid), tasks)


def _search(right: bool, edges: Array, block: Array) -> Array:
    loop = SearchSorted(blocks.spec(edges), blocks.spec(block), right)
    return blocks.run(loop, [edges, block], block.shape, np.int64)


def build_search(graph: Graph, loop: SearchSorted) -> list[da.Array]:
    edges, source = map(graph.source, loop.inputs)
    fits = loop.edges.size <= most_elements(edges.grid, loop.edges.dtype.size)
    spans = [(0, loop.edges.size)] if fits else list(pairwise(edges.grid[0]))
    parts = [graph.task(np.asarray, edges.read((span,))) for span in spans]
    counts = [
        graph.total([graph.task(_search, loop.right, part, source.read(box)) for part in parts])
        for box in chunks.boxes(source.grid)
    ]
    return graph.results(source.grid, counts)


LOOPS = {Sort: build_sort, Quantile: build_quantile, SearchSorted: build_search}
