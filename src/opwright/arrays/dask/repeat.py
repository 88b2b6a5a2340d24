"""A repeat.

Without a size, each chunk of runs becomes a chunk of unknown size. With one, the result has chunks of a regular size.
Only the data tells which runs fall in those, so each asks every chunk of runs, a few at a time.
"""

from itertools import pairwise

import dask.array as da
import numpy as np
from dask.task_spec import List

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Box, Span
from opwright.arrays.dask.graph import Graph, Node, in_groups, new_grid
from opwright.arrays.dask.select import outputs_of, unknown
from opwright.core.parameters import Array
from opwright.loops.selection import Repeat


def build(graph: Graph, loop: Repeat) -> list[da.Array]:
    sources = [graph.source(each) for each in loop.inputs]
    source, lengths = sources[0], sources[-1]
    axis = loop.axis % len(source.grid)
    (cuts,) = chunks.common((source.grid[axis],), lengths.grid)
    spans = list(pairwise(cuts))

    def runs(box: Box, span: Span) -> tuple[Node, Node]:
        values = source.read(chunks.spliced(box, axis, span)) if loop.values else None
        return values, lengths.read((span,))

    if loop.size is None:
        grid = chunks.spliced(source.grid, axis, cuts)
        nodes = [graph.task(_repeat, loop, box[axis][0], *runs(box, box[axis])) for box in chunks.boxes(grid)]
        return graph.results(chunks.spliced(grid, axis, unknown(cuts)), nodes)

    totals = [graph.task(_total, loop, span[0], lengths.read((span,))) for span in spans]
    offsets = graph.task(_offsets, loop, *totals)
    slice_bytes = chunks.block_size(chunks.spliced(source.grid, axis)) * loop.repeated.dtype.size
    grid, nodes = chunks.spliced(source.grid, axis, *new_grid((loop.size,), slice_bytes)), []
    for box in chunks.boxes(grid):
        asked = [List(number, span[0], *runs(box, span)) for number, span in enumerate(spans)]
        parts = [graph.task(_part, loop, box[axis], offsets, *group) for group in in_groups(asked)]
        nodes.append(graph.task(_concatenated, axis, *parts))
    return graph.results(grid, nodes)


def _total(loop: Repeat, first: int, lengths: Array) -> int:
    return loop.total(lengths, first)


def _offsets(loop: Repeat, *totals: int) -> Array:
    loop.check_total(sum(totals))
    return np.cumsum([0, *totals])


def _repeat(loop: Repeat, first: int, values: Array | None, lengths: Array) -> Array:
    loop.total(lengths, first)  # For a message that gives the position in the whole.
    values = np.arange(first, first + len(lengths)) if values is None else values
    result: Array = outputs_of(Repeat(blocks.spec(values), blocks.spec(lengths), loop.axis), values, lengths)[0]
    return result


def _part(loop: Repeat, span: Span, offsets: Array, *asked: tuple[int, int, Array | None, Array]) -> Array:
    """What these chunks of runs give of a span of the result."""
    parts = []
    for number, first, values, lengths in asked:
        if offsets[number] < span[1] and span[0] < offsets[number + 1]:
            ends = (offsets[number] + lengths.cumsum(dtype=np.int64)).clip(*span)
            parts.append(_repeat(loop, first, values, np.diff(ends, prepend=max(span[0], offsets[number]))))
        else:
            none = None if values is None else values.take([], loop.axis)
            parts.append(_repeat(loop, first, none, lengths[:0]))
    return _concatenated(loop.axis, *parts)


def _concatenated(axis: int, *parts: Array) -> Array:
    filled = [part for part in parts if part.shape[axis]] or parts[:1]
    return np.concatenate(filled, axis) if len(filled) > 1 else filled[0]


LOOPS = {Repeat: build}
