"""torch_scatter's indices and row pointers, as ids along one axis."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

import opwright as ow
from opwright.core.errors import ShapeError


class Grouping(NamedTuple):
    """An index that varies along other axes too makes one axis of all those, with groups of its own for each line."""

    ids: Tensor
    size: int
    axis: int
    merged: tuple[int, ...] = ()
    """The source's sizes from `axis` on that became one, if any did."""
    place: int = 0
    """Which of them the index is along."""
    slots: int = 0
    """The groups of each line."""

    def entries(self, src: Tensor) -> Tensor:
        return src.flatten(self.axis, self.axis + len(self.merged) - 1) if self.merged else src

    def like_source(self, entries: Tensor) -> Tensor:
        return entries.unflatten(self.axis, self.merged) if self.merged else entries

    def like_result(self, results: Tensor) -> Tensor:
        if not self.merged:
            return results
        return results.unflatten(self.axis, (*self.merged[: self.place], self.slots, *self.merged[self.place + 1 :]))

    def reduced(self, entries: Tensor, reduce: Any, **options: Any) -> Any:
        return ow.group_reduce(entries, self.ids, size=self.size, reduce=reduce, axis=self.axis, **options)

    def spread(self, results: Tensor) -> Tensor:
        return ow.gather(results, self.ids, axis=self.axis)

    def counts(self, rank: int) -> Tensor:
        """Shaped to broadcast over the results."""
        counts: Tensor = ow.group_reduce(self.ids, self.ids, size=self.size, reduce="count")
        return counts.view(self.size, *[1] * (rank - self.axis - 1))

    def coordinates(self, positions: Tensor) -> Tensor:
        """Positions among the entries, as positions along the axis of the index."""
        if not self.merged:
            return positions
        return positions // math.prod(self.merged[self.place + 1 :]) % self.merged[self.place]


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` in the shape of `other`. A vector lies along `dim`, and any other tensor along the first axes."""
    before = dim % max(other.dim(), 1) if src.dim() == 1 else 0
    return src.view([1] * before + list(src.shape) + [1] * (other.dim() - src.dim() - before)).expand_as(other)


def by_index(src: Tensor, index: Tensor, dim: int, size: int | None) -> Grouping:
    rank = src.dim()
    if not -rank <= dim < rank:
        raise ShapeError("dim", f"is {dim}", f"an axis of src, which has {rank}")
    dim %= rank
    if size is None:
        size = max(int(index.max()) + 1, 0) if index.numel() else 0
    elif isinstance(size, Tensor):
        size = size.__index__()  # Such as `batch[-1:] + 1`.
    if index.dim() == 1 and index.shape[0] == src.shape[dim]:
        return Grouping(index, size, dim)
    index = broadcast(index, src, dim)
    varying = [axis for axis in range(rank) if axis == dim or not _repeats(index, axis)]
    first, last = varying[0], varying[-1]
    index = index[(0,) * first + (...,) + (0,) * (rank - last - 1)]
    if first == last:
        return Grouping(index, size, dim)
    merged, place = tuple(index.shape), dim - first
    shape = (*merged[:place], size, *merged[place + 1 :])
    # Looking the ids up refuses a bad index, which an offset would turn into one of the next line.
    numbers = torch.arange(math.prod(shape), device=index.device).view(shape)
    ids = ow.take_along_axis(numbers, index, axis=place)
    return Grouping(ids.view(-1), math.prod(shape), first, merged, place, size)


def _repeats(index: Tensor, axis: int) -> bool:
    return bool(index.shape[axis] == 1 or (index.shape[axis] > 1 and index.stride(axis) == 0))


def index_of(indptr: Tensor, length: int) -> tuple[Tensor, bool]:
    """The segment of each of `length` entries, and whether there is a spare one at each end, for entries in none."""
    is_whole = indptr.dim() == 1 and not torch.compiler.is_compiling() and len(indptr) > 0
    if spares := not (is_whole and int(indptr[0]) == 0 and int(indptr[-1]) == length):
        ends = indptr.new_zeros(*indptr.shape[:-1], 1)
        indptr = torch.cat([ends, indptr, ends + length], -1)
    lengths, lines = indptr.diff(), indptr.shape[:-1]
    try:
        ids: Tensor = ow.run_ids(lengths.reshape(-1), size=math.prod(lines) * length)
    except ShapeError:
        raise ShapeError("indptr", "falls or leaves src", f"offsets that rise from 0 to at most {length}") from None
    return (ids.view(*lines, length) % lengths.shape[-1] if lines else ids), spares
