"""A gather, which is a scatter's route run both ways: requests for slots go out, and their slices come back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

import dask.array as da
import numpy as np
from dask.task_spec import List

from opwright.arrays.dask import blocks, chunks, routing
from opwright.arrays.dask.chunks import Borders, Box, Grid, Span
from opwright.arrays.dask.graph import FAN, Graph, Node, Source, most_elements
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather
from opwright.loops.indexing import PutAlong, TakeAlong

Answer = tuple[Span, Array | None, Array]
"""A span of slots, the sorted ones among them that it holds or None for all, and their slices."""


def gather(graph: Graph, loop: Gather) -> list[da.Array]:
    source = graph.source(loop.source)
    axis = loop.axis % len(source.grid)
    across = chunks.spliced(source.grid, axis)
    # Group statistics that are spread back over their entries will meet those again, so they take their chunks.
    entries = source.entries(loop.indices.sizes) if isinstance(graph.arrays[loop.indices.name], np.ndarray) else None
    index_grid = grid_of_requests(source, axis, *(entries or [graph.grid(loop.indices)]))
    requests = routing.Indices.into(loop.indices, loop.source, loop.axis).read(graph, index_grid)
    boxes, rests = list(chunks.boxes(index_grid)), list(chunks.boxes(across))

    def read(rest: Box, span: Span) -> Node:
        return source.read(chunks.inserted(rest, axis, span))

    found = looked_up(graph, axis, requests, boxes, source.grid[axis], rests, read)
    grid = chunks.inserted(across, axis, *index_grid)
    nodes = {chunks.inserted(rest, axis, *box): node for (box, rest), node in found.items()}
    return graph.results(grid, [nodes[box] for box in chunks.boxes(grid)])


def grid_of_requests(source: Source, axis: int, grid: Grid, block_size: int = 0) -> Grid:
    """The indices' grid, cut so that the slices for a block of them are no more than a few chunks of the source.

    Or than `block_size`, which is known to fit in memory.
    """
    most = max(most_elements(source.grid, source.spec.dtype.size), chunks.block_size(grid), block_size)
    return chunks.limited(grid, most // chunks.block_size(chunks.spliced(source.grid, axis)))


def looked_up(
    graph: Graph,
    axis: int,
    requests: routing.Requests,
    boxes: Sequence[Box],
    borders: Borders,
    rests: Sequence[Box],
    read: Callable[[Box, Span], Node],
) -> dict[tuple[Box, Box], Node]:
    """The slices for each request, by its box of the indices and a box across the axis. `read` gives a span."""

    def whole(spans: Sequence[Span]) -> dict[Box, list[Node]]:
        return {rest: [List(span, None, read(rest, span)) for span in spans] for rest in rests}

    def is_direct(box: Box, spans: Sequence[Span]) -> bool:
        most = FAN * max(longest, math.prod(chunks.shape_of(box)))
        return len(spans) <= routing.MOST_DIRECT and sum(chunks.shape_of(tuple(spans))) <= most

    def answers(requests: Sequence[Node], spans: Sequence[Span]) -> list[dict[Box, list[Node]]]:
        """For each request and each block across the axis, answers that together hold its slots in these spans."""
        if len(spans) <= FAN:
            return [whole(spans)] * len(requests)
        found = []
        for part in routing.parts_of(spans):
            span = routing.hull(part)
            merged = [graph.task(_merge, span, *group) for group in routing.dealt(requests)]
            found.append(
                [
                    {rest: graph.task(_answer, axis, span, slots, *held[rest]) for rest in rests}
                    for slots, held in zip(merged, answers(merged, part), strict=True)
                ]
            )
        return [{rest: [each[i % len(each)][rest] for each in found] for rest in rests} for i in range(len(requests))]

    # A request for nothing still needs a chunk, for the shape of its slices.
    named, longest = [spans or [(borders[0], borders[1])] for spans in requests.spans(borders)], chunks.longest(borders)
    far = [place for place, box in enumerate(boxes) if not is_direct(box, named[place])]
    routed = answers([requests.nodes[place] for place in far], routing.union([named[place] for place in far]))
    held = dict(zip(far, routed, strict=True))
    return {
        (box, rest): graph.task(_look_up, axis, chunks.shape_of(box), requests.nodes[place], *nodes)
        for place, box in enumerate(boxes)
        for rest, nodes in (held.get(place) or whole(named[place])).items()
    }


def _merge(span: Span, *requests: Array) -> Array:
    return np.unique(np.concatenate([slots[routing.places_within(span, slots)] for slots in requests]))


def _answer(axis: int, span: Span, slots: Array, *answers: Answer) -> Answer:
    return span, slots, _look_up(axis, slots.shape, slots, *answers)


def _look_up(axis: int, shape: tuple[int, ...], slots: Array, *answers: Answer) -> Array:
    model = blocks.spec(answers[0][2])
    if len(answers) > 1 and sum(rows.shape[axis] for *_, rows in answers) < len(slots):
        # Joining the few slices costs less than moving the many twice.
        numbers = np.concatenate([np.arange(*span) if held is None else held for span, held, _ in answers])
        joined = np.concatenate([rows for *_, rows in answers], axis)
        answers = ((routing.hull([span for span, *_ in answers]), numbers, joined),)
    result = np.empty(chunks.spliced(model.sizes, axis, len(slots)), model.dtype.numpy)
    for span, held, rows in answers:
        places = routing.places_within(span, slots)
        found = blocks.taken(rows, slots[places] - span[0] if held is None else held.searchsorted(slots[places]), axis)
        if len(places) == len(slots):
            result = found
            break
        result[blocks.along(axis, places)] = found
    return result.reshape(chunks.spliced(model.sizes, axis, *shape))


# Copies along an axis. Any index may name any chunk of its line, so a block of the result visits those in turn.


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


LOOPS = {Gather: gather, PutAlong: put, TakeAlong: take}
