"""Planning a scatter, which is a sum by groups that starts from a target. It has their two strategies:

- tables: add each slice where it belongs. Threads take outer rows or ranges of the slots, or for few slots and many
  updates, fixed shares of the updates go into partial tables.
- sorted: for wide slices. The result is written once, and halves need no float32 copy of it.

But for partial tables, whose number depends on the shape alone, both add in index order. They differ
only in which sums they carry in float64, as `group_lengths.py` explains.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.groups import lengths, segments
from opwright.backends.cpu.groups import tables as group_tables
from opwright.backends.cpu.groups.forms import RESULT, TARGET, Folding, Run
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.gather import write_back
from opwright.backends.cpu.indexing.shares import CACHED_BYTES
from opwright.backends.cpu.indexing.slices import placement
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.core.groups import sorting_of
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather, Scatter
from opwright.loops.layout import Reshape

# Passing over this many slots costs less than a sort by comparison does.
_FEW_SLOTS = 1024


def folding_of(loop: Scatter) -> Folding:
    # Integers wrap alike whatever their sign, so they share variants.
    dtype = UNSIGNED_BY_SIZE[loop.target.dtype.size] if loop.target.dtype.is_integer else loop.target.dtype
    values, slots = Spec(loop.updates.shape, dtype), loop.target.sizes[loop.axis]
    return Folding(values, loop.indices, slots, loop.axis, "sum", dtype=dtype, scale=loop.scale)


def _unsorted(loop: Folding) -> Folding:
    return replace(loop, ids=Spec(loop.ids.shape, loop.ids.dtype))


def _strategies(loop: Folding) -> Iterator[Variant]:
    yield from group_tables.variants(loop)
    yield from segments.variants(loop)
    if sorting_of(loop.ids):
        yield from segments.variants(_unsorted(loop))
    yield sort.sparse_variant(sort.index_dtype(loop.ids), sort.position_dtype(loop.count))


def variants_of(loop: Folding) -> Iterator[Variant]:
    yield from lengths.variants(loop, _strategies)
    yield from copy.variants_for(loop.values.dtype)


def prepare(loop: Scatter, inputs: Sequence[Array], out: Array | None) -> Step:
    target, indices, updates = inputs[:3]
    if not loop.target.size:
        return lambda target, indices, *rest: loop.check_indices(indices)

    def step_for(sums: Folding) -> Step:
        run = runner(sums, target, updates, guards=out is not None)
        if sorting := sorting_of(loop.indices):
            run = _with_sorting(run, sorting, inputs[3:])
        return sort.with_native_indices(loop, indices, run)

    step = step_for(sums := folding_of(loop))
    if out is None or layout_of(target) is None:
        return step
    lying, tables = placement(target, loop.axis), _tables_for(sums)
    widens = sums.fold().dtype != sums.values.dtype or lengths.is_always_wide(sums, 1)
    if lying.layout is None and tables <= (not widens):
        in_place = step_for(replace(sums, spacing=lying[1:]))
    else:
        in_place = _through_copy(loop, step, inputs)
    return lambda target, *rest: (in_place if rest[-1] is target else step)(target, *rest)


def _with_sorting(run: Run, specs: Sequence[Spec], models: Sequence[Array]) -> Run:
    # Without an order, the offsets stand in for it.
    order, offsets = (sort.densifier(models[place], specs[place].dtype) for place in (0, -1))
    return lambda target, indices, updates, *rest: run(
        target, indices, updates, rest[-1], order(rest[0]), offsets(rest[-2])
    )


def _through_copy(loop: Scatter, step: Step, inputs: Sequence[Array]) -> Step:
    """For a target that the kernels cannot write to, an update in place by way of a dense result."""
    slots, (count,) = loop.target.sizes[loop.axis], loop.indices.sizes
    dtype, axis, new_result = loop.target.dtype, loop.axis, allocator_for(loop.target.sizes, loop.target.dtype.numpy)
    lookup = Gather(loop.target, loop.indices, axis)
    sums, index = folding_of(loop), sort.index_dtype(loop.indices).numpy
    is_wide = lengths.decider(sums, _tables_for(sums))
    copy_back = sort.with_native_indices(lookup, inputs[1], write_back(lookup, Meta.of(inputs[0])))

    def update(target: Array, indices: Array, updates: Array, *rest: Array) -> None:
        *sorting, out = rest
        if slots <= 4 * count:
            step(target, indices, updates, *sorting, result := new_result())
            copy_back(out, indices, result)
        elif count:
            loop.check_indices(indices)
            named, groups = np.unique(indices, return_inverse=True)
            groups = groups.astype(index)
            place: Any = (*[slice(None)] * (axis % target.ndim), named)
            part = np.ascontiguousarray(target[place], dtype.numpy)
            # Sorting adds as one table does. It must be in the type that the whole target would have had.
            wide = bool(is_wide(np.ascontiguousarray(indices, index)))
            smaller = replace(sums, ids=Spec(groups.shape, groups.dtype), size=len(named), wide=wide)
            segments.prepare(smaller, updates, in_place=True)(part, groups, updates, part)
            out[place] = part

    return update


def runner(loop: Folding, target: Array, values: Array, *, guards: bool) -> Run:
    """With `guards`, the result is the caller's array, so a bad index must be found before any write."""
    tables = _tables_for(loop)
    strategy = partial(_strategy, target=Meta.of(target), guards=guards, may_split=tables > 1)
    return lengths.widening(loop, tables, strategy, values, partial(strategy, guards=False))


def _tables_for(loop: Folding, may_split: bool = True) -> int:
    """How many, or 0 for the sorted strategy."""
    (outer, _, inner), count, slots, widens = loop.shape, loop.count, loop.size, loop.fold().dtype != loop.values.dtype
    row_bytes = group_tables.slot_bytes(loop)
    table_bytes = slots * row_bytes
    if inner > group_tables.WIDEST // 2:
        return 0
    if may_split and outer == 1 and (tables := group_tables.partial_tables(loop)) > 1:
        return tables
    # Sorting pays once the slots are too large for the last cache, or for a wider copy to stay in the nearest.
    large = table_bytes > (CACHED_BYTES if widens else 24 << 20)
    # It also tells each group's length, which a table would have to count first.
    wide = row_bytes >= 256 and 4 * count >= slots and (large or lengths.may_drift(loop))
    # Halves are summed in a float32 copy of the slots, unless that costs more than the updates warrant.
    costly_copy = table_bytes > 64 << 10 and (slots > 8 * count or table_bytes > CACHED_BYTES + 32 * count)
    return 0 if wide or (widens and costly_copy) else 1


def _strategy(loop: Folding, values: Array, target: Array, guards: bool, may_split: bool) -> Run:
    layout = None if loop.spacing else layout_of(target)
    by_sorting = partial(_sorted, target=target, layout=layout, guards=guards)
    if loop.spacing and loop.fold().dtype != loop.values.dtype:
        return by_sorting(loop, values)
    if tables := _tables_for(loop, may_split):
        return group_tables.prepare(loop, tables, values, layout, guards)
    if group_tables.reads_better(loop, values):
        return lengths.unless_long(loop, group_tables.prepare(loop, 1, values, layout, guards), by_sorting, values)
    return by_sorting(loop, values)


def _sorted(loop: Folding, values: Array, target: Array, layout: Array | None, guards: bool) -> Run:
    if loop.size <= max(4 * loop.count, _FEW_SLOTS):
        copying = segments.prepare(loop, values, layout)
        in_place = segments.prepare(loop, values, layout, in_place=True) if guards else copying
        return lambda *arrays: (in_place if arrays[RESULT] is arrays[TARGET] else copying)(*arrays)
    add, spec = segments.prepare_sparse(_unsorted(loop), values), Spec(target.shape, target.dtype)
    check = sort.range_check(sort.index_dtype(loop.ids), loop.count, loop.size)
    fill = copy.prepare(Reshape(spec, spec), [target], None)

    def run(target: Array, indices: Array, values: Array, out: Array, *rest: Array) -> int:
        if check(indices):
            return 1
        if out is not target:
            fill(target, out)
        return add(out, indices, values, out, *rest)

    return run


def variants(loop: Scatter) -> list[Variant]:
    return [*variants_of(folding_of(loop))]


LOOPS = {Scatter: Planner(prepare, variants)}
