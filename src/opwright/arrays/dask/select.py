"""Selection, block by block. Dask does not know the sizes of the results' chunks along the axis of selection."""

import math
from itertools import pairwise
from operator import getitem
from typing import Any

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.graph import Graph
from opwright.core.parameters import Array
from opwright.loops import Loop
from opwright.loops.selection import Compress, Coordinates, FindRuns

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


LOOPS = {Compress: build_compress, Coordinates: build_locate, FindRuns: build_runs}
