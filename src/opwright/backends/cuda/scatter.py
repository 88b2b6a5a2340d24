"""The scatter family: sort by slot, then add the sum of each run of equal slots to its slot."""

from opwright.backends import Step
from opwright.backends.cuda.folds import function_of, functions_of
from opwright.backends.cuda.indices import prepare_sort
from opwright.backends.cuda.layout import Tensor
from opwright.backends.cuda.runs import Folding, prepare_runs
from opwright.loops import Scatter
from opwright.scalar import constant
from opwright.scalar.expression import constant_word
from opwright.scalar.folds import Fold


def prepare(loop: Scatter, target: Tensor, indices: Tensor, updates: Tensor, *sorting: Tensor) -> Step:
    axis, compute = loop.axis % target.dim(), loop.target.dtype.compute
    fold, sort = (
        Fold("sum", compute, False, "unused"),
        prepare_sort(loop.indices, loop.check_indices, indices, target.size(axis)),
    )
    # Adding -0.0 changes nothing, whereas 0.0 would change a -0.0.
    functions = functions_of(fold)._replace(START=function_of("", [constant(-0.0, compute)]))
    folding = Folding(fold, functions, "added", constant_word(constant(loop.scale, compute)))
    in_place, into_copy = (
        prepare_runs(folding, each, axis, len(indices), updates)
        for each in (target, target.new_empty(target.shape, device="meta"))
    )

    def step(target: Tensor, indices: Tensor, updates: Tensor, *rest: Tensor) -> None:
        (keys, order), out = sort(indices, *rest[:-2]), rest[-1]
        if out is not target:
            out.copy_(target)
        (in_place if out is target else into_copy)(out, keys, order, updates)

    return step


LOOPS = {Scatter: prepare}
