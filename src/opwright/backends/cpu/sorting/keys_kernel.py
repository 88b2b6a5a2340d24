"""Elements as the integer keys that `KeyMap` describes, and the stable order of keys' places."""

from opwright.backends.cpu.jit.control import in_vectors
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.simd import bit_length, counting, least, load, most, reduced, splat, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, select, word
from opwright.backends.cpu.sorting.quicksort import key_dtype
from opwright.backends.cpu.sorting.quicksort_kernel import lanes_of, sort_keys
from opwright.core.dtypes import BY_NAME, DType, int64
from opwright.loops.sorting import KeyMap


def _signed(dtype: DType) -> DType:
    return BY_NAME[f"int{8 * dtype.size}"]


def _spread(key_map: KeyMap, model: Vector) -> list[Vector]:
    return [splat(each, model.dtype, model.lanes) for each in key_map]


def to_keys(elements: Vector, key_map: KeyMap, *, ties: bool = False) -> Vector:
    """int32 or int64 keys, from elements as they are stored (`load_bits`).

    With `ties`, both zeros get one key, and so do all missing values. Without it, `from_keys` restores each bit.
    """
    bits = elements.bitcast(_signed(elements.dtype))
    mirror, offset, greatest, flip = _spread(key_map, bits)
    ordered = select(bits < 0, bits ^ mirror, bits)
    if ties:
        ordered = select(ordered == -1, (mirror & 1) - 1, ordered)  # Among floats, that is -0.0.
    keys = ordered - offset
    if ties:
        keys = select(keys > greatest, greatest + 1, keys)
    return convert(keys ^ flip, key_dtype(bits.dtype))


def from_keys(keys: Vector, key_map: KeyMap, dtype: DType) -> Vector:
    """The elements' bits, as a vector of `dtype`. Store them through a pointer to integers of that width."""
    keys = convert(keys, _signed(dtype))
    mirror, offset, _, flip = _spread(key_map, keys)
    ordered = (keys ^ flip) + offset
    return select(ordered < 0, ordered ^ mirror, ordered).bitcast(dtype)


def is_missing(keys: Vector, key_map: KeyMap) -> Vector:
    """Which keys are those of NaN or NaT. For bools it tells which are true."""
    _, _, greatest, flip = _spread(key_map, keys)
    return keys ^ flip > greatest


@staged
def extremes(keys: Pointer, count: Word) -> tuple[Word, Word]:
    """The least and the greatest of one or more keys."""
    lanes = lanes_of(keys.dtype)
    lows = highs = splat(keys[0], keys.dtype, lanes)
    for done, some in in_vectors(count, lanes):
        vector = load(keys + done, some)
        vector = vector if some == lanes else splat(vector, keys.dtype, lanes)
        lows, highs = least(lows, vector), most(highs, vector)
    return reduced("smin", lows), reduced("smax", highs)


class Packing:
    """Places under the leading bits of their keys, so that a sort of plain words is stable.

    Keys lie from `low` to `high`, and places below `places`, which is at most 2**32 unless the keys are narrow.
    """

    def __init__(self, low: Word, high: Word, places: Word) -> None:
        self.low, self.place_bits = low, bit_length(most(places - 1, 0))
        self.place_mask = (1 << self.place_bits) - 1
        self.dropped_bits = most(bit_length(high - low) + self.place_bits - 64, 0)

    def packed(self, keys: Vector, first_place: Word) -> Vector:
        low, dropped, place_bits, first = (
            splat(each, int64, keys.lanes) for each in (self.low, self.dropped_bits, self.place_bits, first_place)
        )
        leading = (convert(keys, int64) - low) >> dropped << place_bits
        return (leading | first + counting(keys.lanes, int64)) ^ int64.limits[0]

    @staged
    def pack(self, words: Pointer, keys: Pointer, start: Word, count: Word) -> None:
        """Make `count` words, for the places from `start`."""
        for done, lanes in in_vectors(count, lanes_of(int64)):
            store(words + done, self.packed(load(keys + start + done, lanes), start + done))

    @staged
    def sort(self, sorter: Word, words: Pointer, count: Word, keys: Pointer) -> None:
        """Afterwards the words' `place_mask` bits are in order. Words with the same leading bits are sorted anew."""
        sort_keys(sorter, words, count)
        lanes, start = lanes_of(int64), 0
        while self.dropped_bits and start < count - 1:
            if start + lanes < count and not any_lane(self._tie_with_next(words + start, lanes)):
                start += lanes
                continue
            stop = start + 1
            while stop < count and (words[start] ^ words[stop]) & ~self.place_mask == 0:
                stop += 1
            if stop > start + 1:
                for each in range(start, stop):
                    place = words[each] & self.place_mask
                    rest = keys[place] - self.low & (1 << self.dropped_bits) - 1
                    words[each] = (rest << self.place_bits | place) ^ int64.limits[0]
                sort_keys(sorter, words + start, stop - start)
            start = stop

    def _tie_with_next(self, words: Pointer, lanes: int) -> Vector:
        return (load(words, lanes) ^ load(words + 1, lanes)) & splat(~self.place_mask, int64, lanes) == 0


@staged
def sort_places(sorter: Word, keys: Pointer, count: Word, places: Pointer) -> None:
    """Fill the int64 `places` with the stable order of one or more keys, which stay. The sorter is that of int64."""
    low, high = extremes(keys, count) if keys.dtype == int64 else keys.dtype.limits
    packing = Packing(word(low), word(high), count)
    packing.pack(places, keys, 0, count)
    packing.sort(sorter, places, count, keys)
    for done, lanes in in_vectors(count, lanes_of(int64)):
        store(places + done, load(places + done, lanes) & splat(packing.place_mask, int64, lanes))
