"""Planning a scatter, which is a sum by groups that starts from a target.

Tables add each slice where it belongs. Segments suit wide slices: the result is written once, and halves need no
float32 copy of it. But for partial tables, whose number depends on the shape alone, both add in index order. They
differ only in which sums they carry in float64, as `folding.py` explains.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu import sum_order
from opwright.backends.cpu.groups import folding, segments, tables
from opwright.backends.cpu.groups.folding import Arrays, Folding, Pitches, Run, after_checking, arranger
from opwright.backends.cpu.indexing.gather import write_back
from opwright.backends.cpu.indexing.slices import placement
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.strided import is_computed, layout_of, memory_order
from opwright.backends.cpu.memory_order import strides_in_order
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.meta import Meta
from opwright.core.dtypes import UNSIGNED_BY_SIZE, as_dtype
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater
from opwright.loops import Gather, Loop, Map, Scatter
from opwright.loops.fused import Fused
from opwright.loops.indexing import changed
from opwright.loops.layout import Reshape

# Passing over this many slots costs less than a sparse sort does.
_FEW_SLOTS = 1024


def _sums(loop: Scatter) -> Folding:
    # Integers wrap alike whatever their sign, so they share variants.
    dtype = UNSIGNED_BY_SIZE[loop.target.dtype.size] if loop.target.dtype.is_integer else loop.target.dtype
    values, slots = Spec(loop.updates.shape, dtype), loop.target.sizes[loop.axis]
    return Folding(values, loop.indices, slots, loop.axis, "sum", dtype=dtype, scale=loop.scale)


def _widens(loop: Folding) -> bool:
    """Whether a table would have to be a wider copy of the slots."""
    return loop.fold().dtype != loop.values.dtype


def _tables_for(loop: Folding, may_split: bool = True) -> int:
    """How many, or 0 for segments."""
    if loop.shape[2] > sum_order.WIDEST_TABLE // 2:
        return 0
    if may_split and (count := tables.partial_tables(loop)) > 1:
        return count
    slot_bytes = tables.slot_bytes(loop)
    table_bytes = loop.size * slot_bytes
    if slot_bytes >= sum_order.WIDE_SLOT_BYTES and 4 * loop.count >= loop.size:
        # Sorting tells each group's length, which a table would have to count first. It also pays once the slots are
        # too large for the last cache, or for a wider copy to stay in the nearest.
        cached_bytes = sum_order.CACHED_TABLE_BYTES if _widens(loop) else sum_order.LARGE_TARGET_BYTES
        if loop.may_drift or table_bytes > cached_bytes:
            return 0
    if not _widens(loop) or table_bytes <= sum_order.SMALL_TABLE_BYTES // 4:
        return 1
    repays_the_copy = loop.size <= 8 * loop.count and table_bytes <= sum_order.CACHED_TABLE_BYTES + 32 * loop.count
    return 1 if repays_the_copy else 0


def _adder(loop: Folding, target: Meta, values: Meta, *, checks_first: bool) -> Run:
    """With `checks_first`, the result is the caller's array, so a bad index must be found before any write."""
    count = _tables_for(loop)
    plan = partial(_strategy, target=target, values=values, may_split=count > 1, checks_first=checks_first)
    return folding.without_drift(loop, count, plan, partial(plan, checks_first=False))


def _strategy(loop: Folding, target: Meta, values: Meta, may_split: bool, checks_first: bool) -> Run:
    layout = None if loop.spacing else layout_of(target)
    by_segments = partial(_by_segments, loop, target, values, layout, checks_first)
    if loop.spacing and _widens(loop):
        return by_segments()
    if count := _tables_for(loop, may_split):
        return tables.prepare(loop, count, values, layout, checks_first)
    if tables.suits_transposed(loop, values):
        return folding.unless_long(loop, tables.prepare(loop, 1, values, layout, checks_first), by_segments)
    return by_segments()


def _other_order(loop: Folding, target: Meta, values: Meta) -> tuple[int, ...] | None:
    """For one table: the order of axes in which the target is dense, if that is not C order."""
    if target.is_dense or is_computed(target) or is_computed(values) or _tables_for(loop) != 1:
        return None
    order = memory_order(target)
    return order if layout_of(target.transpose(order)) is None else None


def _turned(loop: Folding, order: Sequence[int]) -> Folding:
    values = Spec(tuple(loop.values.sizes[axis] for axis in order), loop.values.dtype)
    return replace(loop, values=values, axis=order.index(loop.axis % len(order)))


def _in_order(loop: Folding, target: Meta, values: Meta, order: Sequence[int], *, checks_first: bool) -> Run:
    """For a result whose axes lie in this order. The sums keep the type and the order that one table gives them."""
    turned = target.transpose(order), values.transpose(order)
    return folding.without_drift(loop, 1, lambda own: _strategy(_turned(own, order), *turned, False, checks_first))


def _in_order_and_back(loop: Folding, target: Meta, values: Meta, order: Sequence[int]) -> Run:
    add, spec = _in_order(loop, target, values, order, checks_first=False), Spec(target.shape, target.dtype)
    model = Meta(spec.sizes, spec.dtype.numpy, strides_in_order(spec, order))
    new_sums = allocator_for(model.shape, model.dtype, model.strides)
    turn_back = copy.prepare(Reshape(spec, spec), [model], None)

    def run(arrays: Arrays) -> int:
        if add(arrays._replace(result=(sums := new_sums()))):
            return 1
        turn_back(sums, arrays.result)
        return 0

    return run


def _by_segments(loop: Folding, target: Meta, values: Meta, layout: Address, may_be_in_place: bool) -> Run:
    # The sparse sort takes one thread, whereas all share a pass over the slots.
    if loop.size <= greater(greater(4, threads_for(loop.work) // 2) * loop.count, _FEW_SLOTS):
        copying = segments.prepare(loop, values, layout)
        in_place = segments.prepare(loop, values, layout, in_place=True) if may_be_in_place else copying
        return lambda arrays: (in_place if arrays.result is arrays.target else copying)(arrays)
    add = segments.prepare_sparse(replace(loop, ids=Spec(loop.ids.shape, loop.ids.dtype)), values)
    spec = Spec(target.shape, target.dtype)
    fill = copy.prepare(Reshape(spec, spec), [target], None)

    def run(arrays: Arrays) -> int:
        if arrays.result is not arrays.target:
            fill(arrays.target, arrays.result)
        return add(arrays._replace(target=arrays.result))

    return after_checking(loop, run)


def _in_strided_target(loop: Scatter, target: Meta, updates: Meta, into_new: Run) -> Run:
    """For an update in place of a target that is not dense."""
    sums, lies = _sums(loop), placement(target, loop.axis)
    count = _tables_for(sums)
    needs_no_copy = count == 0 or (count == 1 and not _widens(sums) and not folding.is_always_wide(sums, 1))
    if lies.layout is None and needs_no_copy:
        spaced = replace(sums, spacing=Pitches(pitch=lies.pitch, outer_pitch=lies.outer_pitch))
        return _adder(spaced, target, updates, checks_first=True)
    if sums.size > 4 * sums.count:

        def run(arrays: Arrays) -> int:
            in_python(_add_to_named_slices, loop.axis, loop.scale, arrays.result, arrays.ids, arrays.values)
            return 0

        return after_checking(sums, run)
    copy_back = write_back(Gather(loop.target, loop.indices, loop.axis), target)
    new_result = allocator_for(loop.target.sizes, loop.target.dtype.numpy)

    def through_copy(arrays: Arrays) -> int:
        dense = new_result()
        return into_new(arrays._replace(result=dense)) or copy_back(arrays.result, arrays.ids, dense)

    return through_copy


def _add_to_named_slices(axis: int, scale: float, target: Array, ids: Array, updates: Array) -> None:
    """By way of a dense copy of those slices alone."""
    if not ids.size:
        return
    target_spec, ids_spec, updates_spec = (Spec(each.shape, each.dtype) for each in (target, ids, updates))
    sums = _sums(Scatter(target_spec, ids_spec, updates_spec, axis, scale))
    # Segments add as one table does, but must do so in the type that the whole target would have had.
    may_widen = _tables_for(sums) > 0 and sums.may_drift
    wide = may_widen and (folding.is_always_wide(sums, 1) or folding.long_group_finder(sums)(ids) != 0)
    named, groups = np.unique(ids, return_inverse=True)
    place: Any = (*[slice(None)] * (axis % target.ndim), named)
    part, groups = np.ascontiguousarray(target[place], as_dtype(target.dtype).numpy), groups.astype(ids.dtype)
    add = segments.prepare(replace(sums, size=len(named), wide=wide), Meta.of(updates), in_place=True)
    add(Arrays._make([groups] * len(Arrays._fields))._replace(target=part, values=updates, result=part))
    target[place] = part


def prepare(loop: Scatter, inputs: Sequence[Meta], out: Meta | None) -> Step:
    (target, _, updates, *_), sums = inputs, _sums(loop)
    if not loop.target.size:
        usual = in_place = after_checking(sums, lambda arrays: 0)
    else:
        usual = in_place = _adder(sums, target, updates, checks_first=out is not None)
        order = _other_order(sums, target, updates)
        if order and updates.transpose(order).is_dense and not tables.names_few(sums.count, sums.size):
            usual = _in_order_and_back(sums, target, updates, order)
        if out is not None and order:
            in_place = _in_order(sums, target, updates, order, checks_first=True)
        elif out is not None and layout_of(target) is not None:
            in_place = _in_strided_target(loop, target, updates, usual)
    arrange = arranger(sums, inputs, "target", "ids", "values")

    def step(*given: Array) -> None:
        if (in_place if given[-1] is given[0] else usual)(arrange(given)):
            loop.check_indices(given[1])
            raise changed(loop.indices)

    return step


def _scaled_gather(scatter: Scatter, producer: Loop | None) -> tuple[Gather, tuple[str, ...]] | None:
    """If the updates are gathered slices, times at most one weight each: the gather, and the producer's inputs."""
    if isinstance(producer, Gather):
        return producer, ("values", "sources")
    if not isinstance(producer, Fused) or not isinstance(scaling := producer.loop, Map) or scatter.scale != 1:
        return None
    product, count = scaling.stored, scatter.indices.size
    if product.kind != "multiply" or [each.kind for each in product.operands] != ["element"] * 2 or scaling.lag:
        return None
    match producer.producers:
        case (Gather() as gather, None):
            weights, names = scaling.inputs[1], ("values", "sources", "weights")
        case (None, Gather() as gather):
            weights, names = scaling.inputs[0], ("weights", "values", "sources")
        case _:
            return None
    one_each = weights.sizes == (count, *[1] * (len(scaling.shape) - 1)) or weights.size == scaling.size == count
    return (gather, names) if one_each and weights.dtype == scatter.target.dtype else None


def _can_read_in_place(scatter: Scatter, gather: Gather) -> bool:
    outer, slots, inner = scatter.target.around(scatter.axis)
    source_outer, slices, source_inner = gather.source.around(gather.axis)
    same_slices = outer == source_outer == 1 and source_inner == inner and gather.indices.size == scatter.indices.size
    return same_slices and slots > 0 and slices > 0 and gather.source.dtype == scatter.target.dtype == scatter.compute


def prepare_gathered(loop: Fused, inputs: Sequence[Meta]) -> Step | None:
    """For "gather, scale, scatter" into a new array, with each slice read where it lies. None for any other loop.

    The sums keep the order that the scatter alone would give them, and so its bits.
    """
    scatter = loop.loop
    if not isinstance(scatter, Scatter) or any(loop.producers[:2]):
        return None
    found = _scaled_gather(scatter, loop.producers[2])
    if found is None or not _can_read_in_place(scatter, found[0]):
        return None
    gather, names, plain = found[0], ("target", "ids", *found[1]), _sums(scatter)
    sums = replace(
        plain,
        values=Spec(gather.source.shape, plain.values.dtype),
        axis=gather.axis,
        ids=Spec((plain.count,), plain.ids.dtype),
        sources=gather.indices,
        weights=Spec((plain.count,), plain.values.dtype) if "weights" in names else None,
    )
    add = _adder(sums, inputs[0], inputs[names.index("values")], checks_first=False)
    arrange = arranger(sums, inputs, *names)

    def step(*given: Array) -> None:
        if add(arrange(given)):
            gather.check_indices(given[names.index("sources")])
            scatter.check_indices(given[1])
            raise changed(scatter.indices)

    return step


LOOPS = {Scatter: Planner(prepare)}
