"""The kernel for small windows on short rows, as `short_rows.py` describes it."""

from collections.abc import Callable
from functools import reduce
from operator import or_
from typing import NamedTuple

from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.frame import call_function, read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import finish_streams, least, load, prefetch, splat, store, view, within
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.pooling.planes import Axis, signed_like
from opwright.backends.cpu.pooling.short_rows import BUFFERS, VECTOR_BYTES, Sizes
from opwright.backends.cpu.pooling.terms_kernel import copy, divisor_of, load_keys, merged, padding, reordered
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, uint8


class _Tables(NamedTuple):
    """For each element of a block. The first two have a bit for each tap along an axis, set if it lies on the plane."""

    down: Pointer
    across: Pointer
    divisors: Pointer


def _tap_bits(axis: Axis, window: Word, taps: int, table: Pointer) -> Vector:
    places = (window - axis.left + tap * axis.dilation for tap in range(taps))
    bits = reduce(or_, (chosen(within(place, axis.width), 1 << tap, 0) for tap, place in enumerate(places)))
    return splat(bits, table.dtype, VECTOR_BYTES // table.dtype.size)


@staged
def _fill(tables: _Tables, size: Sizes, rows: int, taps: int, row_divisors: Pointer) -> None:
    """What a store has in excess is written over by the next."""
    source, kind = size.source, row_divisors.dtype
    lanes, means = VECTOR_BYTES // kind.size, kind.kind == "float"
    for column in range(size.across.width):
        for place in range(column * source.inner, (column + 1) * source.inner, lanes):
            store(tables.across + place, _tap_bits(size.across, column, taps, tables.across))
            if means:
                store(row_divisors + place, divisor_of(size.counted.across, column, kind, lanes))
    for row in range(size.down.width):
        for done in range(0, source.row_length, lanes):
            place = row * source.row_length + done
            store(tables.down + place, _tap_bits(size.down, row, rows, tables.down))
            store(tables.across + place, load(tables.across + done, lanes))
            if means:
                height = divisor_of(size.counted.down, row, kind, lanes)
                store(tables.divisors + place, load(row_divisors + done, lanes) * height)
    # A block's last vector is filled too, so that no lane divides by a stray subnormal.
    filled, total = source.plane_length, size.block_planes * source.plane_length + lanes
    while filled < total:
        for table in tuple(tables[: 2 + means]):
            copy(table + filled, table, least(filled, total - filled))
        filled *= 2


def pool(means: bool, dtype: DType, rows: int, taps: int, pads: bool) -> Callable[..., int]:
    kind = dtype.compute if means else signed_like(dtype)
    lanes, bits = VECTOR_BYTES // kind.size, UNSIGNED_BY_SIZE[kind.size]

    def total(terms: list[Vector], table: Pointer) -> Vector:
        if pads:
            inside = load(table, lanes)
            terms = [select(inside & 1 << tap != 0, each, padding(kind, lanes)) for tap, each in enumerate(terms)]
        return reduce(merged, terms)

    def total_down(size: Sizes, place: Pointer, table: Pointer) -> Vector:
        down, source = size.down, size.source
        places = [place + (tap * down.dilation - down.left) * source.row_length for tap in range(rows)]
        return total([load(at, lanes) if means else load_keys(at, lanes, source.code) for at in places], table)

    def put(size: Sizes, target: Pointer, place: Pointer, table: Pointer, divisors: Pointer) -> None:
        across, source = size.across, size.source
        places = [place + (tap * across.dilation - across.left) * source.inner for tap in range(taps)]
        found = total([load(at, lanes) for at in places], table)
        if means:
            store(target, found / (load(divisors, lanes) if pads else splat(rows * taps, kind, lanes)))
        else:
            store(view(target, kind), reordered(found, dtype, source.code))

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> int:
        size, space, kinds = sizes(call, Sizes), scratch(call, worker, uint8), (bits, bits, kind, kind, dtype, dtype)
        down, across, divisors, totals, x_copy, collected = [
            view(space + place * size.buffer, kinds[place]) + size.margin for place in range(BUFFERS)
        ]
        source, result_row = size.source, size.across.windows * size.source.inner
        if pads:
            _fill(_Tables(down, across, divisors), size, rows, taps, totals)
        for block in range(first, last):
            plane = block * size.block_planes
            planes = least(size.block_planes, source.planes - plane)
            start, count = plane * source.plane_length, planes * source.plane_length
            x = read(tensor(call, 0, dtype), source.layout, start, count, x_copy)
            if not source.layout and (start < size.margin or start + count + size.margin > source.elements):
                copy(x_copy, x, count)
                x = x_copy
            for done in range(0, count, lanes):
                prefetch(x + done, PREFETCH_BYTES, lanes * dtype.size)
                store(totals + done, total_down(size, x + done, down + done))
            for done in range(0, count, lanes):
                put(size, collected + done, totals + done, across + done, divisors + done)
            results = tensor(call, 1, dtype) + plane * size.down.windows * result_row
            if size.crop.microkernel:
                counts = size.down.windows, planes, result_row * dtype.size
                call_function(size.crop.microkernel, results, collected, *counts, size.crop.plane)
            else:
                copy(results, collected, count, size.streaming)
        finish_streams(size.streaming)
        return 0

    return kernel
