"""Elements as the integer keys that `KeyMap` describes, and the stable order of keys' places."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.control import in_vectors
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read
from opwright.backends.cpu.jit.masked import load_some
from opwright.backends.cpu.jit.simd import (
    bit_length,
    counting,
    lane_mask,
    least,
    load,
    most,
    prefetch,
    reduced,
    set_bits,
    splat,
    store,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select, word
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.sorting.quicksort import key_dtype, signed_like
from opwright.backends.cpu.sorting.quicksort_kernel import lanes_of, select_keys, sort_keys
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int64
from opwright.loops.sorting import KeyMap

_MOST_COUNTED = 16


@staged
def in_steps(count: Word, lanes: int) -> Iterator[tuple[Word, int]]:
    """`in_vectors`, for work that may be done twice: the last vector overlaps the one before it."""
    if count >= lanes:
        for done in range(0, count, lanes):
            yield least(done, count - lanes), lanes
    elif lanes > 1:
        yield from in_steps(count, max(1, lanes // 4))


def _spread(key_map: KeyMap, model: Vector) -> list[Vector]:
    return [splat(each, model.dtype, model.lanes) for each in key_map]


def to_keys(elements: Vector, key_map: KeyMap, *, ties: bool = False) -> Vector:
    """int32 or int64 keys, from elements as they are stored (`load_bits`).

    With `ties`, both zeros get one key, and so do all missing values. Without it, `from_keys` restores each bit.
    """
    bits = elements.bitcast(signed_like(elements.dtype))
    mirror, offset, greatest, flip = _spread(key_map, bits)
    if ties:
        # -0.0 is the least negative pattern. It loses its sign instead of being mirrored.
        unsigned, top = bits.bitcast(UNSIGNED_BY_SIZE[bits.dtype.size]), bits.dtype.limits[1]
        keys = select(unsigned > top + 1, bits ^ mirror, bits & select(mirror > 0, mirror, ~mirror)) - offset
        keys = least(keys, least(greatest, greatest.like(top - 1)) + 1)
    else:
        keys = select(bits < 0, bits ^ mirror, bits) - offset
    return convert(keys ^ flip, key_dtype(bits.dtype))


def from_keys(keys: Vector, key_map: KeyMap, dtype: DType) -> Vector:
    """The elements' bits, as a vector of `dtype`. Store them through a pointer to integers of that width."""
    keys = convert(keys, signed_like(dtype))
    mirror, offset, _, flip = _spread(key_map, keys)
    ordered = (keys ^ flip) + offset
    return select(ordered < 0, ordered ^ mirror, ordered).bitcast(dtype)


def is_missing(keys: Vector, key_map: KeyMap) -> Vector:
    """Which keys are those of NaN or NaT. For bools it tells which are true."""
    _, _, greatest, flip = _spread(key_map, keys)
    return keys ^ flip > greatest


@staged
def read_keys(
    keys: Pointer, source: Pointer, layout: Word, start: Word, count: Word, key_map: KeyMap, *, ties: bool
) -> None:
    """The keys of a span of the source. One that is not dense is gathered into the last bytes of their own room."""
    elements = read(source, layout, start, count, view(keys + count, source.dtype) + -count)
    for done, lanes in in_vectors(count, lanes_of(keys.dtype)):
        prefetch(elements + done, PREFETCH_BYTES)
        store(keys + done, to_keys(load(elements + done, lanes), key_map, ties=ties))


@staged
def write_elements(elements: Pointer, keys: Pointer, count: Word, key_map: KeyMap) -> None:
    """`elements` are signed integers, and may be the keys' own memory."""
    for done, lanes in in_vectors(count, lanes_of(keys.dtype)):
        store(elements + done, from_keys(load(keys + done, lanes), key_map, elements.dtype))


@staged
def extremes(keys: Pointer, count: Word) -> tuple[Word, Word]:
    """The least and the greatest of one or more keys."""
    lanes = lanes_of(keys.dtype)
    lows = highs = splat(keys[0], keys.dtype, lanes)
    for done, some in in_steps(count, lanes):
        vector = load(keys + done, some).shuffle([lane % some for lane in range(lanes)])
        lows, highs = least(lows, vector), most(highs, vector)
    return reduced("smin", lows), reduced("smax", highs)


class Packing(NamedTuple):
    """Words that hold a place under the leading bits of its key, so that a plain sort of them is stable."""

    low: Word
    place_bits: Word
    dropped_bits: Word

    @staticmethod
    def of(low: Word, high: Word, places: Word) -> "Packing":
        """For keys from `low` to `high`. There are at most 2**32 places, unless the keys are narrow."""
        place_bits = bit_length(most(places - 1, 0))
        return Packing(word(low), place_bits, most(bit_length(word(high) - low) + place_bits - 64, 0))

    def packed(self, keys: Vector, places: Vector, origin: Word) -> Vector:
        """The places count from `origin`."""
        spread: list[Any] = [splat(each, int64, keys.lanes) for each in (*self, origin)]
        low, place_bits, dropped_bits, first = spread
        leading: Vector = (convert(keys, int64) - low) >> dropped_bits << place_bits
        return (leading | convert(places, int64) + first) ^ int64.limits[0]

    @staged
    def sort(self, sorter: Word, words: Pointer, count: Word, kept: Word, key_at: Callable[[Word], Word]) -> None:
        """Leave the first `kept` places, in order. Words whose leading bits tie are sorted again, by the rest."""
        select_keys(sorter, words, count, 0, kept + 1)
        whole, mask, start = lanes_of(int64), (1 << self.place_bits) - 1, 0
        if kept < count:
            if self.dropped_bits and (words[kept - 1] ^ words[kept]) & ~mask == 0:
                sort_keys(sorter, words, count)
            else:
                count = kept
        while self.dropped_bits and start < count - 1:
            if count > whole:
                at = least(start, count - 1 - whole)
                changes = (load(words + at, whole) ^ load(words + (at + 1), whole)) & splat(~mask, int64, whole)
                if not lane_mask(changes == 0) >> start - at:
                    start += whole
                    continue
            stop = start + 1
            while stop < count and (words[start] ^ words[stop]) & ~mask == 0:
                stop += 1
            if stop > start + 1:
                first, differences = key_at(words[start] & mask), 0
                for each in range(start, stop):
                    key = key_at(words[each] & mask)
                    rest, differences = key - self.low & (1 << self.dropped_bits) - 1, differences | key ^ first
                    words[each] = (rest << self.place_bits | words[each] & mask) ^ int64.limits[0]
                if differences:
                    sort_keys(sorter, words + start, stop - start)
            start = stop
        for done, lanes in in_vectors(count, whole):
            store(words + done, load(words + done, lanes) & splat(mask, int64, lanes))


@staged
def _place_by_counting(keys: Pointer, count: Word, places: Pointer) -> None:
    """A key goes after all that are less, and after the equal ones before it."""
    vector, live = load_some(keys, _MOST_COUNTED, count), (1 << count) - 1
    for place in range(count):
        own = splat(load(keys + place, 1), keys.dtype, _MOST_COUNTED)
        places[set_bits(lane_mask(vector < own) & live | lane_mask(vector == own) & (1 << place) - 1)] = place


@staged
def sort_places(sorter: Word, keys: Pointer, count: Word, places: Pointer, kept: Word = None) -> None:
    """Fill the int64 `places` with the stable order of one or more keys, which stay. The sorter is that of int64.

    With `kept`, which is positive, only so many of them are found, and the others' room is used meanwhile.
    """
    if count <= _MOST_COUNTED:
        _place_by_counting(keys, count, places)
        return
    low, high = extremes(keys, count) if keys.dtype == int64 else keys.dtype.limits
    packing = Packing.of(low, high, count)
    for done, lanes in in_steps(count, lanes_of(int64)):
        store(places + done, packing.packed(load(keys + done, lanes), counting(lanes, int64), done))
    packing.sort(sorter, places, count, count if kept is None else kept, keys.__getitem__)
