"""Planning a softmax by groups: reduce each group to its normaliser, then pass over the values again."""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.groups import group_reduce
from opwright.backends.cpu.groups.folding import Folding, lanes_for
from opwright.backends.cpu.groups.tables import Stacker, StackSizes, stack_rows
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.core.symbols import greater
from opwright.loops.groups import GroupSoftmax
from opwright.loops.indexing import changed

SPAN = 1024
"""Elements in a block. The last of a wide slice has up to twice as many."""
_LANES = (16, 8, 4, 3, 2, 1)


class Sizes(NamedTuple):
    layout: Address
    entries: int
    all_entries: int
    """Of all the outer rows. If they are stacked, the last stack may have fewer."""
    groups: int
    inner: int
    tile_entries: int
    tiles: int
    column_tiles: int


def _sharer(loop: GroupSoftmax, values: Meta) -> Job:
    """A function of the values, the ids, the groups' states and the result."""
    (outer, count, inner), index = loop.values.around(loop.axis), sort.index_dtype(loop.ids)
    stack, lanes = stack_rows(outer, count * inner, loop.size), lanes_for(inner, _LANES)
    tile_entries = greater(1, SPAN // inner)
    sizes = Sizes(
        layout=layout_of(values),
        entries=stack * count,
        all_entries=outer * count,
        groups=stack * loop.size,
        inner=inner,
        tile_entries=tile_entries,
        tiles=ceil_div(stack * count, tile_entries),
        column_tiles=greater(1, inner // SPAN),
    )
    whole_stacks, rows_left = divmod(outer, stack)
    tiles = whole_stacks * sizes.tiles + ceil_div(rows_left * count, tile_entries)
    variant = Variant("groups.group_softmax_kernel.shares", (loop.values.dtype, index, lanes, lanes == inner))
    share = job(variant, sizes, blocks=tiles * sizes.column_tiles, work=Folding.of(loop.normalisers).work)
    if stack == 1:
        return share
    stacker = Stacker(index, StackSizes(entries=count, groups=loop.size, rows=stack))
    return lambda values, ids, *rest: 1 if (stacked := stacker(ids)) is None else share(values, stacked, *rest)


def prepare(loop: GroupSoftmax, inputs: Sequence[Meta], out: Meta | None) -> Step:
    normalisers = loop.normalisers
    normalise = group_reduce.prepare(normalisers, inputs, None)
    share: Job = _sharer(loop, inputs[0]) if loop.values.size else lambda *arrays: 0
    dense = sort.densifier(inputs[1], sort.index_dtype(loop.ids))
    new_states = allocator_for(normalisers.result.sizes, normalisers.result.dtype.numpy)

    def step(values: Array, ids: Array, *rest: Array) -> None:
        *sorting, result = rest
        normalise(values, ids, *sorting, states := new_states())
        if share(values, dense(ids), states, result):
            raise changed(loop.ids)

    return step


LOOPS = {GroupSoftmax: Planner(prepare)}
