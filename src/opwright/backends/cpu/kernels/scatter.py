"""The kernels that add each update where it belongs: in the result, or in sums that are merged into it."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.kernels.convert import narrow
from opwright.backends.cpu.kernels.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.kernels.macros import macro, stack_array, subroutine
from opwright.backends.cpu.kernels.simd import (
    address_of,
    divide,
    from_bits,
    lane_mask,
    least,
    load,
    load_bits,
    prefetch,
    splat,
    store,
    view,
    within,
)
from opwright.backends.cpu.kernels.values import Pointer, Vector, apply_primitive
from opwright.backends.cpu.plans.scatter import CHUNK, DirectSizes, MergeSizes
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int32, uint8

_AHEAD = 24


@macro
def _add(sums: Pointer, update: Pointer, scale: Vector, lanes: int) -> None:
    store(sums, load(sums, lanes) + splat(scale, scale.dtype, lanes) * load(update, lanes))


def _slice_adder(width: int, lanes: int) -> Callable[[Pointer, Pointer, Vector, int], None]:
    @macro
    def add_fixed(sums: Pointer, update: Pointer, scale: Vector, inner: int) -> None:
        # In powers of two, so that a later load of the same slot finds whole stores to forward from.
        for piece in (4, 2, 1):
            if width & piece:
                _add(sums, update, scale, piece)
                sums, update = sums + piece, update + piece

    @subroutine
    def add_slice(sums: Pointer, update: Pointer, scale: Vector, inner: int) -> None:
        done = 0
        while done + lanes <= inner:
            prefetch(update + done, 2048)
            _add(sums + done, update + done, scale, lanes)
            done += lanes
        while done + 4 <= inner:
            _add(sums + done, update + done, scale, 4)
            done += 4
        while done < inner:
            _add(sums + done, update + done, scale, 1)
            done += 1

    return add_fixed if width else add_slice


@macro
def _changed(result: Pointer, total: Vector) -> Any:
    """A mask of the lanes that `total` would change. A NaN stays as it is, payload and all."""
    bits, old = UNSIGNED_BY_SIZE[result.dtype.size], load(result, total.lanes)
    new = narrow(total, result.dtype).bitcast(bits)
    differs = apply_primitive("not_equal", new, load_bits(result, total.lanes).bitcast(bits))
    return lane_mask(differs & apply_primitive("equal", old, old))


@subroutine
def _merge(result: Pointer, sums: Pointer, length: int, tables: int, table: int, in_place: bool) -> None:
    """Store the tables' total. In place, an element that stays the same is not written."""
    done = 0
    while done < length:
        if done + 16 <= length:
            total = load(sums + done, 16)
            for other in range(1, tables):
                total = total + load(sums + (other * table + done), 16)
            changed = _changed(result + done, total) if in_place else 0xFFFF
            if changed == 0xFFFF:
                store(result + done, total)
            if changed == 0xFFFF or not changed:
                done += 16
                continue
        for place in range(done, least(done + 16, length)):
            single = load(sums + place, 1)
            for other in range(1, tables):
                single = single + load(sums + (other * table + place), 1)
            if not in_place or _changed(result + place, single):
                store(result + place, single)
        done += 16


def merge_tables(dtype: DType) -> Callable[..., int]:
    compute = dtype.compute

    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, sums, result = sizes(call, MergeSizes), tensor(call, 1, compute), tensor(call, 2, dtype)
        start, end = first * size.block, least(last * size.block, size.elements)
        in_place = address_of(result) == address_of(tensor(call, 0, dtype))
        _merge(result + start, sums + start, end - start, size.tables, size.table, in_place)
        return 0

    return kernel


@subroutine
def _seed(sums: Pointer, target: Pointer, layout: int, start: int, length: int, buffer: Pointer) -> None:
    done = 0
    while done < length:
        count = least(length - done, CHUNK if layout else length)
        source, end = read(target, layout, start + done, count, buffer) + -done, done + count
        while done + 16 <= end:
            store(sums + done, load(source + done, 16))
            done += 16
        while done < end:
            store(sums + done, load(source + done, 1))
            done += 1


@macro
def _nothing(dtype: DType) -> Vector:
    """What leaves every sum as it is."""
    return splat(-0.0, dtype, 16)


def direct(dtype: DType, index: DType, width: int, owning: bool) -> Callable[..., int]:
    """`width` is the number of elements in a slice, or 0 for any. With `owning`, a block has only some slots."""
    compute = dtype.compute
    widens = compute != dtype
    add_slice = _slice_adder(width, max(8, 32 // compute.size))

    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, buffer = sizes(call, DirectSizes), scratch(call, worker, uint8)
        target, indices, updates = tensor(call, 0, dtype), tensor(call, 1, index), tensor(call, 2, dtype)
        result, scale, mine = tensor(call, 3, dtype), from_bits(size.scale, compute, 1), stack_array(int32, CHUNK)
        inner = width if width else size.inner
        in_place = address_of(result) == address_of(target)
        for block in range(first, last):
            outer, share = divide(block, size.shares)
            low = 0 if size.table else share * size.share_slots
            slots, start = least(size.share_slots, size.slots - low), (outer * size.slots + low) * inner
            done = share * size.share_count if size.table else 0
            end = least(done + size.share_count, size.count)
            if size.table:
                sums = view(result, compute) + share * size.table
            else:
                sums = view(buffer + size.buffer_bytes, compute) if widens else view(result + start, compute)
            if size.table and share:
                for place in range(0, slots * inner, 16):
                    store(sums + place, _nothing(compute))
            elif widens or not in_place:
                _seed(sums, target, size.target_layout, start, slots * inner, view(buffer, dtype))

            while done < end:
                count, ids = least(size.chunk, end - done), indices + done
                origin = (outer * size.count + done) * inner
                rows = read(updates, size.updates_layout, origin, count * inner, view(buffer, dtype))
                if owning:
                    # Picking out this block's updates first leaves no branch to mispredict, and lets it prefetch.
                    picked = 0
                    for place in range(count):
                        if not within(ids[place], size.slots):
                            return 1
                        mine[picked] = place
                        picked += 1 if within(ids[place] - low, slots) else 0
                    for turn in range(-_AHEAD, picked):
                        if turn + _AHEAD < picked:
                            prefetch(sums + (ids[mine[turn + _AHEAD]] - low) * inner)
                            prefetch(rows + mine[turn + _AHEAD] * inner)
                        if turn >= 0:
                            slot = ids[mine[turn]] - low
                            add_slice(sums + slot * inner, rows + mine[turn] * inner, scale, inner)
                else:
                    for place in range(count):
                        slot = ids[place]
                        if not within(slot, slots):
                            return 1
                        add_slice(sums + slot * inner, rows + place * inner, scale, inner)
                done += count

            if widens and not size.table:
                _merge(result + start, sums, slots * inner, 1, 0, in_place)
        return 0

    return kernel
