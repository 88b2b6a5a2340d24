"""Hamming distances on bit planes. Plane b of a tile is one vector, which holds bit b of each of its codes.

A count for each code is held in planes too, the lowest bit first, so a few logical instructions add a plane to all.
Let z be the zeros in a code. If a query has p ones, and the code has s ones in those places, their distance is
p + bits - (z + 2s). If instead s counts its ones where the query has zeros, the distance is p - bits + (z + 2s). So
a query adds up only the planes of its rarer bit, on top of z.
"""

from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.simd import least, load, lowest_bit, most, prefetch, set_bits, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select
from opwright.backends.cpu.search.hamming import PLANES_AT_ONCE, VECTOR_BYTES
from opwright.core.dtypes import int32, int64, uint32

Counts = tuple[Vector, ...]

_LANES = VECTOR_BYTES // 4
# A list names a plane by its offset in units of 8 bytes, which an address can scale for free.
PLANE_UNITS = VECTOR_BYTES // 8


def _spread_words(planes: Pointer, codes: Pointer, width: Word) -> None:
    """From a vector of each of eight codes, 32 apart, make eight vectors of one word each."""
    rows = [load(view(codes + 32 * row * width, uint32), _LANES) for row in range(_LANES)]
    for low, high, pairs in (
        ((0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15), ((0, 1), (2, 3), (4, 5), (6, 7))),
        ((0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15), ((0, 2), (1, 3), (4, 6), (5, 7))),
        ((0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15), ((0, 4), (1, 5), (2, 6), (3, 7))),
    ):
        rows = [rows[a].shuffle(picks, rows[b]) for a, b in pairs for picks in (low, high)]
    for place, row in enumerate(rows[::2] + rows[1::2]):
        store(view(planes + 32 * place * VECTOR_BYTES, uint32), row)


def _swap_bits(planes: Pointer, count: int, spacing: int) -> None:
    """The steps of a 32 by 32 transposition of bits in each lane that join these vectors."""
    places = [view(planes + row * spacing * VECTOR_BYTES, uint32) for row in range(count)]
    rows = [load(place, _LANES) for place in places]
    for step in (1 << power for power in range(count.bit_length() - 1)):
        shift = step * spacing
        mask = sum(1 << bit for bit in range(32) if not bit & shift)
        for a in (row for row in range(count) if not row & step):
            moved = (rows[a] >> shift ^ rows[a + step]) & mask
            rows[a], rows[a + step] = rows[a] ^ moved << shift, rows[a + step] ^ moved
    for place, row in zip(places, rows, strict=True):
        store(place, row)


@staged
def make_planes(planes: Pointer, codes: Pointer, width: int, following: Pointer) -> None:
    """It reads each code in whole vectors, and asks meanwhile for the tile that follows."""
    for byte in range(0, width, 4):
        square = planes + 8 * byte * VECTOR_BYTES
        for row in range(0 if byte & VECTOR_BYTES - 1 else 32):
            _spread_words(square + row * VECTOR_BYTES, codes + (row * width + byte), width)
        for row in range(4):
            prefetch(following, 256 * byte + 128 * row, 128)
            _swap_bits(square + 8 * row * VECTOR_BYTES, 8, 1)
        for row in range(8):
            prefetch(following, 256 * byte + 512 + 64 * row)
            _swap_bits(square + row * VECTOR_BYTES, 4, 8)


@staged
def list_planes(listed: Pointer, query: Pointer, width: int, blank: int) -> tuple[int, int]:
    """List the planes of a query's rarer bit, and pad the list with plane `blank`. Gives its length and p."""
    words, ones, count = view(query, int64), 0, 0
    for each in range((width + 7) >> 3):
        ones += set_bits(words[each])
    for each in range((width + 7) >> 3):
        bits = ~words[each] if ones > 4 * width else words[each]
        while bits and 8 * each + (lowest_bit(bits) >> 3) < width:
            listed[count] = (64 * each + lowest_bit(bits)) * PLANE_UNITS
            count, bits = count + 1, bits & bits - 1
    while count & PLANES_AT_ONCE - 1:
        listed[count] = blank * PLANE_UNITS
        count += 1
    return count, ones


def same_counts(value: Word, levels: int) -> Counts:
    return tuple(splat(0 - (value >> level & 1), uint32, _LANES) for level in range(levels))


def with_planes(counts: Counts, planes: Pointer, listed: Pointer, lowest: int) -> Counts:
    """The counts, with the next `PLANES_AT_ONCE` planes of a list added at the level `lowest`.

    Two bits a and b travel as (a, a ^ b). In that form two full adders take eight instructions, not ten.
    """
    sums = list(counts)

    def pair(level: int, start: int) -> tuple[Vector, Vector]:
        """Two bits to add at this level: planes, or what carries from the level below."""
        if level == 0:
            a, b = (load(view(view(planes, int64) + listed[start + each], uint32), _LANES) for each in range(2))
            return a, a ^ b
        carry, against_sum = added(level - 1, *pair(level - 1, start))
        a, odd = pair(level - 1, start + (1 << level))
        before = sums[lowest + level - 1]
        sums[lowest + level - 1] = before ^ odd
        return carry, against_sum ^ ~odd & (a ^ before)

    def added(level: int, a: Vector, odd: Vector) -> tuple[Vector, Vector]:
        """The carry, and whether it differs from the new sum."""
        before = sums[lowest + level]
        sums[lowest + level] = before ^ odd
        against_sum = odd | (a ^ before)
        return against_sum ^ sums[lowest + level], against_sum

    top = PLANES_AT_ONCE.bit_length() - 2
    carry = added(top, *pair(top, 0))[0]
    for level in range(lowest + top + 1, len(sums)):
        sums[level], carry = sums[level] ^ carry, sums[level] & carry
    return tuple(sums)


def nearer_codes(counts: Counts, ones: Word, bits: Word, bound: Word) -> Vector:
    """A bit for each code whose distance is below the bound, given z + 2s."""
    by_zeros = 2 * ones > bits
    # Adding this carries out of the counts just if they exceed the limit.
    limit = select(by_zeros, bound + bits - ones - 1, ones + bits - bound)
    fitted = least(most(limit, 0), (1 << len(counts)) - 1)
    addend, carry = splat(~fitted, int32, _LANES), splat(limit >> 32, uint32, _LANES)
    for level, count in enumerate(counts):
        carry = select((addend << 31 - level) < 0, count | carry, count & carry)
    return (carry ^ splat(chosen(by_zeros, -1, 0), uint32, _LANES)).bitcast(int64)
