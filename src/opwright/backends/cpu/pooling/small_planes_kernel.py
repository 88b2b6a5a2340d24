"""The kernel for windows over small planes, as `plans/small_planes.py` describes it."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import finish_streams, least, load, pointer, prefetch, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, apply_primitive, select
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.layout.shuffles_kernel import transposed as transposed
from opwright.backends.cpu.pooling.planes import signed_like
from opwright.backends.cpu.pooling.small_planes import PLANES, Sizes
from opwright.backends.cpu.pooling.terms_kernel import load_keys, load_ranks, merged, reordered
from opwright.core.dtypes import DType, int32, int64, uint8

Loader = Callable[[Pointer, int], Vector]


@staged
def _padded(x: Pointer, layout: int, size: Sizes, plane: int, length: int, buffer: Pointer) -> Pointer:
    """A tile's planes, somewhere that whole vectors of all the lanes can be read."""
    count = least(size.tile_planes, size.outer - plane) * length
    source = read(x, layout, plane * length, count, buffer)
    if not layout and (size.outer - plane - size.tile_planes) * length < PLANES:
        copy_bytes(view(buffer, uint8), view(source, uint8), count * x.dtype.size, 0)
        return buffer
    return source


def _square_in(tile: Pointer, source: Pointer, length: Any, loader: Loader) -> None:
    rows = [loader(source + plane * length, 16 // tile.dtype.size) for plane in range(PLANES)]
    for place, vector in enumerate(transposed([convert(row, tile.dtype) for row in rows])):
        store(tile + place * PLANES, vector)


@staged
def _turn_in(tile: Pointer, source: Pointer, length: int, loader: Loader) -> None:
    side = 16 // tile.dtype.size
    for place in range(0, length, side):
        prefetch(source + (2 * length + place) * PLANES, 512, side * PLANES * source.dtype.size)
        _square_in(tile + place * PLANES, source + place, length, loader)


def _square_out(target: Pointer, tile: Pointer, length: Any, put: Callable[[Pointer, Vector], None]) -> None:
    side = 16 // tile.dtype.size
    for first in range(0, PLANES, side):
        rows = [load(tile + (place * PLANES + first), side) for place in range(PLANES)]
        for plane, vector in enumerate(transposed(rows), first):
            put(target + plane * length, vector)


@staged
def _turn_out(target: Pointer, tile: Pointer, length: int, put: Callable[[Pointer, Vector], None]) -> None:
    """From the end, so that what runs on into the next plane is written over."""
    for place in range(length - 1 & -PLANES, -1, -PLANES):
        _square_out(target + place, tile + place * PLANES, length, put)


def _at(tile: Pointer, place: Any) -> Vector:
    return load(tile + place * PLANES, PLANES)


def _divisor(size: Sizes, window: Any, dtype: DType) -> Vector:
    return splat(load(pointer(size.divisors, dtype) + window, 1), dtype, PLANES)


@staged
def _merge(results: Pointer, tile: Pointer, size: Sizes, task: str) -> None:
    ends, terms, done = pointer(size.ends, int32), pointer(size.terms, int32), 0
    if task == "spread":
        for window in range(size.length):
            store(tile + window * PLANES, _at(tile, window) / _divisor(size, window, tile.dtype))
    for result in range(size.lists):
        total = splat(0, tile.dtype, PLANES) if task == "spread" else _at(tile, terms[done])
        for term in range(done + (task != "spread"), ends[result]):
            total = merged(total, _at(tile, terms[term]))
        store(results + result * PLANES, total / _divisor(size, result, tile.dtype) if task == "mean" else total)
        done = ends[result]


@staged
def _choose(results: Pointer, ranks: Pointer, values: Pointer, size: Sizes, task: str) -> None:
    ends, terms, done = pointer(size.ends, int32), pointer(size.terms, int32), 0
    if task == "put":
        for place in range(size.length):
            store(results + place * PLANES, splat(0, results.dtype, PLANES))
    for window in range(size.lists):
        best = _at(ranks, terms[done])
        found = _at(values, terms[done]) if task == "take" else splat(terms[done], ranks.dtype, PLANES)
        for term in range(done + 1, ends[window]):
            rank = _at(ranks, terms[term])
            offered = _at(values, terms[term]) if task == "take" else splat(terms[term], ranks.dtype, PLANES)
            best, found = merged(best, rank), select(rank > best, offered, found)
        if task == "put":
            value = _at(values, window)
            for term in range(done, ends[window]):
                chosen = apply_primitive("equal", found, splat(terms[term], ranks.dtype, PLANES))
                total = _at(results, terms[term]) + select(chosen, value, value.like(0))
                store(results + terms[term] * PLANES, total)
        else:
            store(results + window * PLANES, found)
        done = ends[window]


def pool(task: str, dtype: DType) -> Callable[..., int]:
    bits, key = signed_like(dtype), int64 if dtype.size == 8 else int32
    sums, chooses = task in ("mean", "spread"), task in ("locate", "take", "put")
    value_type = bits if task == "take" else dtype
    total_type = dtype.compute if sums or task == "put" else key
    result_type = {"locate": int64, "take": bits, "max": bits}.get(task, dtype)
    inputs = 2 if task in ("take", "put") else 1

    def loader(code: int) -> Loader:
        return load if sums else lambda place, lanes: (load_ranks if chooses else load_keys)(place, lanes, code)

    def putter(code: int) -> Callable[[Pointer, Vector], None]:
        def put(place: Pointer, totals: Vector) -> None:
            results = convert(totals, result_type.compute)
            store(place, reordered(results, dtype, code) if task == "max" else results)

        return put

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, space = sizes(call, Sizes), scratch(call, worker, uint8)
        tile, totals = view(space, total_type if sums else key), view(space + size.buffer, total_type)
        values, collected = view(space + 2 * size.buffer, total_type), view(space + 3 * size.buffer, result_type)
        for block in range(first, last):
            plane = block * size.tile_planes
            planes = least(size.tile_planes, size.outer - plane)
            x = _padded(
                tensor(call, 0, dtype), size.layout, size, plane, size.length, view(space + 4 * size.buffer, dtype)
            )
            if inputs == 2:
                given, buffer = tensor(call, 1, value_type), view(space + 5 * size.buffer, value_type)
                given = _padded(given, size.values_layout, size, plane, size.values_length, buffer)
            for done in range(0, planes, PLANES):
                _turn_in(tile, x + done * size.length, size.length, loader(size.code))
                if inputs == 2:
                    _turn_in(values, given + done * size.values_length, size.values_length, load)
                if chooses:
                    _choose(totals, tile, values, size, task)
                else:
                    _merge(totals, tile, size, task)
                _turn_out(collected + done * size.result_length, totals, size.result_length, putter(size.code))
            target = tensor(call, inputs, result_type) + plane * size.result_length
            count = planes * size.result_length * result_type.size
            copy_bytes(view(target, uint8), view(collected, uint8), count, size.streaming)
        finish_streams(size.streaming)
        return 0

    return kernel
