"""Windows over chunks.

A block of the result is computed from the part of the source that reaches it. Where windows are so long that
this part would be many chunks, each chunk gives its share of the totals instead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Box, Grid, Span
from opwright.arrays.dask.graph import Graph, Node, Source, in_groups, most_elements
from opwright.core.dtypes import float64, int64
from opwright.core.parameters import Array
from opwright.loops.pooling import WindowArgmax, WindowLoop, WindowPut, WindowReduce, Windows, WindowSpread, WindowTake


def _on_pooled_axes(loop: WindowLoop, change: Callable[[Windows, Any], Any], items: tuple[Any, ...]) -> Any:
    """A grid or a box, changed on the axes that have windows."""
    changed = map(change, loop.windows, items[loop.axis :])
    return (*items[: loop.axis], *changed, *items[loop.axis + len(loop.windows) :])


def _reach(windows: Windows, span: Span) -> Span:
    """The positions that these windows cover."""
    edges = windows.start(span[0]), windows.start(span[1] - 1) + windows.span
    low, high = (min(max(edge, 0), windows.width) for edge in edges)
    return low, high


def _holding(windows: Windows, span: Span) -> Span:
    """The windows that cover any of these positions."""
    return windows.starting_before(span[0] - windows.span + 1), windows.starting_before(span[1])


def _is_long(loop: WindowLoop, grid: Grid) -> bool:
    """Whether a block of this grid over the positions, widened to a window, would be too large."""
    widened = _on_pooled_axes(loop, lambda each, cuts: (0, max(min(each.span, each.width), chunks.longest(cuts))), grid)
    return chunks.block_size(widened) > most_elements(grid, loop.source.dtype.size)


def _pooled_grid(loop: WindowLoop, grid: Grid, long: bool) -> Grid:
    def borders(windows: Windows, cuts: chunks.Borders) -> chunks.Borders:
        # A window goes with the chunk in which it starts. Those that start in a pad go with their neighbours.
        firsts = [windows.starting_before(cut) for cut in cuts]
        found = chunks.borders((first for first in firsts if first < firsts[-1]), windows.count)
        return chunks.limited((found,), chunks.longest(cuts) // windows.stride + 1)[0] if long else found

    pooled: Grid = _on_pooled_axes(loop, borders, grid)
    return pooled


def _run(loop: WindowLoop, positions: Box, windows: Box, *inputs: Array) -> Array:
    """The loop for these windows over these positions."""
    local = tuple(map(Windows.part, loop.windows, positions[loop.axis :], windows[loop.axis :]))
    specs: dict[str, Any] = dict(zip(("source", "values"), map(blocks.spec, inputs), strict=False))
    shape = chunks.shape_of(positions if isinstance(loop, WindowSpread | WindowPut) else windows)
    dtype = int64 if isinstance(loop, WindowArgmax) else specs["source"].dtype
    return blocks.run(replace(loop, windows=local, **specs), inputs, shape, dtype)


def _parts(source: Source, box: Box) -> list[Box]:
    """The box, cut where the source's chunks end."""
    return [tuple(span for _, span in hit) for hit in product(*map(chunks.overlaps, source.grid, box))] or [box]


def _share(loop: WindowLoop, positions: Box, windows: Box, block: Array) -> Array:
    return _run(loop, positions, windows, block if loop.maximises else blocks.converted(block, float64))


def _skipping_share(loop: WindowReduce, positions: Box, windows: Box, block: Array) -> Array:
    """Of the mean of the numbers among zeros, and of the mean of the flags for where they are."""
    plain, flags = replace(loop, skip_nan=False), block == block
    return np.stack(
        [_share(plain, positions, windows, each) for each in (np.where(flags, block, block.dtype.type(0)), flags)]
    )


@np.errstate(all="ignore")
def _quotient(pair: Array) -> Any:
    return pair[0] / pair[1]


@np.errstate(all="ignore")
def _largest(skip_nan: bool, *terms: Array) -> Any:
    return reduce(np.fmax if skip_nan else np.maximum, terms)


def _of_shares(graph: Graph, loop: WindowLoop, shares: Sequence[Node], skip_nan: bool = False) -> Node:
    combine: tuple[Any, ...] = (_largest, skip_nan) if loop.maximises else (blocks.total,)
    while len(shares) > 1:
        shares = [graph.task(*combine, *group) for group in in_groups(shares)]
    total = graph.task(_quotient, shares[0]) if skip_nan and loop.averages else shares[0]
    return graph.task(blocks.converted, total, loop.source.dtype)


def reduced(graph: Graph, loop: WindowReduce) -> list[da.Array]:
    source = graph.source(loop.source)
    long = _is_long(loop, source.grid)
    grid = _pooled_grid(loop, source.grid, long)

    def block(box: Box) -> Node:
        reach = _on_pooled_axes(loop, _reach, box)
        if not long:
            return graph.task(_run, loop, reach, box, source.read(reach))
        share = _skipping_share if loop.skip_nan and loop.averages else _share
        shares = [graph.task(share, loop, part, box, source.read(part)) for part in _parts(source, reach)]
        return _of_shares(graph, loop, shares, loop.skip_nan)

    return graph.results(grid, [block(box) for box in chunks.boxes(grid)])


def spread(graph: Graph, loop: WindowSpread) -> list[da.Array]:
    source, like = graph.source(loop.source), graph.grid_like(graph.outputs[0])
    pooled = range(loop.axis, loop.axis + len(loop.windows))
    grid = chunks.common(like, tuple((like if axis in pooled else source.grid)[axis] for axis in range(len(like))))
    long = _is_long(loop, grid)

    def block(box: Box) -> Node:
        held = _on_pooled_axes(loop, _holding, box)
        if not math.prod(chunks.shape_of(box + held)):
            return graph.task(np.zeros, chunks.shape_of(box), loop.source.dtype.numpy)
        if not long:
            return graph.task(_run, loop, box, held, source.read(held))
        shares = [graph.task(_share, loop, box, part, source.read(part)) for part in _parts(source, held)]
        return _of_shares(graph, loop, shares)

    return graph.results(grid, [block(box) for box in chunks.boxes(grid)])


def _chosen(loop: WindowArgmax | WindowTake, positions: Box, windows: Box, *inputs: Array) -> Array:
    found = _run(loop, positions, windows, *inputs)
    if isinstance(loop, WindowArgmax):
        # Positions count from the start of the whole axes.
        top, (left, right) = positions[loop.axis][0], positions[loop.axis + len(loop.windows) - 1]
        rows, found = np.divmod(found, right - left)
        found += left + (rows + top) * loop.windows[-1].width * (len(loop.windows) - 1)
    return found


def choose(graph: Graph, loop: WindowArgmax | WindowTake) -> list[da.Array]:
    sources = [graph.source(spec) for spec in loop.inputs]
    grid = _pooled_grid(loop, chunks.common(*(source.grid for source in sources)), False)

    def block(box: Box) -> Node:
        reach = _on_pooled_axes(loop, _reach, box)
        return graph.task(_chosen, loop, reach, box, *(source.read(reach) for source in sources))

    return graph.results(grid, [block(box) for box in chunks.boxes(grid)])


def _put(loop: WindowPut, box: Box, frame: Box, windows: Box, *inputs: Array) -> Array:
    return np.ascontiguousarray(_run(loop, frame, windows, *inputs)[chunks.slices_in(frame, box)])


def put(graph: Graph, loop: WindowPut) -> list[da.Array]:
    source, values = graph.source(loop.source), graph.source(loop.values)

    def block(box: Box) -> Node:
        held = _on_pooled_axes(loop, _holding, box)
        if not math.prod(chunks.shape_of(box + held)):
            return graph.task(np.zeros, chunks.shape_of(box), loop.source.dtype.numpy)
        pairs = zip(box, _on_pooled_axes(loop, _reach, held), strict=True)
        frame = tuple((min(own[0], reach[0]), max(own[1], reach[1])) for own, reach in pairs)
        return graph.task(_put, loop, box, frame, held, source.read(frame), values.read(held))

    return graph.results(source.grid, [block(box) for box in chunks.boxes(source.grid)])


LOOPS = {WindowReduce: reduced, WindowSpread: spread, WindowArgmax: choose, WindowTake: choose, WindowPut: put}
