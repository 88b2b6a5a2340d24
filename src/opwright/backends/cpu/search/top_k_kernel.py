"""Keeping and sorting the k least keys, as `top_k.py` describes. Elements become integer keys by way of their bits."""

from collections.abc import Callable
from functools import partial
from operator import add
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
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select, stack_array
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.search.top_k import (
    LANES,
    MOST_FEW,
    MOST_INSERTED,
    STEP,
    TILE,
    Buffer,
    FetchSizes,
    InsertionSizes,
    RankSizes,
    SearchSizes,
)
from opwright.backends.cpu.sorting.keys_kernel import sort_places, to_keys
from opwright.backends.cpu.sorting.network_kernel import sorted_vectors
from opwright.backends.cpu.sorting.quicksort import key_dtype
from opwright.core.dtypes import DType, int64, uint8, uint32
from opwright.loops.sorting import KeyMap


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
def add_candidates(held: Candidates, count: Word, found: Pointer, lanes: Word, place: Callable[[Word], Word]) -> Word:
    """Append the keys of these lanes of `found`, each with its lane's place. Gives the new count."""
    while lanes:
        held.put(count, found[lowest_bit(lanes)], place(lowest_bit(lanes)))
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


def rank(key: DType) -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        k, count, sorter = sizes(call, RankSizes)
        order = scratch(call, worker, int64)
        held = candidates_in(order + count, count, key)
        for row in range(first, last):
            copy_candidates(held, candidates_of(call, 0, key).after(row * count), count)
            sort_places(sorter, held.keys, count, order, k)
            ranked = candidates_of(call, 2, key).after(row * k)
            for each in range(k):
                ranked.put(each, held.keys[order[each]], held.places[order[each]])

    return kernel


def _keys_from(elements: Vector, floats: bool, key_map: KeyMap) -> Vector:
    """As wide as the elements. What is known of the map spares most of its steps."""
    known = key_map._replace(mirror=elements.dtype.limits[1] if floats else 0)
    return convert(to_keys(elements, known, ties=True), elements.dtype)


def _add_all(held: Candidates, keys: Vector, start: Word) -> None:
    store(held.keys, convert(keys, held.keys.dtype))
    store(held.places, splat(start, int64, keys.lanes) + counting(keys.lanes, int64))


def _kth_least(keys: Vector, k: Word) -> Word:
    ordered = stack_array(keys.dtype, keys.lanes)
    store(ordered, join(sorted_vectors([keys.shuffle(range(at, at + LANES)) for at in range(0, keys.lanes, LANES)])))
    return ordered[k - 1]


@staged
def _start_search(
    keys_at: Callable[[Word], Vector], bits: DType, length: Word, start: Word, held: Candidates, buffer: Buffer
) -> tuple[Word, Word]:
    """Search a first tile of whole steps for a few. Gives the count of candidates, and a key that none exceeds.

    The least keys of k lanes give a bound that few others meet. Those are marked first, and then taken in one loop,
    since a branch for each step could not be predicted.
    """
    keys, marks, minima = stack_array(bits, TILE), stack_array(uint32, TILE // STEP + 1), keys_at(0)
    for done in range(0, length, STEP):
        some = keys_at(done)
        store(keys + done, some)
        minima = least(minima, some)
    worst, used = _kth_least(convert(minima, held.keys.dtype), buffer.k), 0
    for done in range(0, length, STEP):
        marks[divide(done, STEP)[0]] = lane_mask(load(keys + done, STEP) <= splat(worst, bits, STEP))
    marks[divide(length, STEP)[0]], words, count, is_full = 0, view(marks, int64), 0, False
    for word in range(length + 63 >> 6):
        used |= chosen(words[word] != 0, 1, 0) << word
    while used:
        word = lowest_bit(used)
        place, words[word] = 64 * word + lowest_bit(words[word]), words[word] & words[word] - 1
        used &= used - (0 if words[word] else 1)
        held.put(count, keys[place], start + place)
        count += chosen(is_full and keys[place] >= worst, 0, 1)
        if count >= buffer.capacity:
            count, worst, is_full = buffer.k, keep_best(held, count, buffer.k, worst), True
    return count, worst


@staged
def _rank_few(held: Candidates, count: Word, k: Word, results: Candidates) -> None:
    """The best k of up to `STEP` candidates, sorted by counting those that come before each."""
    others, order = load(held.keys, STEP), stack_array(uint8, STEP)
    for each in range(count):
        key = splat(held.keys[each], others.dtype, STEP)
        before = lane_mask(others < key) & (1 << count) - 1 | lane_mask(others == key) & (1 << each) - 1
        order[set_bits(before)] = each
    for each in range(k):
        results.put(each, held.keys[order[each]], held.places[order[each]])


def search(bits: DType, floats: bool) -> Callable[..., None]:
    key, greatest = key_dtype(bits), bits.limits[1]

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        rows, key_map, (k, capacity, room), shares = size = sizes(call, SearchSizes)
        held, found = candidates_in(scratch(call, worker, int64), room, key), stack_array(key, STEP)

        def keys_at(source: Pointer, lanes: int) -> Vector:
            if lanes == STEP:
                prefetch(source, PREFETCH_BYTES // 2, lanes * bits.size)
            return _keys_from(load(source, lanes), floats, key_map)

        def step_at(source: Pointer, place: Word) -> Vector:
            return keys_at(source + place, STEP)

        for block in range(first, last):
            row, share = divide(block, shares)
            begin, end = divide(rows.length * share, shares)[0], divide(rows.length * (share + 1), shares)[0]
            count, bound, has_bound = 0, greatest, False
            for start in range(begin, end, TILE):
                length, done, buffer = least(TILE, end - start), 0, view(held.keys + room, bits)
                source = read(tensor(call, 0, bits), rows.layout, row * rows.length + start, length, buffer)
                if start == begin and k <= MOST_FEW and length >= STEP:
                    done = length & -STEP
                    count, worst = _start_search(partial(step_at, source), bits, done, start, held, size.buffer)
                    bound, has_bound = chosen(worst < greatest, worst + 1, greatest), worst < greatest
                while done < length:
                    if done + STEP <= length:
                        some = keys_at(source + done, STEP)
                        if not has_bound:
                            _add_all(held.after(count), some, start + done)
                            count += STEP
                        elif lanes_below(some, bound):
                            store(found, some)
                            count = add_candidates(
                                held, count, found, lanes_below(some, bound), partial(add, start + done)
                            )
                        done += STEP
                    else:
                        one = keys_at(source + done, 1)
                        _add_all(held.after(count), one, start + done)
                        count, done = count + (lanes_below(one, bound) if has_bound else 1), done + 1
                    if count >= capacity:
                        count, bound, has_bound = k, keep_best(held, count, k, bound), True
            if count > STEP or k > MOST_FEW:
                keep_best(held, count, k, bound)
                count = k
            if k <= MOST_FEW:
                _rank_few(held, count, k, candidates_of(call, 1, key).after(block * k))
            else:
                copy_candidates(candidates_of(call, 1, key).after(block * k), held, k)

    return kernel


def fetch(bits: DType) -> Callable[..., None]:
    """The elements at the places found, since a key does not tell a NaN's bits or a zero's sign."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        (rows, k, pitch), buffer, places = sizes(call, FetchSizes), stack_array(bits, 1), tensor(call, 1, int64)
        results = Candidates(tensor(call, 2, bits), tensor(call, 3, int64))
        left, (row, start) = least(last * TILE, rows.outer * rows.inner * k) - first * TILE, divide(first * TILE, k)
        outer, column = divide(row, rows.inner)
        while left:
            stop = least(k, start + left)
            for each in range(start, stop):
                place = places[row * pitch + each]
                element = read(tensor(call, 0, bits), rows.layout, row * rows.length + place, 1, buffer)[0]
                results.put((outer * k + each) * rows.inner + column, element, place)
            outer, column = (outer, column + 1) if column + 1 < rows.inner else (outer + 1, 0)
            left, row, start = left - (stop - start), row + 1, 0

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


def insert(bits: DType, floats: bool) -> Callable[..., None]:
    key = key_dtype(bits)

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
                    _insert(best, convert(_keys_from(found, floats, size.key_map), key), place, k)
                for lane in range(live):
                    results = Candidates(tensor(call, 1, bits), tensor(call, 2, int64)).after(targets[lane])
                    for slot in range(k):
                        place = best.places[slot * LANES + lane]
                        results.put(slot * inner, source[starts[lane] + place * pitch], place)

    return kernel
