"""Work that needs a row for each edge, done a piece at a time and again in the backward pass, so none is kept."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import opwright as ow

PIECE_ELEMENTS = 1 << 19
"""About how many the rows of a piece have, so that they stay in the cache."""


class Piece(NamedTuple):
    rows: tuple[Any, ...]
    """For each table, the indices of the rows that the piece takes, or None for the table itself."""
    length: int
    """Of its results."""
    more: tuple[Any, ...] = ()

    def taken(self, tables: Sequence[Tensor]) -> list[Tensor]:
        """A whole table is a view too, or its gradient would take in what reaches it through the other tables."""
        pairs = zip(tables, self.rows, strict=True)
        return [each.view_as(each) if rows is None else ow.gather(each, rows) for each, rows in pairs]


Compute = Callable[..., Sequence[Tensor]]


def in_pieces(compute: Compute, pieces: Sequence[Piece], *tables: Tensor) -> Sequence[Tensor]:
    """The results of `compute(*more, *rows)` for each piece, joined along their first axes."""
    if len(pieces) == 1:
        return compute(*pieces[0].more, *pieces[0].taken(tables))
    results: Sequence[Tensor] = _Recomputed.apply(compute, pieces, *tables)
    return results


def _joined(compute: Compute, pieces: Sequence[Piece], tables: Sequence[Tensor]) -> tuple[Tensor, ...]:
    results = [compute(*piece.more, *piece.taken(tables)) for piece in pieces]
    return tuple(torch.cat(parts) for parts in zip(*results, strict=True))


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, compute: Compute, pieces: Sequence[Piece], *tables: Tensor) -> tuple[Tensor, ...]:
        context.compute, context.pieces = compute, pieces
        context.save_for_backward(*tables)
        return _joined(compute, pieces, tables)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        tables, is_followed = context.saved_tensors, torch.is_grad_enabled()
        wanted = [place for place, needs in enumerate(context.needs_input_grad[2:]) if needs]
        totals = {place: torch.zeros_like(tables[place], dtype=_summed_in(tables[place])) for place in wanted}
        parts = zip(*(grad.split([piece.length for piece in context.pieces]) for grad in grads), strict=True)
        for piece, own in zip(context.pieces, parts, strict=True):
            rows = piece.taken(tables)
            if not is_followed:
                rows = [each.detach().requires_grad_(place in totals) for place, each in enumerate(rows)]
            with torch.enable_grad():
                results = context.compute(*piece.more, *rows)
            found = torch.autograd.grad(results, [rows[place] for place in totals], own, create_graph=is_followed)
            for (place, total), grad in zip(totals.items(), found, strict=True):
                if (indices := piece.rows[place]) is None:
                    totals[place] = total + grad
                else:
                    totals[place] = ow.index_add(total, indices, grad.to(total.dtype), out=total)
        return None, None, *(totals.get(place) for place in range(len(tables)))


def _summed_in(table: Tensor) -> Any:
    """Halves would be rounded after each piece."""
    return torch.promote_types(table.dtype, torch.float32)
