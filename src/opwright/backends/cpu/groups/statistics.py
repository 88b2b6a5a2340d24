"""Planning several reductions by the same groups: one pass finds their joint states, from which each is finished."""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu import sum_order
from opwright.backends.cpu.groups import group_reduce
from opwright.backends.cpu.groups.folding import Constants, word_type
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.core.symbols import greater
from opwright.loops.groups import GroupReduce, GroupStatistics
from opwright.scalar.expression import constant, constant_word

_RESULTS_IN_A_BLOCK = 4096


class Sizes(NamedTuple):
    slices: int
    block_slices: int
    inner: int
    constants: Constants


def _finisher(loop: GroupStatistics, part: GroupReduce) -> Job:
    """A function of the joint states and a part's result."""
    (outer, size, _, inner), (joint, fold) = loop.states.result.sizes, loop.finishing(part)
    fill = constant_word(constant(part.filler.payload, word_type(fold.output)))
    block_slices = ceil_div(_RESULTS_IN_A_BLOCK, greater(inner, 1))
    sizes = Sizes(outer * size, block_slices, inner, Constants(fill=fill, ddof=part.ddof, scale=0))
    variant = Variant("groups.statistics_kernel.results", (joint, fold, part.result.dtype.as_number))
    return job(variant, sizes, blocks=ceil_div(outer * size, block_slices), work=loop.states.result.nbytes)


def _one_by_one(loop: GroupStatistics, inputs: Sequence[Meta]) -> Step:
    steps = [group_reduce.prepare(part, inputs, None) for part in loop.parts]

    def step(*arrays: Array) -> None:
        for each, result in zip(steps, arrays[len(inputs) :], strict=True):
            each(*arrays[: len(inputs)], result)

    return step


def _is_quicker_apart(loop: GroupStatistics) -> bool:
    states, is_plain = loop.states, all(part.reduce in ("sum", "min", "max") for part in loop.parts)
    if is_plain and len(loop.parts) == 2 and states.size < sum_order.FEWEST_GROUPS_FOR_A_PAIR:
        return True
    return sum_order.JOINT_STATE_COST * states.result.nbytes > (len(loop.parts) - 1) * states.values.nbytes


def prepare(loop: GroupStatistics, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if _is_quicker_apart(loop):
        return _one_by_one(loop, inputs)
    states = loop.states
    fold, finishers = group_reduce.prepare(states, inputs, None), [_finisher(loop, part) for part in loop.parts]
    new_states = allocator_for(states.result.sizes, states.result.dtype.numpy)

    def step(*arrays: Array) -> None:
        fold(*arrays[: len(inputs)], found := new_states())
        for finish, result in zip(finishers, arrays[len(inputs) :], strict=True):
            finish(found, result)

    return step


LOOPS = {GroupStatistics: Planner(prepare)}
