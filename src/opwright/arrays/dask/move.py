"""Stacking and unstacking, block by block."""

from itertools import pairwise
from operator import getitem

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.graph import Graph, Node, most_elements
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Stack, Unstack


def unstack(graph: Graph, loop: Unstack) -> list[da.Array]:
    source, axis = graph.source(loop.source), loop.axis % len(loop.source.sizes)
    across = chunks.spliced(source.grid, axis)
    outputs: list[list[Node]] = [[] for _ in range(loop.source.sizes[axis])]
    for box in chunks.boxes(across):
        for low, high in pairwise(source.grid[axis]):
            parts = graph.task(_unstack, axis, source.read(chunks.inserted(box, axis, (low, high))))
            for place in range(low, high):
                outputs[place].append(graph.task(getitem, parts, place - low))
    return graph.results(across, *outputs)


def _unstack(axis: int, block: Array) -> tuple[Array, ...]:
    source = blocks.spec(block)
    parts = tuple(np.empty(chunks.spliced(block.shape, axis), source.dtype.numpy) for _ in range(block.shape[axis]))
    blocks.step_for(Unstack(source, axis), block)(block, *parts)
    return parts


def stack(graph: Graph, loop: Stack) -> list[da.Array]:
    sources, axis = [graph.source(each) for each in loop.sources], loop.axis % len(loop.result.sizes)
    across = chunks.common(*(source.grid for source in sources))
    together = most_elements(across, loop.result.dtype.size) // chunks.block_size(across)
    grid = chunks.inserted(across, axis, chunks.borders(range(0, len(sources), together), len(sources)))
    nodes = [
        graph.task(_stack, axis, *(source.read(chunks.spliced(box, axis)) for source in sources[slice(*box[axis])]))
        for box in chunks.boxes(grid)
    ]
    return graph.results(grid, nodes)


def _stack(axis: int, *parts: Array) -> Array:
    result = Spec(chunks.inserted(parts[0].shape, axis, len(parts)), parts[0].dtype)
    return blocks.run(Stack(tuple(map(blocks.spec, parts)), result, axis), parts, result.sizes, result.dtype)


LOOPS = {Stack: stack, Unstack: unstack}
