"""Copies along an axis. Any index may name any chunk of its line, so a block of the result visits those in turn."""

from dataclasses import replace
from functools import cache
from itertools import pairwise

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Borders, Box, Grid, Span
from opwright.arrays.dask.graph import FAN, Graph, Node, Source, most_elements
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.indexing import PutAlong, TakeAlong


def _grid(sizes: tuple[int, ...], axis: int, own: Borders, *sources: Source) -> Grid:
    """With `own` along the axis, and across it the cuts of every source that is not repeated there."""
    cuts = [{cut for source in sources for cut in source.grid[each][1:-1]} for each in range(len(sizes))]
    grid = chunks.spliced(tuple(map(chunks.borders, cuts, sizes)), axis, own)
    return chunks.limited(grid, max(most_elements(each.grid, each.spec.dtype.size) for each in sources))


def _part(source: Source, box: Box, axis: int, span: Span) -> Box:
    """What a source has of the box, with this span along the axis."""
    across = tuple((0, 1) if borders[-1] == 1 else each for borders, each in zip(source.grid, box, strict=True))
    return chunks.spliced(across, axis, span)


def take(graph: Graph, loop: TakeAlong) -> list[da.Array]:
    (source, indices), axis = map(graph.source, loop.inputs), loop.axis
    grid, nodes = _grid(loop.result.sizes, axis, indices.grid[axis], source, indices), []
    # A visit costs a pass over the block, so it is paid to several chunks, joined once for all blocks.
    stops = chunks.borders(source.grid[axis][::FAN], source.grid[axis][-1])
    joined = cache(lambda part: graph.task(np.asarray, source.read(part)))
    for box in chunks.boxes(grid):
        asked, node = _part(indices, box, axis, box[axis]), None
        slots = graph.task(_checked, loop, asked, indices.read(asked))
        for span in pairwise(stops):
            held, start = joined(_part(source, box, axis, span)), span[0] if len(stops) > 2 else None
            node = graph.task(_take, axis, chunks.shape_of(box), start, held, slots, node)
        nodes.append(node)
    return graph.results(grid, nodes)


def _checked(loop: TakeAlong | PutAlong, box: Box, block: Array) -> Array:
    place = ", ".join(f"{low}:{high}" for low, high in box)
    replace(loop.lookup, indices=blocks.spec(block, f"{loop.indices.name}[{place}]")).check_indices(block)
    return block.astype(np.int64, copy=False)


def _take(
    axis: int, shape: tuple[int, ...], start: int | None, held: Array, slots: Array, earlier: Array | None
) -> Array:
    """Right for every slot before the end of `held`, if `earlier` is for those before its start. None means all."""
    places = slots if start is None else np.clip(slots - start, 0, held.shape[axis] - 1)
    result = Spec(shape, held.dtype)
    taken = blocks.run(
        TakeAlong(blocks.spec(held), blocks.spec(places), result, axis), [held, places], shape, held.dtype
    )
    if start and earlier is not None:
        np.copyto(taken, earlier, where=slots < start)
    return taken


def put(graph: Graph, loop: PutAlong) -> list[da.Array]:
    target, updates, axis = graph.source(loop.target), graph.source(loop.updates), loop.axis
    indices = graph.source(loop.indices, loop.index_sizes)
    grid, nodes = _grid(loop.target.sizes, axis, target.grid[axis], target, updates, indices), []
    turns = chunks.common((updates.grid[axis],), (indices.grid[axis],))[0]
    checked: dict[Box, Node] = {}
    for box in chunks.boxes(grid):
        node = target.read(box)
        for span in pairwise(turns):
            if (asked := _part(indices, box, axis, span)) not in checked:
                checked[asked] = graph.task(_checked, loop, asked, indices.read(asked))
            node = graph.task(
                _put, axis, box[axis][0], node, checked[asked], updates.read(chunks.spliced(box, axis, span))
            )
        nodes.append(node)
    return graph.results(grid, nodes)


def _put(axis: int, start: int, block: Array, slots: Array, updates: Array) -> Array:
    """Updates for other blocks go to a spare slot at the end."""
    length = block.shape[axis]
    places = np.where((slots >= start) & (slots < start + length), slots - start, length)
    wider = np.empty(chunks.spliced(block.shape, axis, length + 1), blocks.spec(block).dtype.numpy)
    wider[blocks.along(axis, slice(length))] = block
    inputs = wider, places, updates
    loop = PutAlong(blocks.spec(wider), blocks.spec(places), blocks.spec(updates), axis)
    return np.array(blocks.run(loop, inputs, wider.shape, wider.dtype)[blocks.along(axis, slice(length))])


LOOPS = {PutAlong: put, TakeAlong: take}
