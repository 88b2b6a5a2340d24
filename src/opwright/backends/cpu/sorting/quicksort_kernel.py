"""Quicksort and quickselect of int32 or int64 keys, in place and a vector at a time. `quicksort.py` says how to use it.

Each range has bounds on its keys. Equal bounds end it, so repeated keys are quick. Once a range has had too many poor
pivots, the next ones halve its bounds, so no input takes more passes than twice log2(count), plus the bits of a key.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from opwright.backends.cpu.jit.control import chosen, in_vectors
from opwright.backends.cpu.jit.frame import call_function
from opwright.backends.cpu.jit.permutes import flagged_first
from opwright.backends.cpu.jit.simd import (
    bit_length,
    counting,
    lane_mask,
    least,
    load,
    most,
    pointer,
    reduced,
    set_bits,
    splat,
    store,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.target import register_bytes
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, select, stack_array
from opwright.backends.cpu.sorting.network_kernel import sorted_vectors
from opwright.core.dtypes import DType, int64

_NETWORK_VECTORS = 16
_VECTORS_AT_ONCE = 4
_SAMPLE_LANES = 16
# The shorter side goes first, so no more ranges wait than a count has bits.
_MOST_WAITING, _RANGE_WORDS = 64, 5


def sort_keys(sorter: Word, keys: Pointer, count: Word) -> None:
    """Put `count` keys in ascending order. Nothing outside them is read or written."""
    call_function(sorter, keys, count, 0, count)


def select_keys(sorter: Word, keys: Pointer, count: Word, first: Word, last: Word) -> None:
    """Give the places from `first` up to `last` the keys that a sort would, with none greater before or less after.

    For a few places this takes linear time.
    """
    call_function(sorter, keys, count, first, last)


def lanes_of(key: DType) -> int:
    return register_bytes() // key.size


Arrays = tuple[Pointer, ...]
"""Keys, and then any arrays of the same dtype whose elements move with them."""


def _loaded(arrays: Arrays, start: Word, vectors: int = 1) -> tuple[tuple[Vector, ...], ...]:
    lanes = lanes_of(arrays[0].dtype)
    return tuple(tuple(load(each + (start + lanes * number), lanes) for each in arrays) for number in range(vectors))


def _put(arrays: Arrays, start: Word, vectors: Sequence[Vector], flags: Vector | None = None) -> None:
    for array, vector in zip(arrays, vectors, strict=True):
        store(array + start, vector if flags is None else flagged_first(vector, flags))


def _dealt(arrays: Arrays, left: Word, right: Word, loaded: Sequence[Sequence[Vector]], pivot: Vector) -> Any:
    """Add what was loaded to the two sides of the gap from `left` to `right`, and give the gap that remains."""
    for vectors in loaded:
        is_low = vectors[0] <= pivot
        arranged, lows = [flagged_first(each, is_low) for each in vectors], set_bits(lane_mask(is_low))
        _put(arrays, left, arranged)
        _put(arrays, right - pivot.lanes, arranged)
        left, right = left + lows, right - pivot.lanes + lows
    return left, right


@staged
def _partition_long(arrays: Arrays, count: Word, bound: Word) -> Word:
    """Keys from both ends are set aside. Reading from the end with less room then leaves room for whole vectors."""
    key, lanes = arrays[0].dtype, lanes_of(arrays[0].dtype)
    step, pivot = _VECTORS_AT_ONCE * lanes, splat(bound, key, lanes)
    aside, set_aside = tuple(stack_array(key, 2 * step) for _ in arrays), step + (count & step - 1)
    for number, vectors in enumerate(_loaded(arrays, 0, 2 * _VECTORS_AT_ONCE)):
        _put(aside, number * lanes, vectors)
    left, right, unread, unread_end = 0, count, set_aside, count - step
    current = _loaded(arrays, unread_end, _VECTORS_AT_ONCE)
    while unread < unread_end:
        taken = chosen(unread - left <= right - unread_end, step, 0)
        following = _loaded(arrays, chosen(taken > 0, unread, unread_end - step), _VECTORS_AT_ONCE)
        unread, unread_end = unread + taken, unread_end - step + taken
        left, right = _dealt(arrays, left, right, current, pivot)
        current = following
    left, right = _dealt(arrays, left, right, current, pivot)
    # The odd keys go first, so that the last vector fills the gap exactly.
    whole, odd = set_aside & -lanes, set_aside & lanes - 1
    (vectors,), is_live = _loaded(aside, whole), counting(lanes, key) < splat(odd, key, lanes)
    is_low = (vectors[0] <= pivot) & is_live
    lows = set_bits(lane_mask(is_low))
    _put(arrays, left, vectors, is_low)
    _put(arrays, right - lanes, vectors, is_low | ~is_live)
    left, right = left + lows, right - odd + lows
    for done in range(0, whole, lanes):
        left, right = _dealt(arrays, left, right, _loaded(aside, done), pivot)
    return left


@staged
def partition(arrays: Arrays, count: Word, bound: Word) -> Word:
    """Move the keys that are at most `bound` before the others, and count them."""
    if count >= 2 * _VECTORS_AT_ONCE * lanes_of(arrays[0].dtype):
        return _partition_long(arrays, count, bound)
    lows = 0
    for each in range(count):
        is_low = arrays[0][each] <= bound
        for array in arrays:
            array[each], array[lows] = array[lows], array[each]
        lows += chosen(is_low, 1, 0)
    return lows


def _median(a: Vector, b: Vector, c: Vector) -> Vector:
    middle: Vector = most(least(a, b), least(most(a, b), c))
    return middle


def _pivot(keys: Pointer, count: Word) -> Word:
    """A median of medians of medians, of 27 keys."""
    eighth = count - _SAMPLE_LANES >> 3
    medians = _median(*(load(keys + each * eighth, _SAMPLE_LANES) for each in (1, 4, 7)))
    for lanes in (4, 1):
        medians = _median(*(medians.shuffle(range(each * lanes, (each + 1) * lanes)) for each in range(3)))
    return reduced("smax", medians)


def _sort_by_network(keys: Pointer, count: Word, size: int) -> None:
    """`count` is over half of `size`. Vectors that would pass the end are moved back, and their repeats are padding."""
    lanes, key = min(lanes_of(keys.dtype), size // 2), keys.dtype
    whole = range(0, size // 2, lanes)
    moved = {start: least(start, count - lanes) for start in range(size // 2, size, lanes)}
    vectors = [load(keys + start, lanes) for start in whole]
    for start, place in moved.items():
        vector = load(keys + place, lanes)
        is_repeat = counting(lanes, key) < splat(start - place, key, lanes)
        vectors.append(select(is_repeat, vector.like(key.limits[1]), vector))
    ordered = stack_array(key, size)
    for start, vector in zip(range(0, size, lanes), sorted_vectors(vectors), strict=True):
        store(ordered + start, vector)
        if start in whole:
            store(keys + start, vector)
    for place in moved.values():
        store(keys + place, load(ordered + place, lanes))


@staged
def _sort_short(keys: Pointer, count: Word, size: int) -> None:
    if count > size // 2:
        _sort_by_network(keys, count, size)
    elif size > 2:
        _sort_short(keys, count, size // 2)


@staged
def _never(keys: Pointer, count: Word, relation: Callable[[Vector, Vector], Vector]) -> Word:
    """Whether it holds between no key and the next."""
    lanes = lanes_of(keys.dtype)
    for done in range(0, count - 1, lanes):
        place = keys + least(done, count - 1 - lanes)
        if any_lane(relation(load(place, lanes), load(place + 1, lanes))):
            return False
    return True


@staged
def _reverse(array: Pointer, count: Word) -> None:
    for done, lanes in in_vectors(count >> 1, lanes_of(array.dtype)):
        front, back, backward = array + done, array + (count - lanes - done), tuple(reversed(range(lanes)))
        first, last = load(front, lanes), load(back, lanes)
        store(front, last.shuffle(backward))
        store(back, first.shuffle(backward))


@staged
def sorts_as_one_run(arrays: Arrays, count: Word) -> Word:
    """Whether the keys, if they are not few, were in ascending or descending order. They are then left ascending."""
    if count <= _NETWORK_VECTORS * lanes_of(arrays[0].dtype):
        return False
    if _never(arrays[0], count, operator.gt):
        return True
    if not _never(arrays[0], count, operator.lt):
        return False
    for array in arrays:
        _reverse(array, count)
    return True


def quicksort(key: DType) -> Callable[..., None]:
    most_short = _NETWORK_VECTORS * lanes_of(key)

    @staged
    def kernel(address: int, count: int, first: int, last: int) -> None:
        keys, waiting, depth = pointer(address, key), stack_array(int64, _MOST_WAITING * _RANGE_WORDS), 0
        if sorts_as_one_run((keys,), count):
            return
        start, stop, (low, high), tries = 0, count, key.limits, 2 * bit_length(count)
        while True:
            if low < high and start < last and first < stop:
                if stop - start > most_short:
                    halfway = (low & high) + ((low ^ high) >> 1)
                    bound = least(_pivot(keys + start, stop - start), high - 1) if tries > 0 else halfway
                    middle = start + _partition_long((keys + start,), stop - start, bound)
                    lower, upper = (start, middle, low, bound, tries - 1), (middle, stop, bound + 1, high, tries - 1)
                    lower_first = middle - start < stop - middle
                    for field in tuple(range(_RANGE_WORDS)):
                        waiting[depth * _RANGE_WORDS + field] = chosen(lower_first, upper[field], lower[field])
                    start, stop, low, high, tries = [
                        chosen(lower_first, *pair) for pair in zip(lower, upper, strict=True)
                    ]
                    depth += 1
                    continue
                _sort_short(keys + start, stop - start, most_short)
            if not depth:
                return
            depth -= 1
            start, stop, low, high, tries = [waiting[depth * _RANGE_WORDS + each] for each in range(_RANGE_WORDS)]

    return kernel
