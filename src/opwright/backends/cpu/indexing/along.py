"""Planning the copies by index: of wide slices as `rows.py` does, and of all else as `along_tiles.py` does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.indexing import along_tiles, rows, sort
from opwright.backends.cpu.indexing.along_tiles import Walk, walker
from opwright.backends.cpu.indexing.slices import reread
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.dtypes import int64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather
from opwright.loops.indexing import PutAlong, TakeAlong
from opwright.loops.layout import Reshape


def _only(axis: int, sizes: Sequence[int]) -> list[int]:
    return [size if each == axis else 1 for each, size in enumerate(sizes)]


def _guarded(lookup: Gather, run: Callable[..., int], out: Array | None) -> Callable[..., int]:
    """The kernel refuses a bad index too, but by then it may have written to the caller's own array."""
    if out is None:
        return run
    check = sort.range_check(sort.index_dtype(lookup.indices), lookup.indices.size, lookup.source.sizes[lookup.axis])
    return lambda indexed, indices, *rest: check(indices) or run(indexed, indices, *rest)


def _prepare_gather(loop: Gather, inputs: Sequence[Array], out: Array | None) -> Step:
    (source, indices), axis, count = inputs, loop.axis % len(loop.source.sizes), loop.indices.size
    if not loop.source.nbytes or not count:
        return lambda source, indices, out: loop.check_indices(indices)
    walked = *loop.source.sizes[:axis], count, *loop.source.sizes[axis + 1 :]
    model, dense = reread(source, loop.source, axis, count, math.prod(walked) * loop.source.dtype.size // 2)
    take = rows.taker(loop, model) if rows.suits(loop) else walker(Walk(loop, model, walked, _only(axis, walked)))
    run = _guarded(loop, lambda source, indices, out: take(dense(source), indices, out), out)
    return sort.with_native_indices(loop, indices, run)


def _prepare_take(loop: TakeAlong, inputs: Sequence[Array], out: Array | None) -> Step:
    if not loop.result.nbytes:
        return lambda source, indices, out: loop.lookup.check_indices(indices)
    take = walker(Walk(loop.lookup, inputs[0], loop.result.sizes, loop.indices.sizes))
    return sort.with_native_indices(loop.lookup, inputs[1], _guarded(loop.lookup, take, out))


def _prepare_put(loop: PutAlong, inputs: Sequence[Array], out: Array | None) -> Step:
    if loop.updates.nbytes and loop.indices.size == loop.updates.sizes[loop.axis] and rows.suits(loop.lookup):
        return sort.with_native_indices(loop.lookup, inputs[1], rows.replacer(loop, inputs[0], inputs[2]))
    fill = copy.prepare(Reshape(loop.target, loop.target), inputs[:1], out)
    if not loop.updates.nbytes or not loop.target.nbytes:

        def unchanged(target: Array, indices: Array, updates: Array, out: Array) -> None:
            loop.lookup.check_indices(indices)
            fill(target, out)

        return unchanged
    put = walker(Walk(loop.lookup, None, loop.updates.sizes, loop.index_sizes), puts=True, layout=layout_of(inputs[2]))

    def run(target: Array, indices: Array, updates: Array, out: Array) -> int:
        fill(target, out)
        return put(out, indices, updates)

    return sort.with_native_indices(loop.lookup, inputs[1], _guarded(loop.lookup, run, out))


def write_back_variants(target: Spec, indices: Spec) -> list[Variant]:
    return [*along_tiles.variants(int64, target.dtype, True), rows.inverse_variant(indices)]


def write_back(lookup: Gather, out: Array) -> Callable[[Array, Array, Array], int]:
    """A function that takes an array like `out`, indices, and a dense array, whose named slices it copies there."""
    sizes, axis = lookup.source.sizes, lookup.axis % out.ndim
    invert, new_slots = rows.inverter(lookup, places=False), allocator_for((sizes[axis],), np.dtype(np.int64))
    every = replace(lookup, indices=Spec((sizes[axis],), int64))
    put = walker(Walk(every, out, sizes, _only(axis, sizes)), puts=True, skips=True)
    return lambda out, indices, result: invert(indices, slots := new_slots()) or put(out, slots, result)


def _variants_of(loop: Gather | TakeAlong | PutAlong) -> list[Variant]:
    first, index, puts = loop.inputs[0], sort.index_dtype(loop.indices), isinstance(loop, PutAlong)
    found = [*along_tiles.variants(index, first.dtype, puts), *copy.variants_for(first.dtype)]
    if puts:
        return [*found, *rows.replacing_variants(loop.indices)]
    return [*found, rows.taking_variant(index)] if isinstance(loop, Gather) else found


LOOPS = {
    Gather: Planner(_prepare_gather, _variants_of),
    TakeAlong: Planner(_prepare_take, _variants_of),
    PutAlong: Planner(_prepare_put, _variants_of),
}
