"""Groups in order. A task must hold a whole group to sort it, whereas running sums pass from chunk to chunk."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import getitem
from typing import NamedTuple

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks, routing
from opwright.arrays.dask.chunks import Borders, Box, Grid, Span
from opwright.arrays.dask.graph import FAN, Entries, Graph, Node, most_elements
from opwright.core.dtypes import float64
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.loops.indexing import check_ids
from opwright.loops.ordered_groups import GroupScan, GroupSort, InGroups

_MOST_PIECES_PER_CHUNK = 64


class _Members(NamedTuple):
    """The entries of a range of groups."""

    ids: Node
    """Counted from the first of these groups."""
    positions: Node
    pieces: list[tuple[Span, Node]]
    """The chunks that hold them, each with their places in it."""


class _Call:
    def __init__(self, graph: Graph, loop: InGroups) -> None:
        self.graph, self.loop, self.values = graph, loop, graph.source(loop.values)
        self.axis = loop.axis % len(self.values.grid)
        self.cuts, self.across = self.values.grid[self.axis], chunks.spliced(self.values.grid, self.axis)
        self.most = most_elements(self.values.grid, loop.values.dtype.size)
        self.most_slices = self.most // chunks.block_size(self.across)
        self.naming = routing.Indices(loop.ids, partial(check_ids, size=loop.size))

    def read(self, rest: Box, span: Span) -> Node:
        return self.values.read(chunks.inserted(rest, self.axis, span))

    def refusal(self, reason: str) -> ShapeError:
        got = f"has {len(self.cuts) - 1} chunks along axis {self.axis}, and {reason}"
        way_out = f"values.rechunk({{{self.axis}: -1}}), and along any other axes that the ids span"
        return ShapeError("values", got, f"one chunk along it, as after {way_out}")


def _run(loop: GroupScan | GroupSort, values: Array, ids: Array) -> list[Array]:
    local = replace(loop, values=blocks.spec(values), ids=blocks.spec(ids, "ids"))
    results = [np.empty(each.sizes, each.dtype.numpy) for each in local.results]
    blocks.step_for(local, values, ids)(values, ids, *results)
    return results


def _of_members(loop: GroupSort, ids: Array, positions: Array, *pieces: Array) -> list[Array]:
    found, *places = _run(loop, np.concatenate(pieces, loop.axis), ids)
    return [found, *(np.append(positions, -1)[each] for each in places)]


def _ranges_of_groups(call: _Call, ids: Array) -> tuple[Borders, Grid]:
    """Cuts for the groups and for the other axes, so that a task holds a few chunks' worth of entries."""
    size, counts = call.loop.size, np.bincount(ids, minlength=call.loop.size)
    if (longest := int(counts.max())) > call.most:
        raise call.refusal(f"a group of {longest} entries is too long to bring together")
    across = chunks.limited(call.across, call.most // longest)
    # An empty group takes room too, in the result.
    ranges = (counts + 1).cumsum() // max(1, call.most // chunks.block_size(across))
    by_chunks = call.naming.read(call.graph, (call.cuts,)).borders(size)
    return chunks.borders([*by_chunks, *np.flatnonzero(np.diff(ranges)) + 1], size), across


def _members(call: _Call, ids: Array, borders: Borders) -> Iterator[_Members]:
    constant, cuts, ranges = call.graph.constant, call.cuts, np.searchsorted(borders[1:], ids, "right")
    order, pieces_left = np.argsort(ranges, kind="stable"), _MOST_PIECES_PER_CHUNK * len(cuts) + FAN * len(borders)
    for first, positions in zip(
        borders, np.split(order, np.bincount(ranges, minlength=len(borders) - 1).cumsum()[:-1]), strict=False
    ):
        ends = positions.searchsorted(cuts)
        numbers = np.flatnonzero(np.diff(ends)).tolist() or [0]
        if (pieces_left := pieces_left - len(numbers)) < 0:
            raise call.refusal("each group has entries in many of them")
        pieces = [((cuts[n], cuts[n + 1]), constant(positions[ends[n] : ends[n + 1]] - cuts[n])) for n in numbers]
        yield _Members(constant(ids[positions] - first), constant(positions), pieces)


def _results(
    call: _Call, loop: GroupSort, along: Borders, across: Grid, found: dict[tuple[Span, Box], Node]
) -> list[da.Array]:
    leading = chunks.whole(loop.results[0].sizes[: isinstance(loop.q, tuple)])
    middle = (along, (0, loop.k)) if loop.statistic == "first k" else (along,)
    grid, nodes = (*leading, *chunks.inserted(across, call.axis, *middle)), []
    for box in chunks.boxes(grid[len(leading) :]):
        nodes.append(found[box[call.axis], (*box[: call.axis], *box[call.axis + len(middle) :])])
    places = range(len(loop.results))
    return call.graph.results(grid, *([call.graph.task(getitem, node, place) for node in nodes] for place in places))


def _build_sort(graph: Graph, loop: GroupSort) -> list[da.Array]:
    call, ids, found = _Call(graph, loop), graph.arrays[loop.ids.name], {}
    if loop.statistic != "ranks":
        graph.entries = Entries((call.cuts,), chunks.block_size(call.values.grid))
    if len(call.cuts) > 2 and loop.statistic != "ranks" and isinstance(ids, np.ndarray):
        loop.check_indices(ids)
        borders, across = _ranges_of_groups(call, ids := ids.astype(np.int64))
        for span, members in zip(pairwise(borders), _members(call, ids, borders), strict=True):
            local = replace(loop, size=span[1] - span[0])
            for rest in chunks.boxes(across):
                pieces = [graph.task(np.take, call.read(rest, at), rows, call.axis) for at, rows in members.pieces]
                found[span, rest] = graph.task(_of_members, local, members.ids, members.positions, *pieces)
        return _results(call, loop, borders, across, found)
    if loop.ids.size > call.most_slices:
        raise call.refusal("ranks need all of them at once" if loop.statistic == "ranks" else "ids is not in memory")
    whole = 0, loop.ids.size
    (named,), span = call.naming.read(graph, (whole,)).nodes, whole if loop.statistic == "ranks" else (0, loop.size)
    found = {(span, rest): graph.task(_run, loop, call.read(rest, whole), named) for rest in chunks.boxes(call.across)}
    return _results(call, loop, span, call.across, found)


def _continued(loop: GroupScan, totals: Array | None, values: Array, ids: Array) -> Sequence[Array]:
    """A chunk's running sums, and each group's total after it. Those before it go first, as entries of their own."""
    wide, axis, groups = (
        float64 if loop.dtype.kind == "float" else loop.dtype,
        loop.axis % values.ndim,
        np.arange(loop.size),
    )
    terms, step = blocks.converted(values, wide), -1 if loop.reverse else 1
    nothing, is_skipped = (
        np.zeros(chunks.spliced(values.shape, axis, loop.size), wide.numpy),
        (terms != terms) & loop.skips,
    )
    parts = [nothing if totals is None else totals, np.where(is_skipped, np.zeros((), wide.numpy), terms), nothing]
    plain = replace(loop, dtype=wide, skip_nan=False)
    (sums,) = _run(plain, np.concatenate(parts[::step], axis), np.concatenate([groups, ids, groups]))
    _, own, after = np.split(sums, [loop.size, loop.size + len(ids)], axis)[::step]
    return np.where(is_skipped, loop.filler, blocks.converted(own, loop.dtype)), after.copy()


def _build_scan(graph: Graph, loop: GroupScan) -> list[da.Array]:
    call, nodes = _Call(graph, loop), {}
    # Few chunks are joined if the totals would outweigh them.
    cuts = call.cuts if loop.size <= call.most_slices else (0, loop.ids.size)
    if chunks.longest(cuts) > call.most_slices:
        raise call.refusal(f"the totals of {loop.size} groups are too many to pass between them")
    turns = list(zip(pairwise(cuts), call.naming.read(graph, (cuts,)).nodes, strict=True))
    for rest in chunks.boxes(call.across):
        totals = None
        for span, ids in turns[:: -1 if loop.reverse else 1]:
            values = call.read(rest, span)
            both = (
                graph.task(_continued, loop, totals, values, ids) if turns[1:] else graph.task(_run, loop, values, ids)
            )
            nodes[chunks.inserted(rest, call.axis, span)] = graph.task(getitem, both, 0)
            totals = graph.task(getitem, both, -1)
    grid = chunks.inserted(call.across, call.axis, cuts)
    return graph.results(grid, [nodes[box] for box in chunks.boxes(grid)])


LOOPS = {GroupScan: _build_scan, GroupSort: _build_sort}
