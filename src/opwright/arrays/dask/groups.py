"""The groups family. Each chunk is folded by itself, and the states travel to their groups' chunks as in a scatter."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import getitem

import dask.array as da
import numpy as np
from dask.task_spec import List

from opwright.arrays.dask import blocks, chunks, routing
from opwright.arrays.dask.chunks import Borders, Box, Span
from opwright.arrays.dask.graph import FAN, Entries, Graph, Node, Source, in_groups, most_elements
from opwright.arrays.dask.indexing import grid_of_requests, looked_up
from opwright.backends.reference import folds
from opwright.core.dtypes import DType, as_dtype, complex32, complex64, complex128, float32, float64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Scatter
from opwright.loops.groups import GatherDot, GroupOrder, GroupReduce, GroupSoftmax, GroupStatistics
from opwright.loops.indexing import check_ids
from opwright.scalar.folds import MOST_FLOAT32_TERMS, Fold

Piece = tuple[Array, Array]
"""Groups, rising, and their raw states: (outer, groups, fields, inner)."""


class _Reduction:
    def __init__(self, graph: Graph, loop: GroupReduce) -> None:
        self.graph, self.loop, self.values = graph, loop, graph.source(loop.values)
        self.axis, id_grid = loop.axis % len(self.values.grid), graph.grid(loop.ids)
        self.across = chunks.spliced(self.values.grid, self.axis)
        self.rests = list(chunks.boxes(self.across))
        self.cuts = self.values.grid[self.axis] if not loop.sources else grid_of_requests(self.values, 0, id_grid)[0]
        most = most_elements(self.values.grid, loop.values.dtype.size) // (FAN * chunks.block_size(self.across))
        self.ids = routing.Indices(loop.ids, partial(check_ids, size=loop.size)).read(graph, (self.cuts,))
        self.borders = chunks.limited((self.ids.borders(loop.size),), most)[0]
        self.named = self.ids.spans(self.borders)

    def entries(self, rest: Box, span: Span) -> Node:
        return self.values.read(chunks.inserted(rest, self.axis, span))

    def pieces(self) -> Iterator[tuple[Box, Span, Sequence[Node]]]:
        """For each block of the result, a few pieces that hold all its states."""
        graph, loop, fold = self.graph, self.loop, self.loop.fold()
        rows = _rows(graph, self.values, loop.sources, self.cuts, self.rests) if loop.sources else None
        weights = graph.source(loop.weights) if loop.weights else None
        merge = partial(graph.task, _merge, fold)
        for rest in self.rests:
            folded = []
            for ids, span in zip(self.ids.nodes, pairwise(self.cuts), strict=True):
                entries = self.entries(rest, span) if rows is None else rows[(span,), rest]
                factors = weights and weights.read((span, *rest[: len(weights.grid) - 1]))
                folded.append(graph.task(_fold, loop, span[0], ids, entries, factors))
            arrived = routing.routed(folded, self.named, merge)
            for span in pairwise(self.borders):
                pieces = arrived.get(span, [])
                while len(pieces) > FAN:
                    pieces = [merge(span, *group) for group in in_groups(pieces)]
                yield rest, span, pieces


def _rows(graph: Graph, table: Source, named: Spec, cuts: Borders, rests: list[Box]) -> dict[tuple[Box, Box], Node]:
    requests, boxes = routing.Indices.into(named, table.spec, 0).read(graph, (cuts,)), list(chunks.boxes((cuts,)))
    return looked_up(graph, 0, requests, boxes, table.grid[0], rests, lambda rest, span: table.read((span, *rest)))


def _fold(loop: GroupReduce, first: int, ids: Array, entries: Array, weights: Array | None) -> Piece:
    fold = loop.fold()
    # States for all groups cost little only beside many entries of few elements.
    is_narrow = loop.size <= len(ids) and entries.size <= FAN * len(ids)
    groups, ids = (np.arange(loop.size), ids) if is_narrow else np.unique(ids, return_inverse=True)
    inputs = [entries, ids] if weights is None else [entries, ids, np.arange(len(ids)), weights]
    names = "values", "ids", "sources", "weights"
    specs = dict.fromkeys(names) | {name: blocks.spec(each) for name, each in zip(names, inputs, strict=False)}
    local = replace(loop, size=len(groups), raw=fold.dtype, **specs)  # type: ignore[arg-type]
    states = blocks.run(local, inputs, local.result.sizes, fold.dtype)
    for place in fold.position_fields:
        positions = _fields(fold, states)[place]
        positions[positions != fold.start[place].payload] += first
    return groups, states


def _fields(fold: Fold, states: Array) -> list[Array]:
    return [states[:, :, place].view(field.dtype.numpy) for place, field in enumerate(fold.start)]


def _table(fold: Fold, groups: Array, outer: int, inner: int, pieces: Sequence[Piece]) -> Array:
    """The pieces' states for these groups, which are all that they have within the range of these."""
    table = np.empty((outer, len(groups), len(fold.start), inner), fold.dtype.numpy)
    for field, start in zip(_fields(fold, table), fold.start, strict=True):
        field[...] = start.payload
    for named, states in pieces if len(groups) else ():
        part = slice(*named.searchsorted([groups[0], groups[-1] + 1]))
        places = slice(None) if len(named[part]) == len(groups) else groups.searchsorted(named[part])
        merged = folds.merge(fold, _fields(fold, table[:, places]), _fields(fold, states[:, part]))
        for field, new in zip(_fields(fold, table), merged, strict=True):
            field[:, places] = new
    return table


def _merge(fold: Fold, span: Span, *pieces: Piece) -> Piece:
    groups = np.unique(np.concatenate([named[slice(*named.searchsorted(span))] for named, _ in pieces]))
    outer, _, _, inner = pieces[0][1].shape
    return groups, _table(fold, groups, outer, inner, pieces)


def _states(loop: GroupReduce, box: Box, *pieces: Piece) -> Array:
    block = replace(loop, values=Spec(chunks.shape_of(box), loop.values.dtype), raw=loop.fold().dtype)
    outer, _, _, inner = block.result.sizes
    return _table(loop.fold(), np.arange(*box[loop.axis]), outer, inner, pieces)


def _rounded(result: Array, dtype: DType, box: Box) -> Array:
    with np.errstate(over="ignore"):
        return result.astype(dtype.part.numpy, order="C").reshape(-1).view(dtype.numpy).reshape(chunks.shape_of(box))


def _finish(loop: GroupReduce, dtype: DType, box: Box, *pieces: Piece) -> Array:
    return _rounded(folds.finish(loop, _fields(loop.fold(), _states(loop, box, *pieces))), dtype, box)


def _finish_part(loop: GroupStatistics, part: GroupReduce, box: Box, states: Array) -> Array:
    return _rounded(folds.finish_part(loop, part, _fields(loop.states.fold(), states)), part.result.dtype, box)


def _build_statistics(graph: Graph, loop: GroupStatistics) -> list[da.Array]:
    reduction = _Reduction(graph, loop.states)
    states, graph.entries = {}, Entries((reduction.cuts,), chunks.block_size(reduction.values.grid))
    for rest, span, pieces in reduction.pieces():
        box = chunks.inserted(rest, reduction.axis, span)
        states[box] = graph.task(_states, reduction.loop, box, *pieces)
    grid = chunks.inserted(reduction.across, reduction.axis, reduction.borders)
    nodes = [
        [graph.task(_finish_part, loop, part, box, states[box]) for box in chunks.boxes(grid)] for part in loop.parts
    ]
    return graph.results(grid, *nodes)


def _build_reduce(graph: Graph, loop: GroupReduce) -> list[da.Array]:
    reduction = _Reduction(graph, loop.without_overflow())
    nodes, graph.entries = {}, Entries((reduction.cuts,), chunks.block_size(reduction.values.grid))
    for rest, span, pieces in reduction.pieces():
        box = chunks.inserted(rest, reduction.axis, span)
        nodes[box] = graph.task(_finish, reduction.loop, loop.result.dtype, box, *pieces)
    grid = chunks.inserted(reduction.across, reduction.axis, reduction.borders)
    return graph.results(grid, [nodes[box] for box in chunks.boxes(grid)])


def _shares(values: Array, states: Array) -> Array:
    wide = blocks.converted(values, as_dtype(states.dtype)).reshape(states[:, :, 0].shape)
    shares = folds.shares(wide, states[:, :, 0], states[:, :, 1]).reshape(values.shape)
    return blocks.converted(shares, as_dtype(values.dtype))


def _build_softmax(graph: Graph, loop: GroupSoftmax) -> list[da.Array]:
    reduction = _Reduction(graph, loop.normalisers)
    axis, boxes = reduction.axis, list(chunks.boxes((reduction.cuts,)))
    states = {
        (rest, span): graph.task(_states, loop.normalisers, chunks.inserted(rest, axis, span), *pieces)
        for rest, span, pieces in reduction.pieces()
    }
    found = looked_up(graph, 1, reduction.ids, boxes, reduction.borders, reduction.rests, lambda *key: states[key])
    nodes = {
        chunks.inserted(rest, axis, span): graph.task(_shares, reduction.entries(rest, span), node)
        for ((span,), rest), node in found.items()
    }
    return graph.results(reduction.values.grid, [nodes[box] for box in chunks.boxes(reduction.values.grid)])


def _products(keep: int, absorbing: bool, wide: DType, rows1: Array, rows2: Array) -> Array:
    places = np.arange(len(rows1))
    inputs = rows1 if wide.is_integer else blocks.converted(rows1, wide), places, rows2, places
    x1, named, x2, _ = map(blocks.spec, inputs)
    return blocks.run(GatherDot(x1, named, x2, named, keep, absorbing), inputs, rows1.shape[: 1 + keep], wide)


def _build_dot(graph: Graph, loop: GatherDot) -> list[da.Array]:
    x1, x2 = graph.source(loop.x1), graph.source(loop.x2)
    across = chunks.common(x1.grid[1:], x2.grid[1:])
    (cuts,), rests = grid_of_requests(x1, 0, graph.grid(loop.rows1)), list(chunks.boxes(across))
    rows1, rows2 = _rows(graph, x1, loop.rows1, cuts, rests), _rows(graph, x2, loop.rows2, cuts, rests)
    terms: dict[Box, list[Node]] = {}
    for box, rest in rows1:
        term = graph.task(_products, loop.keep, loop.absorbing, loop.dtype.compute, rows1[box, rest], rows2[box, rest])
        terms.setdefault((*box, *rest[: loop.keep]), []).append(term)
    grid = (cuts, *across[: loop.keep])
    sums = [graph.task(blocks.converted, graph.total(terms[box]), loop.dtype) for box in chunks.boxes(grid)]
    return graph.results(grid, sums)


def _order(loop: GroupOrder, ids: Array) -> tuple[Array, Array]:
    outputs = np.empty(len(ids), loop.dtype.numpy), np.empty(loop.size + 1, loop.dtype.numpy)
    blocks.step_for(loop, ids)(ids, *outputs)
    return outputs


def _build_order(graph: Graph, loop: GroupOrder) -> list[da.Array]:
    """One task sorts all the ids."""
    both = graph.task(_order, loop, graph.source(loop.ids).read(((0, loop.ids.size),)))
    grids = [chunks.whole(spec.sizes) for spec in graph.outputs]
    return graph.results_on(grids, [[graph.task(getitem, both, place)] for place in range(2)])


# A scatter from every chunk of the updates to every chunk of the target. Sums stay wide until the last task.

Updates = Sequence[Array]
"""Slots, and the slices to add to them."""


def _build_scatter(graph: Graph, loop: Scatter) -> list[da.Array]:
    target, updates = graph.source(loop.target), graph.source(loop.updates)
    axis = loop.axis % len(target.grid)
    across = chunks.common(chunks.spliced(target.grid, axis), chunks.spliced(updates.grid, axis))
    cuts = updates.grid[axis]
    slots = routing.Indices.into(loop.indices, loop.target, loop.axis).read(graph, (cuts,))
    named = slots.spans(target.grid[axis])

    def merge(span: Span, *pieces: Node) -> Node:
        return graph.task(_merge_sums, axis, span, 2 * chunks.longest(cuts), *pieces)

    nodes = {}
    for rest in chunks.boxes(across):
        rows = [updates.read(chunks.inserted(rest, axis, span)) for span in pairwise(cuts)]
        arrived = routing.routed([List(*piece) for piece in zip(slots.nodes, rows, strict=True)], named, merge)
        for span in pairwise(target.grid[axis]):
            box = chunks.inserted(rest, axis, span)
            first, *others = in_groups(arrived.get(span, [])) or [[]]
            sums = [graph.task(_sum, axis, span, loop.scale, *group) for group in others]
            summed = graph.total(sums) if sums else None
            nodes[box] = graph.task(_finish_sums, axis, span, loop.scale, target.read(box), summed, *first)
    grid = chunks.inserted(across, axis, target.grid[axis])
    return graph.results(grid, [nodes[box] for box in chunks.boxes(grid)])


def _within(axis: int, span: Span, piece: Updates) -> Updates:
    slots, rows = piece
    if not slots.size or span[0] <= slots.min() <= slots.max() < span[1]:
        return piece
    places = routing.places_within(span, slots)
    return slots[places], blocks.taken(rows, places, axis)


def _add(table: Array, axis: int, span: Span, scale: float, pieces: Sequence[Updates]) -> Array:
    """The pieces lie within the span."""
    for slots, rows in pieces:
        if slots.size:
            inputs = table, slots - span[0] if span[0] else slots, blocks.converted(rows, as_dtype(table.dtype))
            target, indices, updates = map(blocks.spec, inputs)
            blocks.step_for(Scatter(target, indices, updates, axis, scale), *inputs)(*inputs, table)
    return table


def _sum_type(model: Array, span: Span, pieces: Sequence[Updates]) -> DType:
    """Each piece is added to what the others left, so their errors add up. One scatter takes care of its own."""
    dtype, named = _wide([model, *(rows for _, rows in pieces)]), [slots for slots, _ in pieces if slots.size]
    count = sum(map(len, named))
    if dtype.part != float32 or len(named) < 2 or count <= MOST_FLOAT32_TERMS:
        return dtype
    # Narrow slices are quicker to widen than to count.
    narrow = sum(rows.size for _, rows in pieces) <= 4 * count
    return (
        _doubled(dtype) if narrow or np.bincount(np.concatenate(named) - span[0]).max() > MOST_FLOAT32_TERMS else dtype
    )


def _zeros(axis: int, span: Span, rows: Array, dtype: DType) -> Array:
    # Adding -0.0 changes nothing, whereas 0.0 would change a -0.0.
    zero = np.zeros((), dtype.numpy)
    return np.full(chunks.spliced(rows.shape, axis, span[1] - span[0]), zero if dtype.kind == "bool" else -zero)


def _sum(axis: int, span: Span, scale: float, *pieces: Updates) -> Array:
    rows, kept = pieces[0][1], [_within(axis, span, piece) for piece in pieces]
    return _add(_zeros(axis, span, rows, _sum_type(rows, span, kept)), axis, span, scale, kept)


def _finish_sums(axis: int, span: Span, scale: float, target: Array, sums: Array | None, *pieces: Updates) -> Array:
    kept = [_within(axis, span, piece) for piece in pieces]
    wide = blocks.converted(target, dtype := _sum_type(target, span, kept))
    table = _add(np.array(wide, dtype.numpy, order="C", copy=True if wide is target else None), axis, span, scale, kept)
    if sums is not None:
        with np.errstate(all="ignore"):
            table += sums
    return blocks.converted(table, as_dtype(target.dtype))


def _merge_sums(axis: int, span: Span, most: int, *pieces: Updates) -> Updates:
    kept = [_within(axis, span, piece) for piece in pieces]
    slots = np.concatenate([slots for slots, _ in kept])
    if len(slots) <= most:
        parts = [rows for _, rows in kept]
        mixed = len({rows.dtype for rows in parts}) > 1
        return slots, np.concatenate([blocks.converted(rows, _wide(parts)) if mixed else rows for rows in parts], axis)
    # A much-named slot would otherwise draw all its updates into one piece.
    distinct, groups = np.unique(slots, return_inverse=True)
    ends = np.cumsum([len(slots) for slots, _ in kept])[:-1]
    renumbered = [(part, rows) for part, (_, rows) in zip(np.split(groups, ends), kept, strict=True)]
    # Such sums are added up again in each round.
    places, rows = (0, len(distinct)), kept[0][1]
    return distinct, _add(_zeros(axis, places, rows, _doubled(_wide([rows]))), axis, places, 1, renumbered)


def _wide(parts: Sequence[Array]) -> DType:
    """The widest of their compute types."""
    dtype = as_dtype(max(parts, key=lambda part: part.itemsize).dtype)
    return complex64 if dtype is complex32 else dtype.compute


def _doubled(dtype: DType) -> DType:
    return {float32: float64, complex64: complex128}.get(dtype, dtype)


LOOPS = {
    GatherDot: _build_dot,
    GroupOrder: _build_order,
    GroupReduce: _build_reduce,
    GroupSoftmax: _build_softmax,
    GroupStatistics: _build_statistics,
    Scatter: _build_scatter,
}
