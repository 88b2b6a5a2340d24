"""A few quantiles of a long row in one pass. A sample gives two keys, a *bracket*, that most likely enclose each.

Threads count the keys outside it and at its ends, and collect those strictly inside, in any order.
"""

from collections.abc import Callable

from opwright.backends.cpu.jit.control import chosen, in_vectors, require
from opwright.backends.cpu.jit.expressions import applied
from opwright.backends.cpu.jit.frame import record, scratch, sizes, tensor
from opwright.backends.cpu.jit.permutes import flagged_first
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    lane_mask,
    least,
    load,
    most,
    pointer,
    reduced,
    set_bits,
    splat,
    store,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import WORD, Pointer, Word, builder, word
from opwright.backends.cpu.sorting.buckets_kernel import draw_samples
from opwright.backends.cpu.sorting.keys_kernel import in_steps, read_keys
from opwright.backends.cpu.sorting.quicksort import key_dtype
from opwright.backends.cpu.sorting.quicksort_kernel import lanes_of, select_keys, sort_keys
from opwright.backends.cpu.sorting.ranks_kernel import Picks, count_missing, ranks_at
from opwright.backends.cpu.sorting.rows import BRACKETED_BLOCK, Bracket, BracketSizes, Rows
from opwright.core.dtypes import DType, float64, int64
from opwright.scalar.quantiles import rank_below


def _bracket_at(call: Word, number: Word) -> Pointer:
    return tensor(call, 1, int64) + number * len(Bracket._fields)


def _add(bracket: Pointer, field: str, amount: Word) -> Word:
    """Atomically. Gives the count before."""
    place = (bracket + Bracket._fields.index(field)).to(WORD)
    return word(0).having(builder().atomic_rmw("add", place, word(amount).ir, "monotonic"))


def sample(bits: DType) -> Callable[..., None]:
    key = key_dtype(bits)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        (rows, levels, count, margin, _), samples = sizes(call, BracketSizes), scratch(call, worker, key)
        for row in range(first, last):
            draw_samples(samples, count, tensor(call, 0, bits), rows, row, ties=False)
            sort_keys(rows.sorter, samples, count)
            numbers = count - count_missing(samples, count, rows.key_map)
            for number in range(levels.total):
                level = load(pointer(levels.values, float64) + number, 1)
                place = reduced("add", applied(rank_below, level, splat(most(numbers, 1), int64, 1)))
                low = samples[place - margin] if place >= margin else key.limits[0]
                high = samples[place + margin] if place + margin < numbers else rows.key_map.greatest
                for field, value in enumerate(Bracket(low, high)):
                    _bracket_at(call, row * levels.total + number)[field] = value

    return kernel


@staged
def _collect(bracket: Pointer, keys: Pointer, count: Word, inside: Pointer) -> Word:
    """Add to the bracket's counts. Gives that of the keys inside it."""
    ends, key = record(address_of(bracket), Bracket), keys.dtype
    below, to_low, found, to_high = 0, 0, 0, 0
    for done, lanes in in_vectors(count, lanes_of(key)):
        vector, low, high = load(keys + done, lanes), splat(ends.low, key, lanes), splat(ends.high, key, lanes)
        is_inside = (vector > low) & (vector < high)
        store(inside + found, flagged_first(vector, is_inside) if lanes > 1 else vector)
        below, to_low = below + set_bits(lane_mask(vector < low)), to_low + set_bits(lane_mask(vector <= low))
        found, to_high = found + set_bits(lane_mask(is_inside)), to_high + set_bits(lane_mask(vector <= high))
    for field, amount in ("below", below), ("to_low", to_low), ("to_high", to_high):
        _add(bracket, field, amount)
    return found


def collect(bits: DType) -> Callable[..., None]:
    key = key_dtype(bits)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        rows, levels, _, _, room = sizes(call, BracketSizes)
        keys = scratch(call, worker, key)
        inside, blocks = keys + BRACKETED_BLOCK, divide(rows.length + (BRACKETED_BLOCK - 1), BRACKETED_BLOCK)[0]
        for block in range(first, last):
            row, part = divide(block, blocks)
            start, count = part * BRACKETED_BLOCK, least(BRACKETED_BLOCK, rows.length - part * BRACKETED_BLOCK)
            source = tensor(call, 0, bits)
            read_keys(keys, source, rows.layout, row * rows.length + start, count, rows.key_map, ties=False)
            missing = count_missing(keys, count, rows.key_map)
            for number in range(row * levels.total, (row + 1) * levels.total):
                found = _collect(_bracket_at(call, number), keys, count, inside)
                _add(_bracket_at(call, number), "missing", missing)
                at = _add(_bracket_at(call, number), "inside", found)
                for done, lanes in in_steps(chosen(at + found <= room, found, 0), lanes_of(key)):
                    store(tensor(call, 2, key) + (number * room + at + done), load(inside + done, lanes))

    return kernel


@staged
def _key_of_rank(rank: Word, bracket: Bracket, inside: Pointer, rows: Rows) -> Word:
    if rank >= rows.length - bracket.missing:
        return inside.dtype.limits[1]
    require((rank >= bracket.below) & (rank < bracket.to_high))
    if within(rank - bracket.to_low, bracket.inside):
        return inside[rank - bracket.to_low]
    return chosen(rank < bracket.to_low, bracket.low, bracket.high)


def finish(bits: DType) -> Callable[..., None]:
    """Its status is 1 if a bracket has missed its quantile, or has held too many keys."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        rows, levels, _, _, room = sizes(call, BracketSizes)
        for block in range(first, last):
            row, number = divide(block, levels.total)
            bracket = record(address_of(_bracket_at(call, block)), Bracket)
            inside = tensor(call, 2, key_dtype(bits)) + block * room
            require(bracket.inside <= room)
            lower, upper, fraction = ranks_at(rows, levels, bracket.missing, number)
            select_keys(rows.sorter, inside, bracket.inside, lower - bracket.to_low, upper + 1 - bracket.to_low)
            picks = Picks(call, 3, bits, rows, levels)
            picks.put_lower(row, number, _key_of_rank(lower, bracket, inside, rows), fraction)
            picks.put_upper(row, number, _key_of_rank(upper, bracket, inside, rows))

    return kernel
