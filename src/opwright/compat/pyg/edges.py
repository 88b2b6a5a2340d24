"""The edges of one call of a layer, and the work along them that keeps no row for an edge."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

import opwright as ow
from opwright.compat.pyg import pieces
from opwright.compat.pyg.graphs import graph_of
from opwright.compat.pyg.pieces import Piece, in_pieces

FEWEST_SORTED = 12_000
"""With fewer edges, each call sorts them sooner than a kept sort is made and checked."""


class Edges:
    def __init__(self, edge_index: Tensor, source_row: int, source_count: int, target_count: int) -> None:
        self.length, self.source_count, self.target_count = edge_index.shape[1], source_count, target_count
        self._edge_index, self._row = edge_index, source_row
        self._graph = graph_of(edge_index) if self.length >= FEWEST_SORTED else None
        ends = edge_index.unbind()
        self.source_ids, self.target_ids = ends[source_row], ends[1 - source_row]
        self.targets = self._graph.groups(1 - source_row, target_count) if self._graph else self.target_ids

    def sources_for(self, x: Tensor) -> Any:
        """Only the gradient of x needs them sorted."""
        if self._graph and x.requires_grad and torch.is_grad_enabled():
            return self._graph.groups(self._row, self.source_count)
        return self.source_ids

    def degrees(self) -> Tensor:
        return ow.group_reduce(self.target_ids, self.targets, size=self.target_count, reduce="count")

    def softmax(self, scores: Tensor) -> Tensor:
        return ow.group_softmax(scores, self.targets, size=self.target_count)

    def reduced(self, x: Tensor, weights: Tensor | None, names: Sequence[Any]) -> dict[str, Tensor]:
        """These reductions of each target's sources' rows, times the weights. Variances take no weights."""
        sources, found = self.sources_for(x), {}
        extremes = tuple(name for name in names if name in ("min", "max"))
        if (
            extremes
            and torch.is_grad_enabled()
            and (x.requires_grad or (weights is not None and weights.requires_grad))
        ):
            found = dict(zip(extremes, self._extremes(x, weights, extremes), strict=True))
        for name in names:
            if name not in found and name != "var":
                found[name] = ow.gather_reduce(x, sources, self.targets, weights, size=self.target_count, reduce=name)
        if "var" in names:
            # PyG's own formula, whose gradient is that of two means.
            wide = x.to(torch.promote_types(x.dtype, torch.float32))
            mean = found["mean"] if "mean" in found and wide is x else self.reduced(wide, None, ["mean"])["mean"]
            squares = self.reduced(wide * wide, None, ["mean"])["mean"]
            found["var"] = torch.addcmul(squares, mean, mean, value=-1).to(x.dtype)
        return found

    def _extremes(self, x: Tensor, weights: Tensor | None, names: tuple[Any, ...]) -> Sequence[Tensor]:
        """Ties share the gradient, as in `group_reduce` but not in `gather_reduce`."""

        def compute(targets: Any, size: int, rows: Tensor, factors: Tensor | None = None) -> Any:
            if factors is not None:
                rows = rows * factors.view(*factors.shape, *[1] * (rows.dim() - factors.dim()))
            return ow.group_reduce(rows, targets, size=size, reduce=names)

        tables, length = (x,) if weights is None else (x, weights), _piece_length(x)
        if self.length <= length:
            return tuple(compute(self.targets, self.target_count, ow.gather(x, self.sources_for(x)), weights))
        graph = self._graph or graph_of(self._edge_index)
        groups = graph.groups(1 - self._row, self.target_count)
        key = "pieces", length, self._row, self.target_count
        cut = graph.kept(key, lambda: _by_target(self.source_ids, groups, length))
        return in_pieces(compute, [piece._replace(rows=piece.rows[: len(tables)]) for piece in cut], *tables)

    def mapped(self, compute: pieces.Compute, x_source: Tensor, x_target: Tensor, shared: Tensor) -> Sequence[Tensor]:
        """`compute` of each edge's two rows and of a tensor that all share."""
        length = _piece_length(x_source)
        # The caller may overwrite its own indices before the backward pass.
        own = self._graph.edges if self._graph else self._edge_index.clone()
        ends = zip(own[self._row].split(length), own[1 - self._row].split(length), strict=True)
        return in_pieces(compute, [Piece((*pair, None), len(pair[0])) for pair in ends], x_source, x_target, shared)


def _piece_length(x: Tensor) -> int:
    return max(pieces.PIECE_ELEMENTS // max(math.prod(x.shape[1:]), 1), 1)


def _by_target(source_ids: Tensor, targets: ow.Groups, length: int) -> list[Piece]:
    """Pieces of whole targets, each with its sources, its edges' positions, and its groups."""
    offsets, order = targets.offsets.long(), targets.order
    order = torch.arange(len(source_ids)) if order is None else order
    sources = ow.gather(source_ids, order)
    starts = torch.searchsorted(offsets, torch.arange(0, len(order), length)).tolist()
    cut = []
    for first, last in pairwise(sorted({*starts, targets.size})):
        own = slice(int(offsets[first]), int(offsets[last]))
        groups = ow.Groups.from_offsets(offsets[first : last + 1] - own.start)
        cut.append(Piece((sources[own], order[own]), groups.size, (groups, groups.size)))
    return cut
