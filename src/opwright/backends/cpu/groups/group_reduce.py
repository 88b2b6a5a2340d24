"""Planning a reduction by groups, and their sort.

The shape chooses between tables and segments, so neither the thread count nor a layout changes the order in which a
group's entries meet.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu import sum_order
from opwright.backends.cpu.groups import segments, tables
from opwright.backends.cpu.groups.folding import Folding, Run, after_checking, arranger, unless_long, without_drift
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.slices import reread
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, int32
from opwright.core.groups import SortedSpec, sorting_of
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.groups import GroupOrder, GroupReduce
from opwright.loops.indexing import changed

_COUNTS_IN_A_BLOCK = 8192


class CountSizes(NamedTuple):
    groups: int
    inner: int
    tile_groups: int
    tiles: int
    fill: int


def _is_narrow(loop: Folding) -> bool:
    inner = loop.shape[2]
    if inner * loop.fold().dtype.size > sum_order.NARROW_SLICE_BYTES:
        return False
    if sorting_of(loop.ids) and inner * loop.values.dtype.size >= sum_order.LINE_FILLING_BYTES:
        # With the order given, only slices that must come from memory are quicker taken in their own.
        return loop.values.nbytes > sum_order.CACHED_VALUE_BYTES
    return True


def _has_few_groups(loop: Folding) -> bool:
    most_bytes = sum_order.SMALL_TABLE_BYTES // (16 if loop.sources else 1)
    return loop.size * tables.slot_bytes(loop) <= most_bytes and loop.shape[2] <= sum_order.WIDEST_TABLE


def _tables_for(loop: Folding) -> int:
    """How many, or 0 for segments."""
    if loop.heads > 1:
        return 0
    if segments.is_in_order(loop):
        suits = loop.shape[0] > 4 and _is_narrow(loop)
    else:
        suits = _is_narrow(loop) or _has_few_groups(loop)
    return tables.partial_tables(loop) if suits else 0


def _strategy(loop: Folding, values: Meta) -> Run:
    if count := _tables_for(loop):
        return tables.prepare(loop, count, values)
    if tables.suits_transposed(loop, values):
        return unless_long(loop, tables.prepare(loop, 1, values), partial(segments.prepare, loop, values))
    return segments.prepare(loop, values)


def _count_writer(loop: Folding, given: DType, *, from_offsets: bool) -> Job:
    outer, _, inner = loop.shape
    tile_groups = ceil_div(_COUNTS_IN_A_BLOCK, inner)
    tiles = ceil_div(loop.size, tile_groups)
    sizes = CountSizes(groups=loop.size, inner=inner, tile_groups=tile_groups, tiles=tiles, fill=loop.filler.payload)
    variant = Variant("groups.counts_kernel.counts", (given, loop.result.dtype, from_offsets))
    return job(variant, sizes, blocks=outer * tiles, work=loop.result.nbytes)


def _counter(loop: Folding) -> Run:
    """For counts that do not depend on the values, so that one for each group serves a whole slice."""
    if isinstance(loop.ids, SortedSpec):
        write = _count_writer(loop, sort.index_dtype(loop.ids.offsets), from_offsets=True)
        return lambda arrays: write(arrays.offsets, arrays.result)
    of_ids = replace(loop, values=Spec(loop.ids.shape, int32), ids=Spec(loop.ids.shape, loop.index), axis=0)
    count = tables.prepare(of_ids, tables.partial_tables(of_ids), Meta(loop.ids.sizes, int32.numpy))
    if loop.shape[0] * loop.shape[2] == 1:
        return count
    write = _count_writer(loop, loop.result.dtype, from_offsets=False)
    new_counts = allocator_for((loop.size,), loop.result.dtype.numpy)
    return lambda arrays: count(arrays._replace(result=(counts := new_counts()))) or write(counts, arrays.result)


def _reducer(loop: Folding, values: Meta) -> Run:
    if loop.reduce == "count" and not (loop.skips or loop.raw or loop.sources):
        return _counter(loop)
    model, dense = reread(values, loop.values, loop.axis, loop.count if loop.sources else 0)
    run = without_drift(loop, _tables_for(loop), partial(_strategy, values=model))
    return lambda arrays: run(arrays._replace(values=dense(arrays.values)))


def _after_checking_sources(loop: Folding, sources: Spec, run: Run) -> Run:
    check = sort.range_check(sort.index_dtype(sources), loop.count, loop.shape[1])
    return lambda arrays: check(arrays.sources) or run(arrays)


def prepare(loop: GroupReduce, inputs: Sequence[Meta], out: Meta | None) -> Step:
    folding, is_empty = Folding.of(loop), not loop.result.size
    run: Run = (lambda arrays: 0) if is_empty else _reducer(folding, inputs[0])
    # The caller's own array must not be written before a bad index is found. Those of a `Groups` were checked once.
    if is_empty or (out is not None and not sorting_of(loop.ids)):
        run = after_checking(folding, run)
    if loop.sources and (is_empty or (out is not None and not sorting_of(loop.sources))):
        run = _after_checking_sources(folding, loop.sources, run)
    arrange = arranger(folding, inputs, "values")

    def step(*given: Array) -> None:
        if run(arrange(given)):
            loop.check_indices(given[1], given[2] if loop.sources else None)
            raise changed(loop.ids)

    return step


def _prepare_order(loop: GroupOrder, inputs: Sequence[Meta], out: Meta | None) -> Step:
    index = sort.index_dtype(loop.ids)
    fill, dense = sort.sorter(index, loop.ids.size, loop.size, loop.dtype), sort.densifier(inputs[0], index)

    def step(ids: Array, order: Array, offsets: Array) -> None:
        if fill(dense(ids), order, offsets):
            loop.check_indices(ids)
            raise changed(loop.ids)

    return step


LOOPS = {GroupOrder: Planner(_prepare_order), GroupReduce: Planner(prepare)}
