"""The best k along an axis: each chunk finds its own, and a tree merges them in the order of the chunks."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from operator import getitem

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Box, Grid, Span
from opwright.arrays.dask.graph import Graph, Node, in_groups, most_elements
from opwright.core.parameters import Array
from opwright.loops.search import NO_ROW, NearestCodes, TopK

Found = tuple[Array, Array]
"""Values, and their indices in the whole."""


def _merged(
    graph: Graph, grid: Grid, axis: int, largest: bool, found: Callable[[Box], Sequence[Node]]
) -> list[da.Array]:
    """`found` gives the tasks for a block of the results, one for each chunk along the axis."""
    nodes = []
    for box in chunks.boxes(grid):
        parts = found(box)
        while len(parts) > 1:
            parts = [graph.task(_merge, grid[axis][-1], axis, largest, *group) for group in in_groups(parts)]
        nodes.append(parts[0])
    return graph.results(grid, *([graph.task(getitem, node, place) for node in nodes] for place in range(2)))


def _top_k(k: int, axis: int, largest: bool, first: int, block: Array) -> Found:
    loop = TopK(blocks.spec(block), min(k, block.shape[axis]), axis, largest)
    shape = chunks.spliced(block.shape, axis, loop.k)
    values, indices = np.empty(shape, loop.source.dtype.numpy), np.empty(shape, np.int64)
    blocks.step_for(loop, block)(block, values, indices)
    return values, indices + first


def _merge(k: int, axis: int, largest: bool, *parts: Found) -> Found:
    values, indices = (np.concatenate(each, axis) for each in zip(*parts, strict=True))
    values, places = _top_k(k, axis, largest, 0, values)
    return values, np.take_along_axis(indices, places, axis)


def build_top_k(graph: Graph, loop: TopK) -> list[da.Array]:
    source = graph.source(loop.source)
    axis = loop.axis % len(source.grid)

    def found(box: Box) -> list[Node]:
        return [
            graph.task(_top_k, loop.k, axis, loop.largest, span[0], source.read(chunks.spliced(box, axis, span)))
            for span in pairwise(source.grid[axis])
        ]

    return _merged(graph, chunks.spliced(source.grid, axis, (0, loop.k)), axis, loop.largest, found)


def _nearest(loop: NearestCodes, first: int, *inputs: Array) -> Found:
    queries, codes, *mask = map(blocks.spec, inputs)
    loop = NearestCodes(queries, codes, min(loop.k, codes.sizes[0]), mask[0] if mask else None, loop.radius)
    distances, indices = (np.empty((*queries.sizes[:-1], loop.k), each) for each in (np.int32, np.int64))
    blocks.step_for(loop, *inputs)(*inputs, distances, indices)
    return distances, np.where(indices == NO_ROW, NO_ROW, indices + first)


def build_nearest(graph: Graph, loop: NearestCodes) -> list[da.Array]:
    queries, codes, *masks = sources = list(map(graph.source, loop.inputs))
    width, size = loop.codes.sizes[1], loop.codes.dtype.size
    most = max(most_elements(each.grid, size) for each in sources)
    (rows,) = chunks.limited(codes.grid[:1], most // max(1, width))
    flags = chunks.block_size((rows,)) // size if any(mask.grid[1:] for mask in masks) else 0
    leading = chunks.limited(queries.grid[:-1], most // max(1, width, 12 * loop.k // size, flags))

    def found(box: Box) -> list[Node]:
        asked = queries.read((*box[:-1], (0, width)))

        def among(span: Span) -> Node:
            allowed = [mask.read((*box[-len(mask.grid) : -1], span)) for mask in masks]
            return graph.task(_nearest, loop, span[0], asked, codes.read((span, (0, width))), *allowed)

        return list(map(among, pairwise(rows)))

    return _merged(graph, (*leading, (0, loop.k)), len(leading), False, found)


LOOPS = {TopK: build_top_k, NearestCodes: build_nearest}
