"""Keeping and sorting the k least keys, as `top_k.py` describes. Elements become integer keys by way of their bits."""

from collections.abc import Callable
from typing import NamedTuple

from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, read_rows, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    counting,
    divide,
    join,
    lane_mask,
    least,
    load,
    load_bits,
    lowest_bit,
    most,
    prefetch,
    reduced,
    set_bits,
    splat,
    store,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, builder, select, stack_array, word
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.search.top_k import (
    LANES,
    MOST_INSERTED,
    STEP,
    TILE,
    InsertionSizes,
    KeyBits,
    RankSizes,
    SearchSizes,
)
from opwright.core.dtypes import BY_NAME, DType, int64

_MOST_RANKED_BY_COUNTING = 2 * LANES
_DIGITS = 256


class Candidates(NamedTuple):
    keys: Pointer
    places: Pointer

    def after(self, count: Word) -> "Candidates":
        return Candidates(self.keys + count, self.places + count)

    def put(self, at: Word, key: Word, place: Word) -> None:
        self.keys[at], self.places[at] = key, place


def candidates_in(space: Pointer, room: Word, key: DType) -> Candidates:
    places = view(space, int64)
    return Candidates(view(places + room, key), places)


def candidates_of(call: Word, first_array: int, key: DType) -> Candidates:
    return Candidates(tensor(call, first_array, key), tensor(call, first_array + 1, int64))


def lanes_below(keys: Vector, bound: Word) -> Word:
    return lane_mask(keys < splat(bound, keys.dtype, keys.lanes))


@staged
def add_candidates(held: Candidates, count: Word, found: Pointer, start: Word, lanes: Word) -> Word:
    """Append the keys of these lanes of `found`, whose places count from `start`. Gives the new count."""
    while lanes:
        held.put(count, found[lowest_bit(lanes)], start + lowest_bit(lanes))
        count, lanes = count + 1, lanes & lanes - 1
    return count


@staged
def copy_candidates(target: Candidates, source: Candidates, count: Word) -> None:
    for each in range(count):
        target.put(each, source.keys[each], source.places[each])


@staged
def keep_best(held: Candidates, count: Word, k: Word, bound: Word) -> Word:
    """Leave the best k of `count` candidates, in their order. No key exceeds `bound`. Gives the worst that is left."""
    keys, minima = held.keys, splat(held.keys.dtype.limits[1], held.keys.dtype, LANES)
    store(keys + count, minima)
    for done in range(0, count, LANES):
        minima = least(minima, load(keys + done, LANES))
    # Bisect for a bound that admits k, or else for the key at which ties must be cut off.
    low = worst = reduced("smin", minima)
    below = 0
    while low < bound:
        middle, found = (low & bound) + ((low ^ bound) >> 1), 0
        for done in range(0, count, LANES):
            found += set_bits(lane_mask(splat(middle, keys.dtype, LANES) >= load(keys + done, LANES)))
        if found == k:
            low, bound, below = middle, middle, 0
        else:
            low, bound, below = (middle + 1, bound, found) if found < k else (low, middle, below)
    kept, ties = 0, k - below
    for each in range(count):
        key = keys[each]
        held.put(kept, key, held.places[each])
        stays = (key < bound) | (key == bound) & (ties > 0)
        kept, ties = kept + chosen(stays, 1, 0), ties - chosen(key == bound, 1, 0)
        worst = chosen(stays, most(worst, key), worst)
    return worst


def _rank_among(keys: Pointer, count: Word, each: Word) -> Word:
    """How many of a few keys come before this one, without a branch."""
    others, key = load(keys, _MOST_RANKED_BY_COUNTING), splat(keys[each], keys.dtype, _MOST_RANKED_BY_COUNTING)
    return set_bits(lane_mask(others < key) & (1 << count) - 1 | lane_mask(others <= key) & (1 << each) - 1)


def _digits(key: Word, low: Word, shift: Word) -> Word:
    """The difference may not fit a signed word."""
    return key.having(builder().lshr((key - low).ir, word(shift).ir))


@staged
def _radix_sorted(held: Candidates, k: Word) -> Candidates:
    """A stable sort, to and fro between the first k places and the next k."""
    starts, spare = stack_array(int64, _DIGITS), held.after(k)
    low, high, shift = held.keys[0], held.keys[0], 0
    for each in range(k):
        low, high = least(low, held.keys[each]), most(high, held.keys[each])
    while shift < 64 and _digits(high, low, shift):
        spread = _digits(high, low, shift)
        digits, total = _DIGITS if spread >> 8 else spread + 1, 0
        for digit in range(digits):
            starts[digit] = 0
        for each in range(k):
            starts[_digits(held.keys[each], low, shift) & _DIGITS - 1] += 1
        for digit in range(digits):
            starts[digit], total = total, total + starts[digit]
        for each in range(k):
            key = held.keys[each]
            start = starts + (_digits(key, low, shift) & _DIGITS - 1)
            at = start[0]
            spare.put(at, key, held.places[each])
            start[0] = at + 1
        held, spare, shift = spare, held, shift + 8
    return held


def rank(key: DType) -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        k, shares, room = sizes(call, RankSizes)
        held, count = candidates_in(scratch(call, worker, int64), room, key), shares * k
        for row in range(first, last):
            copy_candidates(held, candidates_of(call, 0, key).after(row * count), count)
            if count > k:
                keep_best(held, count, k, key.limits[1])
            ranked = candidates_of(call, 2, key).after(row * k)
            if k <= _MOST_RANKED_BY_COUNTING:
                for each in range(k):
                    ranked.put(_rank_among(held.keys, k, each), held.keys[each], held.places[each])
            else:
                copy_candidates(ranked, _radix_sorted(held, k), k)

    return kernel


def _keys_from(elements: Vector, floats: bool, key_bits: KeyBits) -> Vector:
    """As wide as the elements."""
    signed, lanes = BY_NAME[f"int{8 * elements.dtype.size}"], elements.lanes
    bits = elements.bitcast(signed)
    if floats:
        magnitude, limit = bits & signed.limits[1], splat(key_bits.infinity, signed, lanes)
        bits = select(magnitude > limit, limit + 1, select(bits < 0, -magnitude, magnitude))
    return bits ^ splat(key_bits.flip, signed, lanes)


def _add_all(held: Candidates, keys: Vector, start: Word) -> None:
    store(held.keys, convert(keys, held.keys.dtype))
    store(held.places, splat(start, int64, keys.lanes) + counting(keys.lanes, int64))


def _kth_least(keys: Vector, k: Word) -> Word:
    """The greatest key that fewer than k are below."""
    below = keys.like(0)
    for lane in range(keys.lanes):
        below += convert(keys.shuffle([lane] * keys.lanes) < keys, keys.dtype)
    return reduced("smax", select(below < splat(k, keys.dtype, keys.lanes), keys, keys.like(keys.dtype.limits[0])))


def search(bits: DType, key: DType, floats: bool) -> Callable[..., None]:
    greatest = (1 << 8 * bits.size - 1) - 1

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        rows, key_bits, (k, capacity, room), shares = sizes(call, SearchSizes)
        held, found = candidates_in(scratch(call, worker, int64), room, key), stack_array(key, STEP)

        def keys_at(source: Pointer, lanes: int) -> Vector:
            if lanes == STEP:
                prefetch(source, PREFETCH_BYTES // 2, lanes * bits.size)
            return _keys_from(load(source, lanes), floats, key_bits)

        for block in range(first, last):
            row, share = divide(block, shares)
            begin, end = divide(rows.length * share, shares)[0], divide(rows.length * (share + 1), shares)[0]
            count, bound, has_bound = 0, greatest, False
            for start in range(begin, end, TILE):
                length, done, buffer = least(TILE, end - start), 0, view(held.keys + room, bits)
                source = read(tensor(call, 0, bits), rows.layout, row * rows.length + start, length, buffer)
                if not has_bound and 2 * k <= STEP <= length:
                    # The least keys of k lanes give a bound that few others meet.
                    minima = keys_at(source, STEP)
                    for place in range(STEP, length - STEP + 1, STEP):
                        minima = least(minima, keys_at(source + place, STEP))
                    worst = _kth_least(minima, k)
                    if worst < greatest:
                        bound, has_bound = worst + 1, True
                while done < length:
                    if done + STEP <= length:
                        some = keys_at(source + done, STEP)
                        if not has_bound:
                            _add_all(held.after(count), some, start + done)
                            count += STEP
                        elif lanes_below(some, bound):
                            store(found, some)
                            count = add_candidates(held, count, found, start + done, lanes_below(some, bound))
                        done += STEP
                    else:
                        one = keys_at(source + done, 1)
                        _add_all(held.after(count), one, start + done)
                        count, done = count + (lanes_below(one, bound) if has_bound else 1), done + 1
                    if count >= capacity:
                        count, bound, has_bound = k, keep_best(held, count, k, bound), True
            keep_best(held, count, k, bound)
            copy_candidates(candidates_of(call, 1, key).after(block * k), held, k)

    return kernel


def fetch(bits: DType) -> Callable[..., None]:
    """The elements at the places found, since a key does not tell a NaN's bits or a zero's sign."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, buffer = sizes(call, SearchSizes), stack_array(bits, 1)
        rows, k, places = size.rows, size.buffer.k, tensor(call, 1, int64)
        results = Candidates(tensor(call, 2, bits), tensor(call, 3, int64))
        for row in range(first, last):
            outer, column = divide(row, rows.inner)
            for each in range(k):
                place = places[row * k + each]
                element = read(tensor(call, 0, bits), rows.layout, row * rows.length + place, 1, buffer)[0]
                results.put((outer * k + each) * rows.inner + column, element, place)

    return kernel


@staged
def _insert(best: Candidates, found: Vector, place: Word, k: Word) -> None:
    """Each lane keeps one row's best in order."""
    (keys, places), slot, new = best, least(place, k - 1), splat(place, best.places.dtype, LANES)
    held, held_place = load(keys + slot * LANES, LANES), load(places + slot * LANES, LANES)
    # Until there are k, the last slot is empty.
    enters = (found < held) | (new < splat(k, places.dtype, LANES))
    if lane_mask(enters):
        while slot:
            above, above_place = load(keys + (slot - 1) * LANES, LANES), load(places + (slot - 1) * LANES, LANES)
            passes = found < above
            store(keys + slot * LANES, select(passes, above, select(enters, found, held)))
            store(places + slot * LANES, select(passes, above_place, select(enters, new, held_place)))
            slot, held, held_place, enters = slot - 1, above, above_place, passes
        store(keys, select(enters, found, held))
        store(places, select(enters, new, held_place))


def insert(bits: DType, key: DType, floats: bool) -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, starts, targets = sizes(call, InsertionSizes), stack_array(int64, LANES), stack_array(int64, LANES)
        best = Candidates(stack_array(key, MOST_INSERTED * LANES), stack_array(key, MOST_INSERTED * LANES))
        length, inner, k = size.rows.length, size.rows.inner, size.k
        for block in range(first, last):
            group, part = divide(block, size.column_tiles)
            outer, left = group * size.tile_outers, part * size.tile_columns
            outers, columns = least(size.tile_outers, size.rows.outer - outer), least(size.tile_columns, inner - left)
            spans, span = (length, columns) if columns < inner else (1, outers * length * inner)
            start, buffer = outer * length * inner + left, scratch(call, worker, bits)
            source, pitch = read_rows(tensor(call, 0, bits), size.rows.layout, start, spans, inner, span, buffer)
            pitch, number, column = pitch if columns < inner else inner, 0, 0
            for row in range(0, outers * columns, LANES):
                live = least(LANES, outers * columns - row)
                for lane in range(LANES):
                    starts[lane] = number * length * pitch + column if lane < live else 0
                    targets[lane] = (outer + number) * k * inner + left + column
                    number, column = (number, column + 1) if column + 1 < columns else (number + 1, 0)
                offsets = [starts[lane] for lane in range(LANES)]
                are_adjacent = live == LANES and offsets[-1] == offsets[0] + LANES - 1
                for place in range(length):
                    at = source + place * pitch
                    if are_adjacent:
                        found = load_bits(at + offsets[0], LANES)
                    else:
                        found = join([load_bits(at + offset, 1) for offset in offsets])
                    _insert(best, convert(_keys_from(found, floats, size.key_bits), key), place, k)
                for lane in range(live):
                    results = Candidates(tensor(call, 1, bits), tensor(call, 2, int64)).after(targets[lane])
                    for slot in range(k):
                        place = best.places[slot * LANES + lane]
                        results.put(slot * inner, source[starts[lane] + place * pitch], place)

    return kernel
