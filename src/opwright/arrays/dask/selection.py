"""Selection, block by block. Dask does not know the sizes of the results' chunks along the axis of selection."""

import math
from itertools import pairwise
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import List

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Box, Span
from opwright.arrays.dask.graph import Graph, Node, in_groups, new_grid
from opwright.core.parameters import Array
from opwright.loops import Loop
from opwright.loops.selection import Compress, Coordinates, FindRuns, Repeat

Runs = tuple[Array, Array]


def unknown(borders: chunks.Borders) -> Any:
    """Borders for as many chunks, whose sizes only the data can tell."""
    return (0, *[math.nan] * (len(borders) - 1))


def outputs_of(loop: Loop, *inputs: Array) -> Any:
    """Run a loop whose step makes its own outputs."""
    return blocks.step_for(loop, *inputs)(*inputs)


def build_compress(graph: Graph, loop: Compress) -> list[da.Array]:
    source, condition = (graph.source(each, (each.size,) if loop.axis is None else None) for each in loop.inputs)
    axis = (loop.axis or 0) % len(source.grid)
    (cuts,) = chunks.common((source.grid[axis],), condition.grid)
    grid = chunks.spliced(source.grid, axis, cuts)
    nodes = [graph.task(_compress, axis, source.read(box), condition.read((box[axis],))) for box in chunks.boxes(grid)]
    return graph.results(chunks.spliced(grid, axis, unknown(cuts)), nodes)


def _compress(axis: int, block: Array, condition: Array) -> Any:
    return outputs_of(Compress(blocks.spec(block), blocks.spec(condition), axis), block, condition)[0]


def build_locate(graph: Graph, loop: Coordinates) -> list[da.Array]:
    shape, source = loop.condition.sizes, graph.source(loop.condition, (loop.condition.size,))
    nodes = [graph.task(_locate, shape, box[0][0], source.read(box)) for box in chunks.boxes(source.grid)]
    return graph.results((unknown(source.grid[0]), (0, len(shape))), nodes)


def _locate(shape: tuple[int, ...], first: int, block: Array) -> Array:
    places = outputs_of(Coordinates(blocks.spec(block)), block)[0][:, 0] + first
    coordinates = np.empty((len(places), len(shape)), np.int64)
    for axis in reversed(range(len(shape))):
        np.divmod(places, shape[axis], out=(places, coordinates[:, axis]))
    return coordinates


def build_runs(graph: Graph, loop: FindRuns) -> list[da.Array]:
    """A run belongs to the chunk in which the next one starts. Only the open run travels from chunk to chunk."""
    source, still_open, nodes = graph.source(loop.source, (loop.source.size,)), None, []
    for span in pairwise(source.grid[0]):
        runs = graph.task(_find_runs, source.read((span,)))
        nodes.append(graph.task(_closed_runs, still_open, runs, span[1] == loop.source.size))
        still_open = graph.task(_last_run, still_open, runs)
    outputs = ([graph.task(getitem, node, place) for node in nodes] for place in range(2))
    return graph.results((unknown(source.grid[0]),), *outputs)


def _find_runs(block: Array) -> Any:
    return outputs_of(FindRuns(blocks.spec(block)), block)


def _joined(before: Runs | None, runs: Runs) -> Runs:
    if before is None:
        return runs
    continued = int(before[0][0] == runs[0][0])
    lengths = np.concatenate([before[1] + continued * runs[1][0], runs[1][continued:]])
    return np.concatenate([before[0], runs[0][continued:]]), lengths


def _closed_runs(before: Runs | None, runs: Runs, at_end: bool) -> Runs:
    values, lengths = _joined(before, runs)
    return (values, lengths) if at_end else (values[:-1], lengths[:-1])


def _last_run(before: Runs | None, runs: Runs) -> Runs:
    values, lengths = _joined(before if len(runs[0]) == 1 else None, runs)
    return values[-1:].copy(), lengths[-1:].copy()


# A repeat. Without a size, each chunk of runs becomes a chunk of unknown size. With one, the result has chunks of a
# regular size. Only the data tells which runs fall in those, so each asks every chunk of runs, a few at a time.


def build_repeat(graph: Graph, loop: Repeat) -> list[da.Array]:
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


LOOPS = {Compress: build_compress, Coordinates: build_locate, FindRuns: build_runs, Repeat: build_repeat}
