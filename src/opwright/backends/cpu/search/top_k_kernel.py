"""The kernels of a top-k. Elements are compared as integer keys, made from their bits."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.bit_counts import reduced
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import counting, divide, least, load, prefetch, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, apply_primitive, select, stack_array
from opwright.backends.cpu.search.best_kernel import add_candidates, copy_candidates, keep_best, lanes_below
from opwright.backends.cpu.search.top_k import STEP, TILE, FetchSizes, SearchSizes
from opwright.core.dtypes import BY_NAME, DType, int64


def keys_from(elements: Vector, floats: int, flip: Any, infinity: Any) -> Vector:
    """As wide as the elements."""
    signed, lanes = BY_NAME[f"int{8 * elements.dtype.size}"], elements.lanes
    bits = elements.bitcast(signed)
    if floats:
        magnitude, limit = bits & signed.limits[1], splat(infinity, signed, lanes)
        bits = select(magnitude > limit, limit + 1, select(bits < 0, -magnitude, magnitude))
    return bits ^ splat(flip, signed, lanes)


def _keys(source: Pointer, lanes: int, floats: int, flip: Any, infinity: Any) -> Vector:
    if lanes == STEP:
        prefetch(source, 2048, lanes * source.dtype.size)
    return keys_from(load(source, lanes), floats, flip, infinity)


def _take_all(keys: Pointer, places: Pointer, found: Vector, start: int) -> None:
    store(keys, convert(found, keys.dtype))
    store(places, splat(start, int64, found.lanes) + counting(found.lanes, int64))


def _lesser(minima: Vector, keys: Vector) -> Vector:
    return apply_primitive("minimum", minima, keys)


def _kth_least(keys: Vector, k: int) -> Any:
    """The greatest key that fewer than k are below."""
    below = keys.like(0)
    for lane in range(keys.lanes):
        below += convert(keys.shuffle([lane] * keys.lanes) < keys, keys.dtype)
    return reduced("smax", select(below < splat(k, keys.dtype, keys.lanes), keys, keys.like(keys.dtype.limits[0])))


def search(bits: DType, key: DType, floats: bool) -> Callable[..., int]:
    greatest, is_float = (1 << 8 * bits.size - 1) - 1, int(floats)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, places, found = sizes(call, SearchSizes), scratch(call, worker, int64), stack_array(key, STEP)
        keys, flip, infinity = view(places + size.room, key), size.flip, size.infinity
        for block in range(first, last):
            row, share = divide(block, size.shares)
            start, end = divide(size.length * share, size.shares)[0], divide(size.length * (share + 1), size.shares)[0]
            held, bound, sifted = 0, greatest, False
            while start < end:
                count, done = least(TILE, end - start), 0
                buffer = view(keys + size.room, bits)
                source = read(tensor(call, 0, bits), size.layout, row * size.length + start, count, buffer)
                if not sifted and 2 * size.k <= STEP <= count:
                    # The least keys of k lanes give a bound that few others meet.
                    minima, place = _keys(source, STEP, is_float, flip, infinity), STEP
                    while place + STEP <= count:
                        minima = _lesser(minima, _keys(source + place, STEP, is_float, flip, infinity))
                        place += STEP
                    worst = _kth_least(minima, size.k)
                    if worst < greatest:
                        bound, sifted = worst + 1, True
                while done < count:
                    if done + STEP <= count:
                        some = _keys(source + done, STEP, is_float, flip, infinity)
                        if not sifted:
                            _take_all(keys + held, places + held, some, start + done)
                            held += STEP
                        elif lanes_below(some, bound):
                            store(found, some)
                            held = add_candidates(keys, places, held, found, start + done, lanes_below(some, bound))
                        done += STEP
                    else:
                        one = _keys(source + done, 1, is_float, flip, infinity)
                        _take_all(keys + held, places + held, one, start + done)
                        held, done = held + (lanes_below(one, bound) if sifted else 1), done + 1
                    if held >= size.capacity:
                        held, bound, sifted = size.k, keep_best(keys, places, held, size.k, bound), True
                start += count
            keep_best(keys, places, held, size.k, bound)
            at = block * size.k
            copy_candidates(tensor(call, 1, key) + at, tensor(call, 2, int64) + at, keys, places, size.k)
        return 0

    return kernel


def fetch(bits: DType) -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, buffer = sizes(call, FetchSizes), stack_array(bits, 1)
        places, values, indices = tensor(call, 1, int64), tensor(call, 2, bits), tensor(call, 3, int64)
        for row in range(first, last):
            outer, column = divide(row, size.inner)
            for each in range(size.k):
                place, at = places[row * size.k + each], (outer * size.k + each) * size.inner + column
                values[at] = read(tensor(call, 0, bits), size.layout, row * size.length + place, 1, buffer)[0]
                indices[at] = place
        return 0

    return kernel
