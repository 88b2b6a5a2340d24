"""Short outer rows, taken several at a time as one long row whose ids name a longer row of groups."""

from collections.abc import Callable
from typing import NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.jobs import job
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.dtypes import DType
from opwright.core.parameters import Array

_SHORT, _STACKED = 256, 2048


class Sizes(NamedTuple):
    indices: int
    slots: int
    stack: int


def variant(index: DType) -> Variant:
    return Variant("indexing.sort_kernel.stack_indices", (index,))


def stack_for(outer: int, length: int) -> int:
    """How many of these rows, each of `length` elements, to take as one."""
    return _STACKED // length if 0 < length <= _SHORT and outer * length >= 2 * _STACKED else 1


def stacking(run: Callable[..., int], index: DType, count: int, slots: int, stack: int) -> Callable[..., int]:
    """The same function, whose second array is the ids, given those of one row. It checks them first."""
    if stack == 1:
        return run
    expand = job(variant(index), Sizes(count, slots, stack), blocks=1, work=count * stack * index.size)
    new_ids = allocator_for((stack * count,), index.numpy)

    def stacked(first: Array, ids: Array, *rest: Array) -> int:
        return expand(ids, longer := new_ids()) or run(first, longer, *rest)

    return stacked
