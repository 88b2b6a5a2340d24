"""Planning a softmax by groups: reduce each group to its normaliser, then pass over the values again."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.groups import group_reduce, stacking
from opwright.backends.cpu.groups.forms import Folding, lanes_for
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.parameters import Array
from opwright.loops.groups import GroupSoftmax
from opwright.loops.indexing import changed

SPAN = 1024
"""Elements in a block. The last of a wide slice has up to twice as many."""
_LANES = [16, 8, 4, 3, 2, 1]


class Sizes(NamedTuple):
    layout: int
    entries: int
    all_entries: int
    """Of all the outer rows. If they are stacked, the last stack may have fewer."""
    groups: int
    inner: int
    tile_entries: int
    tiles: int
    column_tiles: int


def _variant(loop: GroupSoftmax, lanes: int, single: bool) -> Variant:
    return Variant("groups.group_softmax_kernel.shares", (loop.values.dtype, sort.index_dtype(loop.ids), lanes, single))


def variants(loop: GroupSoftmax) -> Iterator[Variant]:
    yield from group_reduce.variants(loop.normalisers)
    yield from (_variant(loop, lanes, single) for lanes in _LANES for single in (False, True))


def prepare(loop: GroupSoftmax, inputs: Sequence[Array], out: Array | None) -> Step:
    (outer, count, inner), normalisers = loop.values.around(loop.axis), loop.normalisers
    if not loop.values.size or not loop.size:
        return lambda values, ids, *rest: normalisers.check_indices(ids)
    normalise, dense = (
        group_reduce.prepare(normalisers, inputs, None),
        sort.densifier(inputs[1], sort.index_dtype(loop.ids)),
    )
    new_states = allocator_for(normalisers.result.sizes, normalisers.result.dtype.numpy)
    lanes, tile_entries, column_tiles = lanes_for(inner, _LANES), max(1, SPAN // inner), max(1, inner // SPAN)
    stack = stacking.stack_for(outer, count * inner) if loop.size < 1 << 20 else 1
    tiles = ceil_div(stack * count, tile_entries)
    sizes = stack * count, outer * count, stack * loop.size, inner, tile_entries, tiles, column_tiles
    spread = job(
        _variant(loop, lanes, lanes == inner),
        [layout_of(inputs[0]), *sizes],
        blocks=(outer // stack * tiles + ceil_div(outer % stack * count, tile_entries)) * column_tiles,
        work=Folding.of(normalisers).work,
    )
    spread = stacking.stacking(spread, sort.index_dtype(loop.ids), count, loop.size, stack)

    def step(values: Array, ids: Array, *rest: Array) -> None:
        states = new_states()
        normalise(values, ids, *rest[:-1], states)
        if spread(values, dense(ids), states, rest[-1]):
            raise changed(loop.ids)

    return step


LOOPS = {GroupSoftmax: Planner(prepare, variants)}
