"""The kernel that searches a share of the codes for a batch of queries. It leaves the best k of each, unsorted.

Codes are read in whole vectors and eight at a time, so the last of them are first copied to where that is safe.
"""

from collections.abc import Callable
from typing import NamedTuple

from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    counting,
    divide,
    join,
    least,
    load,
    lowest_bit,
    prefetch,
    reduced,
    set_bits,
    splat,
    store,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, select, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.search.bit_planes_kernel import (
    PLANE_UNITS,
    list_planes,
    make_planes,
    mark_nearer,
    same_counts,
    with_planes,
)
from opwright.backends.cpu.search.hamming import PLANE_CODES, PLANES_AT_ONCE, STATE_BYTES, VECTOR_BYTES, Sizes
from opwright.backends.cpu.search.top_k import LANES
from opwright.backends.cpu.search.top_k_kernel import (
    Candidates,
    add_candidates,
    candidates_in,
    candidates_of,
    copy_candidates,
    keep_best,
    lanes_below,
)
from opwright.core.dtypes import UNSIGNED_BY_SIZE, int32, int64, uint8, uint16, uint64

_AHEAD = PREFETCH_BYTES // 2
_WORDS = VECTOR_BYTES // 8
_COUNT, _BOUND, _PLANES, _ONES = range(4)
"""The words of a query's state. The list of its planes follows them."""


class _Query(NamedTuple):
    state: Pointer
    listed: Pointer
    bits: Pointer
    """The query itself, padded with zeros to whole vectors."""
    held: Candidates


def _query(space: Pointer, size: Sizes, number: Word) -> _Query:
    state = space + number * size.scratch.state_pitch
    bits = space + (size.scratch.buffers_at + number * size.scratch.buffer_pitch)
    held = candidates_in(bits + (size.inputs.last_vector + VECTOR_BYTES), size.buffer.room, int32)
    return _Query(view(state, int64), view(state + STATE_BYTES, uint16), bits, held)


def _words(place: Pointer) -> Vector:
    return load(view(place, uint64), _WORDS)


@staged
def _differing_bits(codes: Pointer, count: int, query: Pointer, width: Word, last: Word) -> list[Vector]:
    """For each of `count` codes, a vector of counts to be added up. A code may fill only part of its last vector."""
    inside = counting(VECTOR_BYTES, uint8) < splat(width - last, uint8, VECTOR_BYTES)
    mask = select(inside, splat(255, uint8, VECTOR_BYTES), splat(0, uint8, VECTOR_BYTES)).bitcast(uint64)

    def vectors(byte: Word) -> list[Vector]:
        if count > 1:
            prefetch(codes, _AHEAD + count * byte, count * VECTOR_BYTES)
        return [_words(codes + (row * width + byte)) for row in range(count)]

    sums = [set_bits(code & mask ^ _words(query + last)) for code in vectors(last)]
    for byte in range(0, last, VECTOR_BYTES):
        sums = [each + set_bits(code ^ _words(query + byte)) for each, code in zip(sums, vectors(byte), strict=True)]
    return sums


def _distances(counts: list[Vector]) -> Vector:
    """Add across each of eight vectors. Two codes share each word meanwhile."""
    rows = [a | b << 32 for a, b in zip(counts[::2], counts[1::2], strict=True)]
    for low, high in (((0, 4, 2, 6), (1, 5, 3, 7)), ((0, 1, 4, 5), (2, 3, 6, 7))):
        rows = [a.shuffle(low, b) + a.shuffle(high, b) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    return rows[0].bitcast(int32)


def _narrow_distances(codes: Pointer, query: Pointer, width: int) -> Vector:
    """For eight codes of up to two words."""
    words = width // 8
    prefetch(codes, _AHEAD, LANES * width)
    if not words:
        unit = UNSIGNED_BY_SIZE[width]
        differing = load(view(codes, unit), LANES) ^ splat(load(view(query, unit), 1), unit, LANES)
        return convert(set_bits(differing), int32)
    asked = load(view(query, uint64), words).shuffle([lane % words for lane in range(_WORDS)])
    counts = convert(join([set_bits(_words(codes + part * VECTOR_BYTES) ^ asked) for part in range(2 * words)]), int32)
    return counts if words == 1 else counts.shuffle(range(0, 16, 2)) + counts.shuffle(range(1, 16, 2))


@staged
def _make_room(query: _Query, k: int) -> None:
    query.state[_BOUND] = keep_best(query.held, query.state[_COUNT], k, query.state[_BOUND])
    query.state[_COUNT] = k


@staged
def _compare_rows(size: Sizes, fixed: int, query: _Query, codes: Pointer, start: Word, count: Word) -> None:
    found, bound = stack_array(int32, LANES), query.state[_BOUND]
    width, last = (fixed, 0) if fixed else (size.inputs.width, size.inputs.last_vector)
    for done in range(0, count, LANES):
        if 0 < fixed < VECTOR_BYTES:
            distances = _narrow_distances(codes + done * width, query.bits, fixed)
        else:
            distances = _distances(_differing_bits(codes + done * width, LANES, query.bits, width, last))
        nearer = lanes_below(distances, bound)
        if nearer:
            store(found, distances)
            nearer &= (1 << least(count - done, LANES)) - 1
            query.state[_COUNT] = held = add_candidates(query.held, query.state[_COUNT], found, start + done, nearer)
            if held >= size.buffer.capacity:
                _make_room(query, size.buffer.k)
                bound = query.state[_BOUND]


@staged
def _compare_planes(size: Sizes, levels: int, space: Pointer, batch: Word, codes: Pointer, start: Word) -> None:
    """Search a whole tile for each of a batch of queries."""
    planes, width, marks = space + size.scratch.planes_at, size.inputs.width, stack_array(int64, _WORDS)
    make_planes(planes, codes, width, codes + PLANE_CODES * width)
    # Counting the ones from this start leaves the complement of the number of zeros.
    zeros = same_counts((2 << levels) - 1 - 8 * width, levels + 1)
    for done in range(0, 8 * width, PLANES_AT_ONCE):
        zeros = with_planes(zeros, planes, _all_planes(space, size) + done, 0)
    zeros = tuple(~level for level in zeros)
    for number in range(batch):
        query, counts = _query(space, size, number), zeros
        for done in range(0, query.state[_PLANES], PLANES_AT_ONCE):
            counts = with_planes(counts, planes, query.listed + done, 1)
        used = mark_nearer(marks, counts, query.state[_ONES], 8 * width, query.state[_BOUND])
        while used:
            place = lowest_bit(used)
            row, marks[place] = 64 * place + lowest_bit(marks[place]), marks[place] & marks[place] - 1
            used &= used - (0 if marks[place] else 1)
            (sums,) = _differing_bits(codes + row * width, 1, query.bits, width, size.inputs.last_vector)
            distance, held = reduced("add", sums), query.state[_COUNT]
            query.held.put(held, distance, start + row)
            query.state[_COUNT] = held + chosen(distance < query.state[_BOUND], 1, 0)
            if query.state[_COUNT] >= size.buffer.capacity:
                _make_room(query, size.buffer.k)


def _blank_plane(size: Sizes) -> Word:
    return 8 * (size.inputs.last_vector + VECTOR_BYTES)


def _all_planes(space: Pointer, size: Sizes) -> Pointer:
    return view(space + (size.scratch.planes_at + (_blank_plane(size) + 1) * VECTOR_BYTES), uint16)


@staged
def _prepare_planes(size: Sizes, space: Pointer, batch: Word) -> None:
    blank, width = _blank_plane(size), size.inputs.width
    store(space + (size.scratch.planes_at + blank * VECTOR_BYTES), splat(0, uint8, VECTOR_BYTES))
    for plane in range(blank):
        _all_planes(space, size)[plane] = (plane if plane < 8 * width else blank) * PLANE_UNITS
    for number in range(batch):
        query = _query(space, size, number)
        query.state[_PLANES], query.state[_ONES] = list_planes(query.listed, query.bits, width, blank)


def search(fixed: int, levels: int) -> Callable[..., None]:
    """`fixed` is the width, if that is a power of 2 up to a vector, or 0. `levels` is 0 for a search without planes."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, space = sizes(call, Sizes), scratch(call, worker, uint8)
        inputs, width, k, copy = size.inputs, size.inputs.width, size.buffer.k, space + size.scratch.tile_at
        for block in range(first, last):
            first_query, share = divide(block, size.shares)
            first_query *= size.batch
            batch = least(size.batch, inputs.queries - first_query)
            for number in range(batch):
                query = _query(space, size, number)
                query.state[_COUNT], query.state[_BOUND] = 0, 8 * width + 1
                store(query.bits + inputs.last_vector, splat(0, uint8, VECTOR_BYTES))
                bits = read(tensor(call, 0, uint8), inputs.query_layout, (first_query + number) * width, width, copy)
                copy_bytes(query.bits, bits, width, 0)
            if levels:
                _prepare_planes(size, space, batch)
            begin, end = (divide(inputs.codes * each, size.shares)[0] for each in (share, share + 1))
            for start in range(begin, end, size.tile):
                count = least(size.tile, end - start)
                codes = read(tensor(call, 1, uint8), inputs.code_layout, start * width, count * width, copy)
                if (inputs.codes - start - count - LANES) * width < VECTOR_BYTES:
                    copy_bytes(copy, codes, count * width, 0)
                    codes = copy
                if levels and count == PLANE_CODES and start >= begin + size.planes_after:
                    _compare_planes(size, levels, space, batch, codes, start)
                else:
                    for number in range(batch):
                        _compare_rows(size, fixed, _query(space, size, number), codes, start, count)
            for number in range(batch):
                query, at = _query(space, size, number), ((first_query + number) * size.shares + share) * k
                _make_room(query, k)
                copy_candidates(candidates_of(call, 2, int32).after(at), query.held, k)

    return kernel
