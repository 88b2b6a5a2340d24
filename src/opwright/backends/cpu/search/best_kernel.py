"""Keeping and sorting the k least keys, as `plans/best.py` describes. A buffer is keys and their places."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.bit_counts import lowest_bit, reduced, set_bits
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import lane_mask, least, load, most, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, apply_primitive, builder, select, stack_array, word
from opwright.backends.cpu.search.best import LANES, RankSizes
from opwright.core.dtypes import DType, int64

_MOST_COUNTED = 2 * LANES
_DIGITS = 256


def _padded(keys: Pointer, count: int) -> Vector:
    greatest = splat(keys.dtype.limits[1], keys.dtype, LANES)
    store(keys + count, greatest)
    return greatest


def _lesser(values: Vector, keys: Pointer) -> Vector:
    return apply_primitive("minimum", values, load(keys, LANES))


def _least_lane(values: Vector) -> Any:
    return reduced("smin", values)


def lanes_below(keys: Vector, bound: int) -> Any:
    return lane_mask(keys < splat(bound, keys.dtype, keys.lanes))


@staged
def add_candidates(keys: Pointer, places: Pointer, count: int, found: Pointer, start: int, lanes: int) -> int:
    """Append the keys of these lanes of `found`, whose places count from `start`. Gives the new count."""
    while lanes:
        keys[count], places[count] = found[lowest_bit(lanes)], start + lowest_bit(lanes)
        count, lanes = count + 1, lanes & lanes - 1
    return count


def _count_up_to(keys: Pointer, limit: int) -> Any:
    return set_bits(lane_mask(splat(limit, keys.dtype, LANES) >= load(keys, LANES)))


def _sifted(keys: Pointer, places: Pointer, each: int, limit: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
    """Move a candidate down, and keep it if it is below the limit or among the first that equal it. No branches."""
    (kept, ties, worst), key, one, zero = state, keys[each], word(1), word(0)
    keys[kept], places[kept] = key, places[each]
    tied = apply_primitive("equal", key, limit)
    stays = (key < limit) | tied & (ties > 0)
    return kept + select(stays, one, zero), ties - select(tied, one, zero), select(stays, most(worst, key), worst)


@staged
def keep_best(keys: Pointer, places: Pointer, count: int, k: int, bound: int) -> int:
    """Leave the best k of `count` candidates, in their order. No key exceeds `bound`. Gives the worst that is left."""
    lowest, done = _padded(keys, count), 0
    while done < count:
        lowest, done = _lesser(lowest, keys + done), done + LANES
    low = worst = _least_lane(lowest)
    below = 0
    while low < bound:
        middle, found, done = (low & bound) + ((low ^ bound) >> 1), 0, 0
        while done < count:
            found, done = found + _count_up_to(keys + done, middle), done + LANES
        if found == k:
            low, bound, below = middle, middle, 0
        else:
            low, bound, below = (middle + 1, bound, found) if found < k else (low, middle, below)
    state, done = (0, k - below, worst), 0
    while done < count:
        state, done = _sifted(keys, places, done, bound, state), done + 1
    return state[2]


@staged
def copy_candidates(keys: Pointer, places: Pointer, from_keys: Pointer, from_places: Pointer, count: int) -> None:
    while count:
        count -= 1
        keys[count], places[count] = from_keys[count], from_places[count]


def _rank_among(keys: Pointer, count: Any, each: Any) -> Any:
    """How many of a few keys come before this one, without a branch."""
    others, key, one = load(keys, _MOST_COUNTED), splat(keys[each], keys.dtype, _MOST_COUNTED), word(1)
    return set_bits(lane_mask(others < key) & (one << count) - 1 | lane_mask(others <= key) & (one << each) - 1)


def _digits(key: Any, low: Any, shift: Any) -> Any:
    """The difference may not fit a signed word."""
    return key.having(builder().lshr((key - low).ir, word(shift).ir))


def rank(key: DType) -> Callable[..., int]:
    greatest = key.limits[1]

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, starts = sizes(call, RankSizes), stack_array(int64, _DIGITS)
        k, count = size.k, size.shares * size.k
        for row in range(first, last):
            places = scratch(call, worker, int64)
            keys = view(places + size.room, key)
            copy_candidates(
                keys, places, tensor(call, 0, key) + row * count, tensor(call, 1, int64) + row * count, count
            )
            if count > k:
                keep_best(keys, places, count, k, greatest)
            sorted_keys, sorted_places = tensor(call, 2, key) + row * k, tensor(call, 3, int64) + row * k
            if k <= _MOST_COUNTED:
                for each in range(k):
                    gap = _rank_among(keys, k, each)
                    sorted_keys[gap], sorted_places[gap] = keys[each], places[each]
                continue
            # A stable sort by digits, to and fro between the two halves of the buffer.
            low, high, here, shift = keys[0], keys[0], 0, 0
            for each in range(k):
                low, high = least(low, keys[each]), most(high, keys[each])
            while shift < 64 and _digits(high, low, shift):
                spread = _digits(high, low, shift)
                digits, total = _DIGITS if spread >> 8 else spread + 1, k - here
                for digit in range(digits):
                    starts[digit] = 0
                for each in range(here, here + k):
                    starts[_digits(keys[each], low, shift) & _DIGITS - 1] += 1
                for digit in range(digits):
                    starts[digit], total = total, total + starts[digit]
                for each in range(here, here + k):
                    digit = _digits(keys[each], low, shift) & _DIGITS - 1
                    gap = starts[digit]
                    keys[gap], places[gap], starts[digit] = keys[each], places[each], gap + 1
                here, shift = k - here, shift + 8
            copy_candidates(sorted_keys, sorted_places, keys + here, places + here, k)
        return 0

    return kernel
