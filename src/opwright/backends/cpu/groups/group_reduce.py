"""Planning a reduction by groups. There are two strategies, chosen by shape, and scatters share them:

- tables: for narrow slices or few groups. Each entry goes into its group's state where it comes.
- sorted: for wide slices, or ids that are known to be in order. One group is finished at a time.

Neither the thread count nor a layout changes the order in which a group's entries meet.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.groups import lengths, segments
from opwright.backends.cpu.groups import tables as group_tables
from opwright.backends.cpu.groups.forms import IDS, OFFSETS, ORDER, RESULT, SOURCES, VALUES, WEIGHTS, Folding, Run
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.slices import reread
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.groups import SortedSpec, sorting_of
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.groups import GroupOrder, GroupReduce
from opwright.loops.indexing import changed

_NARROW_BYTES = 96
_LINE_FILLING = 48
_CACHED_VALUES = 12 << 20
_SMALL_TABLE = 256 << 10


def _only_counts(loop: GroupReduce) -> bool:
    """Whether one count for each group serves a whole slice."""
    return loop.reduce == "count" and not loop.skips and not loop.raw and not loop.sources


def _of_ids_alone(loop: GroupReduce) -> Folding:
    return replace(Folding.of(loop), values=Spec(loop.ids.shape, "int32"), axis=0)


def _strategies(loop: Folding) -> Iterator[Variant]:
    yield from segments.variants(loop)
    yield from group_tables.variants(loop)


def variants(loop: GroupReduce) -> Iterator[Variant]:
    yield from lengths.variants(_of_ids_alone(loop) if _only_counts(loop) else Folding.of(loop), _strategies)
    yield from copy.variants_for(loop.values.dtype)
    if loop.sources:
        yield sort.check_variant(sort.index_dtype(loop.sources))


def _tables_for(loop: Folding) -> int:
    """How many, or 0 for the sorted strategy."""
    (outer, _, inner), slot_bytes = loop.shape, group_tables.slot_bytes(loop)
    narrow = inner * loop.fold().dtype.size <= _NARROW_BYTES
    few = (
        loop.size * slot_bytes <= (_SMALL_TABLE // 16 if loop.sources else _SMALL_TABLE)
        and inner <= group_tables.WIDEST
    )
    if sorting_of(loop.ids) and inner * loop.values.dtype.size >= _LINE_FILLING:
        # With the order given, only slices that must come from memory are quicker taken in their own.
        narrow = narrow and loop.values.nbytes > _CACHED_VALUES
    if not (narrow or few) or loop.heads > 1 or (segments.is_in_order(loop) and not (narrow and outer > 4)):
        return 0
    return group_tables.partial_tables(loop) if outer == 1 else 1


def _strategy(loop: Folding, values: Array) -> Run:
    if tables := _tables_for(loop):
        return group_tables.prepare(loop, tables, values)
    if group_tables.reads_better(loop, values):
        return lengths.unless_long(loop, group_tables.prepare(loop, 1, values), segments.prepare, values)
    return segments.prepare(loop, values)


def _counter(loop: GroupReduce) -> Run:
    (outer, _, inner), alone = loop.values.around(loop.axis), _of_ids_alone(loop)
    tables = group_tables.partial_tables(alone)
    count_up = group_tables.prepare(alone, tables, np.empty(0, np.int32))
    if outer * inner == 1 and not sorting_of(loop.ids):
        return count_up
    new_counts = allocator_for((loop.size,), loop.result.dtype.numpy)

    def run(*arrays: Array) -> int:
        offsets, result = arrays[OFFSETS], arrays[RESULT]
        counts = result.reshape(-1) if outer * inner == 1 else new_counts()
        if sorting_of(loop.ids):
            np.subtract(offsets[1:], offsets[:-1], out=counts)
            if loop.fill:
                counts[counts == 0] = loop.fill
        elif count_up(*arrays[:RESULT], counts):
            return 1
        if outer * inner > 1:
            result.reshape(outer, loop.size, inner)[...] = counts[:, None]
        return 0

    return run


def _arranger(
    loop: GroupReduce, inputs: Sequence[Array], table: Callable[[Array], Array]
) -> Callable[[Sequence[Array]], Sequence[Array]]:
    """A function from a step's arrays to a job's, in which all but the values are dense and of a kernel's dtype."""
    sorting = (loop.ids.order, loop.ids.offsets) if isinstance(loop.ids, SortedSpec) else (None, None)
    specs = {VALUES: loop.values, IDS: loop.ids, SOURCES: loop.sources, WEIGHTS: loop.weights}
    specs |= {ORDER: sorting[0], OFFSETS: sorting[1]}
    given = {slot: spec for slot, spec in specs.items() if spec}
    places = {slot: place for place, slot in enumerate(given)} | {RESULT: -1}
    dense = {
        slot: sort.densifier(inputs[places[slot]], spec.dtype if slot == WEIGHTS else sort.index_dtype(spec))
        for slot, spec in given.items()
        if slot != VALUES
    } | {VALUES: table}
    arrange = itemgetter(*(places.get(slot, 0) for slot in range(WEIGHTS + 1)))
    return lambda arrays: [dense[slot](each) if slot in dense else each for slot, each in enumerate(arrange(arrays))]


def prepare(loop: GroupReduce, inputs: Sequence[Array], out: Array | None) -> Step:
    def check(*arrays: Array) -> None:
        loop.check_indices(arrays[1], arrays[2] if loop.sources else None)

    if not loop.result.size:
        return check
    model, table = reread(inputs[0], loop.values, loop.axis, loop.count if loop.sources else 0)
    if _only_counts(loop):
        run = _counter(loop)
    else:
        folding = Folding.of(loop)
        run = lengths.widening(folding, _tables_for(folding), _strategy, model)
    arrange = _arranger(loop, inputs, table)
    # The caller's own array must not be written before a bad index is found.
    checks = [
        (slot, sort.range_check(sort.index_dtype(spec), loop.count, bound))
        for slot, spec, bound in ((IDS, loop.ids, loop.size), (SOURCES, loop.sources, loop.values.sizes[loop.axis]))
        if out is not None and spec and not sorting_of(spec)
    ]

    def step(*given: Array) -> None:
        arrays = arrange(given)
        if (checks and any(in_range(arrays[slot]) for slot, in_range in checks)) or run(*arrays):
            check(*given)
            raise changed(loop.ids)

    return step


def _prepare_order(loop: GroupOrder, inputs: Sequence[Array], out: Array | None) -> Step:
    index = sort.index_dtype(loop.ids)
    fill, dense = sort.sorter(index, loop.ids.size, loop.size, loop.dtype), sort.densifier(inputs[0], index)

    def step(ids: Array, order: Array, offsets: Array) -> None:
        if fill(dense(ids), order, offsets):
            loop.check_indices(ids)
            raise changed(loop.ids)

    return step


def _order_variants(loop: GroupOrder) -> list[Variant]:
    index = sort.index_dtype(loop.ids)
    return [*sort.order_variants(index, loop.dtype), *copy.variants_for(index)]


LOOPS = {GroupOrder: Planner(_prepare_order, _order_variants), GroupReduce: Planner(prepare, variants)}
