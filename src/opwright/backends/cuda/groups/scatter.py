"""Scatters: sort by slot, then add the sum of each segment of equal slots to its slot."""

from functools import cache, partial

from opwright.backends import Step
from opwright.backends.cuda.groups.segments import Entries, Folding, prepare_fold
from opwright.backends.cuda.indexing.indices import prepare_sort, ranks_by_counting
from opwright.backends.cuda.jit.folds import scatter_functions
from opwright.backends.cuda.runtime.faults import settle
from opwright.backends.cuda.runtime.launch import word_of
from opwright.backends.cuda.runtime.tensors import Tensor, copy_into
from opwright.backends.meta import Meta
from opwright.core.groups import SortedSpec
from opwright.loops import Scatter
from opwright.loops.indexing import Bound
from opwright.scalar import constant
from opwright.scalar.folds import Fold, compute_type

# Past this many slots for each index, as in the update of an embedding table, slots are no longer visited one by one.
_MOST_SLOTS_PER_INDEX = 4


def prepare(loop: Scatter, target: Meta, indices: Meta, updates: Meta, *sorting: Meta) -> Step:
    axis, count, slots = loop.axis % target.ndim, indices.size, target.shape[loop.axis]
    fold = Fold("sum", compute_type(loop.compute, loop.compute, 0), False, "unused")
    scale = constant(constant(loop.scale, loop.compute).payload, fold.dtype)
    sparse = slots > _MOST_SLOTS_PER_INDEX * count and not ranks_by_counting(count, slots)
    by_runs = sparse and not isinstance(loop.indices, SortedSpec)
    sort = prepare_sort(loop.indices, Bound.along(loop.target, loop.axis), indices, by_runs=by_runs)
    folding = Folding(fold, scatter_functions(fold), "added", word_of(scale))
    planned = partial(prepare_fold, folding, Entries(axis, False, updates), count, count if by_runs else slots)

    @cache
    def adding(in_place: bool) -> Step:
        dense = Meta(target.shape, target.dtype)
        return planned(target) if in_place else planned(dense) if sparse else planned(dense, target)

    def step(target: Tensor, indices: Tensor, updates: Tensor, *rest: Tensor) -> None:
        add, out = adding(rest[-1] is target), rest[-1]
        segments = sort(indices, *rest[:-1])
        if out is target:
            settle()
        elif sparse:
            copy_into(out, target)
        add(out, None if sparse or out is target else target, segments, updates)

    return step


LOOPS = {Scatter: prepare}
