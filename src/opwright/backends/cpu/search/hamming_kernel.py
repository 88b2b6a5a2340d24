"""The kernel that searches a share of the codes for a batch of queries. It leaves the best k of each, unsorted.

Codes are read in whole vectors and eight at a time, so the last of them are first copied to where that is safe.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.bit_counts import lowest_bit, reduced, set_bits
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import counting, divide, join, least, load, prefetch, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, select, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.search.best import LANES
from opwright.backends.cpu.search.best_kernel import add_candidates, copy_candidates, keep_best, lanes_below
from opwright.backends.cpu.search.bit_planes_kernel import (
    PLANE_UNITS,
    complements,
    list_planes,
    make_planes,
    mark_nearer,
    same_counts,
    with_planes,
)
from opwright.backends.cpu.search.hamming import PLANE_CODES, PLANES_AT_ONCE, STATE_BYTES, VECTOR_BYTES, Sizes
from opwright.core.dtypes import UNSIGNED_BY_SIZE, int32, int64, uint8, uint16, uint64

_WORDS = VECTOR_BYTES // 8
_COUNT, _BOUND, _PLANES, _ONES = range(4)
"""The words of a query's state. The list of its planes follows them."""


class _Query(NamedTuple):
    state: Pointer
    listed: Pointer
    bits: Pointer
    """The query itself, padded with zeros to whole vectors."""
    keys: Pointer
    places: Pointer


def _query(space: Pointer, size: Sizes, number: Any) -> _Query:
    state, bits = space + number * size.state_pitch, space + (size.buffers_at + number * size.buffer_pitch)
    places = view(bits + (size.last_vector + VECTOR_BYTES), int64)
    return _Query(view(state, int64), view(state + STATE_BYTES, uint16), bits, view(places + size.room, int32), places)


def _words(place: Pointer) -> Vector:
    return load(view(place, uint64), _WORDS)


def _last_counts(codes: Pointer, query: Pointer, width: Any, last: Any, count: int) -> tuple[Vector, ...]:
    """For `count` codes, the bits that differ in each word of the last vector, of which a code may fill only a part."""
    inside = counting(VECTOR_BYTES, uint8) < splat(width - last, uint8, VECTOR_BYTES)
    mask = select(inside, splat(255, uint8, VECTOR_BYTES), splat(0, uint8, VECTOR_BYTES)).bitcast(uint64)
    if count > 1:
        prefetch(codes, 2048 + count * last, count * VECTOR_BYTES)
    return tuple(set_bits(_words(codes + (row * width + last)) & mask ^ _words(query + last)) for row in range(count))


def _more_counts(
    counts: tuple[Vector, ...], codes: Pointer, query: Pointer, width: Any, byte: Any
) -> tuple[Vector, ...]:
    if len(counts) > 1:
        prefetch(codes, 2048 + len(counts) * byte, len(counts) * VECTOR_BYTES)
    differing = (_words(codes + (row * width + byte)) ^ _words(query + byte) for row in range(len(counts)))
    return tuple(count + set_bits(bits) for count, bits in zip(counts, differing, strict=True))


def _distance(counts: tuple[Vector, ...]) -> Any:
    return reduced("add", counts[0])


def _distances(counts: tuple[Vector, ...]) -> Vector:
    """Add across each of eight vectors. Two codes share each word meanwhile."""
    rows = [a | b << 32 for a, b in zip(counts[::2], counts[1::2], strict=True)]
    for low, high in (((0, 4, 2, 6), (1, 5, 3, 7)), ((0, 1, 4, 5), (2, 3, 6, 7))):
        rows = [a.shuffle(low, b) + a.shuffle(high, b) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0].bitcast(int32)


def _narrow_distances(codes: Pointer, query: Pointer, width: int) -> Vector:
    """For eight codes of up to two words."""
    words = width // 8
    prefetch(codes, 2048, LANES * width)
    if not words:
        unit = UNSIGNED_BY_SIZE[width]
        differing = load(view(codes, unit), LANES) ^ splat(load(view(query, unit), 1), unit, LANES)
        return convert(set_bits(differing), int32)
    asked = load(view(query, uint64), words).shuffle([lane % words for lane in range(_WORDS)])
    counts = convert(join([set_bits(_words(codes + part * VECTOR_BYTES) ^ asked) for part in range(2 * words)]), int32)
    return counts if words == 1 else counts.shuffle(range(0, 16, 2)) + counts.shuffle(range(1, 16, 2))


@staged
def _make_room(query: _Query, k: int) -> None:
    query.state[_BOUND] = keep_best(query.keys, query.places, query.state[_COUNT], k, query.state[_BOUND])
    query.state[_COUNT] = k


def _compare_rows(fixed: int) -> Callable[..., None]:
    narrow = fixed % VECTOR_BYTES

    @staged
    def compare(query: _Query, codes: Pointer, start: int, count: int, size: Sizes) -> None:
        found, done, bound = stack_array(int32, LANES), 0, query.state[_BOUND]
        width, last = (fixed, 0) if fixed else (size.width, size.last_vector)
        while done < count:
            rows = codes + done * width
            if narrow:
                distances = _narrow_distances(rows, query.bits, narrow)
            else:
                counts, byte = _last_counts(rows, query.bits, width, last, LANES), 0
                while byte < last:
                    counts, byte = _more_counts(counts, rows, query.bits, width, byte), byte + VECTOR_BYTES
                distances = _distances(counts)
            nearer = lanes_below(distances, bound)
            if nearer:
                store(found, distances)
                nearer &= (1 << least(count - done, LANES)) - 1
                held = add_candidates(query.keys, query.places, query.state[_COUNT], found, start + done, nearer)
                query.state[_COUNT] = held
                if held >= size.capacity:
                    _make_room(query, size.k)
                    bound = query.state[_BOUND]
            done += LANES

    return compare


def _compare_planes(levels: int) -> Callable[..., None]:
    """A function that searches a whole tile for each of a batch of queries."""
    count_levels = levels + 1
    ceiling = (1 << count_levels) - 1

    @staged
    def compare(space: Pointer, batch: int, codes: Pointer, start: int, size: Sizes) -> None:
        planes, bits, marks = space + size.planes_at, 8 * size.width, stack_array(int64, _WORDS)
        make_planes(planes, codes, size.width, codes + PLANE_CODES * size.width)
        # Counting the ones from this start leaves the complement of the number of zeros.
        zeros, done = same_counts(ceiling - bits, count_levels), 0
        while done < bits:
            zeros, done = with_planes(zeros, planes, _all_planes(space, size) + done, 0), done + PLANES_AT_ONCE
        zeros = complements(zeros)
        for number in range(batch):
            query, counts, done = _query(space, size, number), zeros, 0
            while done < query.state[_PLANES]:
                counts, done = with_planes(counts, planes, query.listed + done, 1), done + PLANES_AT_ONCE
            used = mark_nearer(marks, counts, query.state[_ONES], bits, query.state[_BOUND])
            while used:
                place = lowest_bit(used)
                row, marks[place] = 64 * place + lowest_bit(marks[place]), marks[place] & marks[place] - 1
                used &= used - (0 if marks[place] else 1)
                code, held = codes + row * size.width, query.state[_COUNT]
                sums, byte = _last_counts(code, query.bits, size.width, size.last_vector, 1), 0
                while byte < size.last_vector:
                    sums, byte = _more_counts(sums, code, query.bits, size.width, byte), byte + VECTOR_BYTES
                query.keys[held], query.places[held] = _distance(sums), start + row
                query.state[_COUNT] = held + (1 if _distance(sums) < query.state[_BOUND] else 0)
                if query.state[_COUNT] >= size.capacity:
                    _make_room(query, size.k)

    return compare


def _blank_plane(size: Sizes) -> Any:
    return 8 * (size.last_vector + VECTOR_BYTES)


def _all_planes(space: Pointer, size: Sizes) -> Pointer:
    return view(space + (size.planes_at + (_blank_plane(size) + 1) * VECTOR_BYTES), uint16)


@staged
def _prepare_planes(space: Pointer, batch: int, size: Sizes) -> None:
    blank = _blank_plane(size)
    store(space + (size.planes_at + blank * VECTOR_BYTES), splat(0, uint8, VECTOR_BYTES))
    for plane in range(blank):
        _all_planes(space, size)[plane] = (plane if plane < 8 * size.width else blank) * PLANE_UNITS
    for number in range(batch):
        query = _query(space, size, number)
        query.state[_PLANES], query.state[_ONES] = list_planes(query.listed, query.bits, size.width, blank)


def search(fixed: int, levels: int) -> Callable[..., int]:
    """`fixed` is the width, if that is a power of 2 up to a vector, or 0. `levels` is 0 for a search without planes."""
    compare_rows, compare_planes = _compare_rows(fixed), _compare_planes(levels)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, space = sizes(call, Sizes), scratch(call, worker, uint8)
        width, copy = size.width, space + size.tile_at
        for block in range(first, last):
            first_query, share = divide(block, size.shares)
            first_query *= size.batch
            batch = least(size.batch, size.queries - first_query)
            for number in range(batch):
                query = _query(space, size, number)
                query.state[_COUNT], query.state[_BOUND] = 0, 8 * width + 1
                store(query.bits + size.last_vector, splat(0, uint8, VECTOR_BYTES))
                bits = read(tensor(call, 0, uint8), size.query_layout, (first_query + number) * width, width, copy)
                copy_bytes(query.bits, bits, width, 0)
            if levels:
                _prepare_planes(space, batch, size)
            start, end = divide(size.codes * share, size.shares)[0], divide(size.codes * (share + 1), size.shares)[0]
            planes_from = start + size.planes_after
            while start < end:
                count = least(size.tile, end - start)
                codes = read(tensor(call, 1, uint8), size.code_layout, start * width, count * width, copy)
                if (size.codes - start - count - LANES) * width < VECTOR_BYTES:
                    copy_bytes(copy, codes, count * width, 0)
                    codes = copy
                if levels and count == PLANE_CODES and start >= planes_from:
                    compare_planes(space, batch, codes, start, size)
                else:
                    for number in range(batch):
                        compare_rows(_query(space, size, number), codes, start, count, size)
                start += count
            for number in range(batch):
                query, at = _query(space, size, number), ((first_query + number) * size.shares + share) * size.k
                _make_room(query, size.k)
                copy_candidates(
                    tensor(call, 2, int32) + at, tensor(call, 3, int64) + at, query.keys, query.places, size.k
                )
        return 0

    return kernel
