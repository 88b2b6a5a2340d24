"""Scatters: sort by slot, then add the sum of each segment of equal slots to its slot."""

from functools import cache, partial

from opwright.backends import Step
from opwright.backends.cuda.groups.segments import Entries, Folding, prepare_fold
from opwright.backends.cuda.indexing.indices import prepare_sort, ranks_by_counting
from opwright.backends.cuda.jit.folds import scatter_functions
from opwright.backends.cuda.runtime.faults import settle
from opwright.backends.cuda.runtime.strides import Tensor, model_of
from opwright.core.groups import SortedSpec
from opwright.loops import Scatter
from opwright.scalar import constant
from opwright.scalar.expression import constant_word
from opwright.scalar.folds import Fold, compute_type

# Past this many slots for each index, as in the update of an embedding table, slots are no longer visited one by one.
_MOST_SLOTS_PER_INDEX = 4


def prepare(loop: Scatter, target: Tensor, indices: Tensor, updates: Tensor, *sorting: Tensor) -> Step:
    axis, count, slots = loop.axis % target.dim(), len(indices), target.size(loop.axis)
    fold = Fold("sum", compute_type(loop.compute, loop.compute, 0), False, "unused")
    scale = constant(constant(loop.scale, loop.compute).payload, fold.dtype)
    sparse = slots > _MOST_SLOTS_PER_INDEX * count and not ranks_by_counting(count, slots)
    by_runs = sparse and not isinstance(loop.indices, SortedSpec)
    sort = prepare_sort(loop.indices, loop.check_indices, indices, slots, by_runs=by_runs)
    folding = Folding(fold, scatter_functions(fold), "added", constant_word(scale))
    planned = partial(
        prepare_fold, folding, Entries(axis, False, model_of(updates)), count, count if by_runs else slots
    )
    model = model_of(target)

    @cache
    def adding(in_place: bool) -> Step:
        dense = model.new_empty(model.shape)
        return planned(model) if in_place else planned(dense) if sparse else planned(dense, model)

    def step(target: Tensor, indices: Tensor, updates: Tensor, *rest: Tensor) -> None:
        segments, out = sort(indices, *rest[:-1]), rest[-1]
        if out is target:
            settle()
        elif sparse:
            out.copy_(target)
        adding(out is target)(out, None if sparse or out is target else target, segments, updates)

    return step


LOOPS = {Scatter: prepare}
