"""The layout family. Boxes are cut at the borders of the chunks on both sides, and each block runs its own pieces."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import getitem

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Grid, Span
from opwright.arrays.dask.graph import Graph, Node, Source, most_elements, new_grid
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Stack, Unstack
from opwright.loops.layout import NOWHERE, Box, Concat, Copy, Line, Reshape, Split, Track

Tracks = tuple[Track, ...]

_SOURCE, _TARGET = "source", "target"


def _lines(tracks: Tracks, side: str, axis: int) -> list[tuple[int, Line]]:
    """The place and the line of each track that runs along this axis."""
    return [(place, line) for place, track in enumerate(tracks) if (line := getattr(track, side)).axis == axis]


def _span(tracks: Tracks, side: str, axis: int) -> Span:
    ends = [
        sorted((line.start, line.start + line.step * (tracks[at].size - 1))) for at, line in _lines(tracks, side, axis)
    ]
    return sum(low for low, _ in ends), sum(high for _, high in ends) + 1


def _outermost(tracks: Tracks, side: str, axis: int) -> tuple[int, int]:
    """The place and the step of the track that takes the longest steps, or a step of 0 if none moves."""
    moving = [(place, line.step) for place, line in _lines(tracks, side, axis) if tracks[place].size > 1]
    return max(moving, key=lambda each: abs(each[1]), default=(0, 0))


def _narrowed(tracks: Tracks, place: int, counts: range) -> Tracks:
    lines = (line._replace(start=line.start + counts.start * line.step) for line in tracks[place][1:])
    return chunks.spliced(tracks, place, Track(len(counts), *lines))


def _clipped(tracks: Tracks, side: str, axis: int, span: Span) -> Iterator[Tracks]:
    """Boxes for all of this one that lies in a span."""
    (low, high), (first, end) = span, _span(tracks, side, axis)
    if low <= first and end <= high:
        yield tracks
    elif low < end and first < high:
        place, step = _outermost(tracks, side, axis)
        first, end = _span(_narrowed(tracks, place, range(1)), side, axis)

        def counts(least: int, most: int) -> range:
            """Those whose multiple of the step is within these bounds."""
            least, most = (least, most) if step > 0 else (most, least)
            return range(max(0, -(-least // step)), min(tracks[place].size, most // step + 1))

        inside, touching = counts(low - first, high - end), counts(low - end + 1, high - first - 1)
        if inside:
            yield _narrowed(tracks, place, inside)
        for count in [*range(touching.start, inside.start), *range(inside.stop, touching.stop)] if inside else touching:
            yield from _clipped(_narrowed(tracks, place, range(count, count + 1)), side, axis, span)


def _cut(tracks: Tracks, side: str, grid: Grid) -> list[tuple[tuple[int, ...], Tracks]]:
    """The box in pieces, each with the number of the chunk that it lies in."""
    pieces: list[tuple[tuple[int, ...], Tracks]] = [((), tracks)]
    for axis, borders in enumerate(grid):
        if len(borders) == 2:
            pieces = [((*numbers, 0), piece) for numbers, piece in pieces]
            continue
        pieces = [
            ((*numbers, number), part)
            for numbers, piece in pieces
            for number, span in chunks.overlaps(borders, _span(piece, side, axis))
            for part in _clipped(piece, side, axis, span)
        ]
    return pieces


def _images(tracks: Tracks, grid: Grid) -> Iterator[tuple[int, int]]:
    """Each axis and position in the target at which a box passes from one chunk of its source to the next."""
    for axis, borders in enumerate(grid):
        if len(borders) == 2:
            continue
        (place, step), (first, end) = _outermost(tracks, _SOURCE, axis), _span(tracks, _SOURCE, axis)
        inner = [border - first if step > 0 else end - border for border in borders if first < border < end]
        if inner:
            along, _, pitch = tracks[place].target
            (outer, period), start = _outermost(tracks, _TARGET, along), _span(tracks, _TARGET, along)[0]
            counts = {count for each in inner if (count := -(-each // abs(step))) < tracks[place].size}
            yield from ((along, start + count * pitch) for count in counts)
            for repeat in range(1, tracks[outer].size if outer != place else 0):
                yield from ((along, start + repeat * period + count * pitch) for count in (0, *counts))


def _grid_for(result: Spec, boxes: Sequence[Box], sources: Sequence[Source]) -> Grid:
    """A result's chunks follow those of its sources. Borders and padding join the chunks beside them."""
    cuts: list[set[int]] = [set() for _ in result.sizes]
    by_size = sorted(boxes, key=lambda box: math.prod(track.size for track in box.tracks))
    largest = {box.source: box.tracks for box in by_size if box.source is not None}
    for place, tracks in largest.items():
        for axis, position in _images(tracks, sources[place].grid):
            cuts[axis].add(position)
        for axis in range(len(cuts) if len(largest) > 1 else 0):
            cuts[axis].add(_span(tracks, _TARGET, axis)[0])
    grids = [sources[place].grid for place in largest] if any(cuts) else [new_grid(result.sizes, result.dtype.size)]
    most = max(most_elements(grid, result.dtype.size) for grid in grids) if any(cuts) else chunks.block_size(grids[0])
    return chunks.limited(tuple(map(chunks.borders, cuts, result.sizes)), most)


def _shifted(tracks: Tracks, read: chunks.Box, written: chunks.Box) -> Tracks:
    """The box as blocks that hold these parts of its source and its target see it."""
    sources = (Track(1, Line(axis, -low), NOWHERE) for axis, (low, _) in enumerate(read) if low)
    return *tracks, *sources, *(Track(1, NOWHERE, Line(axis, -low)) for axis, (low, _) in enumerate(written) if low)


def _nodes(graph: Graph, copy: Copy, boxes: Sequence[Box], sources: Sequence[Source], grid: Grid) -> list[Node]:
    pieces: dict[tuple[int, ...], list[Box]] = defaultdict(list)
    for box in boxes:
        for numbers, tracks in _cut(box.tracks, _TARGET, grid):
            across = () if box.source is None else sources[box.source].grid
            pieces[numbers] += [Box(part, box.source) for _, part in _cut(tracks, _SOURCE, across)]
    nodes = []
    for numbers, written in zip(np.ndindex(*(len(axis) - 1 for axis in grid)), chunks.boxes(grid), strict=True):
        own, parts = [], list[Node]()
        for tracks, place, _ in pieces[numbers]:
            read = tuple(
                _span(tracks, _SOURCE, axis) for axis in range(0 if place is None else len(sources[place].grid))
            )
            own.append(Box(_shifted(tracks, read, written), None if place is None else len(parts)))
            parts += [] if place is None else [sources[place].read(read)]
        block = Spec(chunks.shape_of(written), copy.results[0].dtype)
        nodes.append(graph.task(_copy, Copy((), (block,), tuple(own), copy.fill), *parts))
    return nodes


def _copy(loop: Copy, *parts: Array) -> Array:
    (result,) = loop.results
    return blocks.run(replace(loop, sources=tuple(map(blocks.spec, parts))), parts, result.sizes, result.dtype)


def _build(graph: Graph, copy: Copy, sources: Sequence[Source]) -> list[da.Array]:
    by_target: list[list[Box]] = [[] for _ in copy.results]
    for box in copy.filled_boxes():
        by_target[box.target].append(box)
    grids = [_grid_for(result, boxes, sources) for result, boxes in zip(copy.results, by_target, strict=True)]
    nodes = [_nodes(graph, copy, boxes, sources, grid) for boxes, grid in zip(by_target, grids, strict=True)]
    return graph.results_on(grids, nodes)


def build(graph: Graph, loop: Copy | Concat | Split) -> list[da.Array]:
    return _build(graph, loop.as_copy(), list(map(graph.source, loop.inputs)))


def reshape(graph: Graph, loop: Reshape) -> list[da.Array]:
    """Dask's own reshape moves the data between chunks, but may leave views of the input."""
    if not loop.result.size:
        return _build(graph, Copy((), (loop.result,), ()), [])
    return _build(graph, Reshape(loop.result, loop.result).as_copy(), [graph.source(loop.source, loop.result.sizes)])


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


LOOPS = {Concat: build, Copy: build, Reshape: reshape, Split: build, Stack: stack, Unstack: unstack}
