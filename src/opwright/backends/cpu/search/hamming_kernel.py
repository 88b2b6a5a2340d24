"""The kernel that searches a share of the codes for a batch of queries. It leaves the best k of each, unsorted.

Codes are read in whole vectors and eight at a time, so the last of them are first copied to where that is safe.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from opwright.backends.cpu.jit.control import chosen
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    counting,
    divide,
    join,
    lane_mask,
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
from opwright.backends.cpu.machine import CACHE_LINE, PREFETCH_BYTES
from opwright.backends.cpu.search.bit_planes_kernel import (
    PLANE_UNITS,
    list_planes,
    make_planes,
    nearer_codes,
    same_counts,
    with_planes,
)
from opwright.backends.cpu.search.hamming import (
    MASK_SPAN,
    PLANE_CODES,
    PLANES_AT_ONCE,
    SAMPLES,
    STATE_BYTES,
    VECTOR_BYTES,
    Sizes,
)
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
from opwright.core.dtypes import UNSIGNED_BY_SIZE, int32, int64, uint8, uint16, uint32, uint64
from opwright.loops.search import NO_DISTANCE, NO_ROW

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


class _Tile(NamedTuple):
    codes: Pointer
    size: Word
    start: Word
    rows: Pointer | None
    """Which codes these are, unless they are those from `start` on."""

    def row(self, first: Word, lane: Word = 0) -> Word:
        return self.start + first + lane if self.rows is None else self.rows[first + lane]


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
def _offer(size: Sizes, query: _Query, distance: Word, row: Word) -> None:
    held = query.state[_COUNT]
    query.held.put(held, distance, row)
    query.state[_COUNT] = held + chosen(distance < query.state[_BOUND], 1, 0)
    if query.state[_COUNT] >= size.buffer.capacity:
        _make_room(query, size.buffer.k)


@staged
def _compare_rows(size: Sizes, fixed: int, query: _Query, tile: _Tile, allowed: Pointer | None) -> None:
    """`allowed` has a bit for each code of the tile."""
    found, bound = stack_array(int32, LANES), query.state[_BOUND]
    width, last = (fixed, 0) if fixed else (size.inputs.width, size.inputs.last_vector)
    for done in range(0, tile.size, LANES):
        if 0 < fixed < VECTOR_BYTES:
            distances = _narrow_distances(tile.codes + done * width, query.bits, fixed)
        else:
            distances = _distances(_differing_bits(tile.codes + done * width, LANES, query.bits, width, last))
        nearer = lanes_below(distances, bound)
        if allowed is not None:
            nearer &= view(allowed, uint8)[done >> 3]
        if nearer:
            store(found, distances)
            nearer &= (1 << least(tile.size - done, LANES)) - 1
            held = add_candidates(query.held, query.state[_COUNT], found, nearer, partial(tile.row, done))
            query.state[_COUNT] = held
            if held >= size.buffer.capacity:
                _make_room(query, size.buffer.k)
                bound = query.state[_BOUND]


@staged
def _compare_marked(size: Sizes, query: _Query, tile: _Tile, marks: Pointer) -> None:
    """Take the codes that have a bit in `marks` one by one."""
    width, used = size.inputs.width, lane_mask(_words(marks) != 0)
    while used:
        word = lowest_bit(used)
        place, marks[word] = 64 * word + lowest_bit(marks[word]), marks[word] & marks[word] - 1
        used &= used - (0 if marks[word] else 1)
        (sums,) = _differing_bits(tile.codes + place * width, 1, query.bits, width, size.inputs.last_vector)
        _offer(size, query, reduced("add", sums), tile.row(place))


@staged
def _spread(size: Sizes, levels: int, space: Pointer, codes: Pointer, zeros: Pointer) -> None:
    """Make the planes of a whole tile, and count the zeros of each code."""
    planes, width = space + size.scratch.planes_at, size.inputs.width
    make_planes(planes, codes, width, codes + PLANE_CODES * width)
    # Counting the ones from this start leaves the complement of the number of zeros.
    counts = same_counts((2 << levels) - 1 - 8 * width, levels + 1)
    for done in range(0, 8 * width, PLANES_AT_ONCE):
        counts = with_planes(counts, planes, _all_planes(space, size) + done, 0)
    for level, count in tuple(enumerate(counts)):
        store(zeros + level * LANES, ~count)


@staged
def _nearer_by_planes(size: Sizes, levels: int, space: Pointer, query: _Query, zeros: Pointer) -> Vector:
    counts = tuple(load(zeros + level * LANES, LANES) for level in range(levels + 1))
    for done in range(0, query.state[_PLANES], PLANES_AT_ONCE):
        counts = with_planes(counts, space + size.scratch.planes_at, query.listed + done, 1)
    return nearer_codes(counts, query.state[_ONES], 8 * size.inputs.width, query.state[_BOUND])


@staged
def _flag_bits(flags: Pointer, count: Word) -> Word:
    """A bit for each of the next 64 flags, or of `count` if that is less."""
    bits = 0
    if count >= 64:
        prefetch(flags, 2 * PLANE_CODES)
        bits = lane_mask(load(flags, 64) != 0)
    else:
        for place in range(count):
            bits |= chosen(flags[place] != 0, 1, 0) << place
    return bits


@staged
def _mark_allowed(call: Word, size: Sizes, number: Word, tile: _Tile, marks: Pointer) -> Word:
    """Set a bit for each code that this query's mask allows. Gives how many those are."""
    start, buffer = divide(number, size.mask.rows)[1] * size.inputs.codes + tile.start, stack_array(uint8, PLANE_CODES)
    flags, count = read(tensor(call, 4, uint8), size.mask.layout, start, tile.size, buffer), 0
    for word in range(_WORDS):
        marks[word] = _flag_bits(flags + 64 * word, tile.size - 64 * word)
        count += set_bits(marks[word])
    return count


@staged
def _is_sparse(call: Word, size: Sizes, begin: Word, end: Word) -> Word:
    found, buffer, count = 0, stack_array(uint8, 64), least(64, end - begin)
    for sample in range(SAMPLES):
        start = begin + divide((end - begin - count) * sample, SAMPLES - 1)[0]
        found += set_bits(_flag_bits(read(tensor(call, 4, uint8), size.mask.layout, start, count, buffer), count))
    return found < size.mask.sparse


@staged
def _every_tile(call: Word, size: Sizes, space: Pointer, begin: Word, end: Word) -> Iterator[_Tile]:
    inputs, width, copy = size.inputs, size.inputs.width, space + size.scratch.tile_at
    for start in range(begin, end, size.tile):
        count = least(size.tile, end - start)
        codes = read(tensor(call, 1, uint8), inputs.code_layout, start * width, count * width, copy)
        if (inputs.codes - start - count - LANES) * width < VECTOR_BYTES:
            copy_bytes(copy, codes, count * width, 0)
            codes = copy
        yield _Tile(codes, count, start, None)


@staged
def _gather(call: Word, size: Sizes, fixed: int, rows: Pointer, count: Word, listed: Word, copy: Pointer) -> None:
    """Copy the first `count` of the `listed` rows."""
    codes, width = tensor(call, 1, uint8), fixed or size.inputs.width
    for place in range(count):
        later, target = codes + rows[least(place + size.mask.ahead, listed - 1)] * width, copy + place * width
        code = read(codes, size.inputs.code_layout, rows[place] * width, width, target)
        prefetch(later, width - 1)
        if fixed:
            store(target, load(code, fixed))
        elif width < CACHE_LINE:
            prefetch(later)
            copy_bytes(target, code, width, 0)
        else:
            for byte in range(0, width, CACHE_LINE):
                prefetch(later, byte)
                store(
                    target + least(byte, width - CACHE_LINE), load(code + least(byte, width - CACHE_LINE), CACHE_LINE)
                )


@staged
def _allowed_tiles(call: Word, size: Sizes, fixed: int, space: Pointer, begin: Word, end: Word) -> Iterator[_Tile]:
    """Tiles of the codes that a shared mask allows. All but the last are full."""
    rows, buffer, listed = view(space + size.scratch.rows_at, int64), stack_array(uint8, MASK_SPAN), 0
    for start in range(begin, end, MASK_SPAN):
        span, done = least(MASK_SPAN, end - start), 0
        flags = read(tensor(call, 4, uint8), size.mask.layout, start, span, buffer)
        for place in range(0, span, 64):
            bits = _flag_bits(flags + place, span - place)
            while bits:
                rows[listed] = start + place + lowest_bit(bits)
                listed, bits = listed + 1, bits & bits - 1
        while listed - done >= (1 if start + span == end else size.tile + size.mask.ahead):
            count = least(size.tile, listed - done)
            _gather(call, size, fixed, rows + done, count, listed - done, space + size.scratch.tile_at)
            yield _Tile(space + size.scratch.tile_at, count, 0, rows + done)
            done += count
        listed -= done
        for place in range(listed if done else 0):
            rows[place] = rows[done + place]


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


@staged
def _write_best(query: _Query, k: Word, results: Candidates) -> None:
    if query.state[_COUNT] > k:
        _make_room(query, k)
    copy_candidates(results, query.held, query.state[_COUNT])
    for place in range(query.state[_COUNT], k):
        results.put(place, NO_DISTANCE, NO_ROW)


def search(fixed: int, levels: int, masked: bool) -> Callable[..., None]:
    """`fixed` is the width, if that is a power of 2 up to a vector, or 0. `levels` is 0 for a search without planes."""

    @staged
    def compare(call: Word, size: Sizes, space: Pointer, first: Word, batch: Word, tile: _Tile, seen: Word) -> None:
        """Search a tile, which follows `seen` codes, for each query of a batch."""
        filters = masked and tile.rows is None
        marks, zeros, has_planes = stack_array(int64, _WORDS), stack_array(uint32, (levels + 1) * LANES), False
        for number in range(batch):
            query = _query(space, size, number)
            if not filters or _mark_allowed(call, size, first + number, tile, marks) > size.mask.few:
                if not (levels and tile.size == PLANE_CODES and seen >= size.planes_after):
                    _compare_rows(size, fixed, query, tile, marks if filters else None)
                    continue
                if not has_planes:
                    _spread(size, levels, space, tile.codes, zeros)
                    has_planes = True
                nearer = _nearer_by_planes(size, levels, space, query, zeros)
                store(marks, nearer & load(marks, _WORDS) if filters else nearer)
            _compare_marked(size, query, tile, marks)

    @staged
    def tiles(call: Word, size: Sizes, space: Pointer, share: Word) -> Iterator[_Tile]:
        begin, end = (divide(size.inputs.codes * each, size.shares)[0] for each in (share, share + 1))
        if masked and _is_sparse(call, size, begin, end):
            yield from _allowed_tiles(call, size, fixed, space, begin, end)
        else:
            yield from _every_tile(call, size, space, begin, end)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, space = sizes(call, Sizes), scratch(call, worker, uint8)
        inputs, width, k, copy = size.inputs, size.inputs.width, size.buffer.k, space + size.scratch.tile_at
        for block in range(first, last):
            first_query, share = divide(block, size.shares)
            first_query *= size.batch
            batch, seen = least(size.batch, inputs.queries - first_query), 0
            for number in range(batch):
                query = _query(space, size, number)
                query.state[_COUNT], query.state[_BOUND] = 0, size.farthest + 1
                store(query.bits + inputs.last_vector, splat(0, uint8, VECTOR_BYTES))
                bits = read(tensor(call, 0, uint8), inputs.query_layout, (first_query + number) * width, width, copy)
                copy_bytes(query.bits, bits, width, 0)
            if levels:
                _prepare_planes(size, space, batch)
            for tile in tiles(call, size, space, share):
                compare(call, size, space, first_query, batch, tile, seen)
                seen += tile.size
            for number in range(batch):
                at = ((first_query + number) * size.shares + share) * k
                _write_best(_query(space, size, number), k, candidates_of(call, 2, int32).after(at))

    return kernel
