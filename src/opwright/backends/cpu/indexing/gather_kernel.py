"""The kernels that take or put a piece for each index. `gather.py` defines the terms."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from llvmlite import ir

from opwright.backends.cpu.indexing.gather import (
    AHEAD,
    LONG_PIECE,
    TILE,
    Axes,
    Axis,
    GatheredWords,
    InverseSizes,
    Mover,
    Sizes,
)
from opwright.backends.cpu.indexing.indexed_kernel import checked, own_parts, require_below
from opwright.backends.cpu.indexing.partition import Parts
from opwright.backends.cpu.indexing.shuffled_kernel import Shuffles
from opwright.backends.cpu.jit.control import both_ways, chosen, in_vectors, outlined
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import held_array, read, record, scratch, sizes, tensor, words_in
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    finish_streams,
    join,
    least,
    load,
    pointer,
    prefetch,
    splat,
    store,
    store_past_caches,
    view,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, call_intrinsic, select, stack_array
from opwright.backends.cpu.layout.bytes_kernel import LONG_RUN, copy_bytes, memcpy
from opwright.backends.cpu.machine import CACHE_LINE, PREFETCH_BYTES
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int64, uint8, uint16, uint64

_SKIPPED = -1 << 63
"""In place of a long piece's offset. A short one that is skipped goes to spare memory, which needs no branch."""


class _Tile(NamedTuple):
    positions: Word
    walked: Word
    """Where it starts in each array: in bytes, but for the indices."""
    indexed: Word
    indices: Word


class _Patterns(NamedTuple):
    """For each position, how far it is from the tile's start."""

    indexed: Pointer
    indices: Pointer


def _axis(axes: Axes, place: Word) -> Axis:
    return record(axes.table + 8 * words_in(Axis) * place, Axis)


@staged
def _pattern(axes: Axes, field: str, is_needed: Word) -> Pointer:
    """Each axis repeats what the inner ones have filled, by doubling it."""
    pattern, filled = stack_array(int64, TILE + 8), 1
    store(pattern, splat(0, int64, 8))
    for place in range(axes.rank if is_needed else 0):
        axis = _axis(axes, place)
        total, step = filled * axis.size, getattr(axis, field)
        while filled < total:
            more = least(filled, total - filled)
            for done in range(0, more, 8):
                store(pattern + (filled + done), load(pattern + done, 8) + splat(step, int64, 8))
            filled, step = filled + more, 2 * step
    return pattern


@staged
def _tile(size: Sizes, number: Word) -> _Tile:
    cut, most = _axis(size.tiles.outside, 0), size.tiles.positions
    rest, place = divide(number, divide(cut.size + most - 1, most)[0])
    positions, walked = least(most, cut.size - place * most), (rest * cut.size + place * most) * size.moves.piece
    indexed, indices = place * cut.indexed, place * cut.indices
    for each in range(1, size.tiles.outside.rank):
        axis = _axis(size.tiles.outside, each)
        rest, place = divide(rest, axis.size)
        indexed, indices = indexed + place * axis.indexed, indices + place * axis.indices
    return _Tile(positions, walked, indexed, indices)


@staged
def _find_offsets(
    size: Sizes,
    patterns: _Patterns,
    indices: Pointer,
    count: Word,
    offsets: Pointer,
    low: Word = None,
    skipped: Word = 0,
) -> None:
    """With `low`, a slot that is not among those owned from there gets the offset `skipped`."""
    slots = size.slots
    if size.tiles.vectorised:
        for shifted in both_ways(size.tiles.shifted):
            for done, lanes in in_vectors(count, 16):
                prefetch(indices + done, PREFETCH_BYTES // 2, lanes * indices.dtype.size)
                some = load(indices + done, lanes)
                require_below(some, slots.length)
                # CPUs multiply lanes of 64 bits quickly only if both are known to fit in 32.
                some = convert(some, int64) & 0xFFFF_FFFF
                found = some * (splat(slots.stride, int64, lanes) & 0xFFFF_FFFF)
                if shifted:
                    found += load(patterns.indexed + done, lanes)
                if low is not None:
                    is_owned = convert(some - splat(low, int64, lanes), uint64) < splat(slots.owned, uint64, lanes)
                    found = select(is_owned, found, splat(skipped, int64, lanes))
                store(offsets + done, found)
    else:
        for place in range(count):
            (slot,) = checked(indices, [patterns.indices[place]], slots.length)
            offset = slot * slots.stride + patterns.indexed[place]
            offsets[place] = offset if low is None else chosen(within(slot - low, slots.owned), offset, skipped)
    store(offsets + count, splat(offsets[count - 1], int64, AHEAD))


def _loaded(mover: Mover, source: Pointer) -> Vector:
    value = load(source, mover.unit)
    return value.shuffle(range(mover.unit)[::-1]) if mover.swapped else value


def _move_several(mover: Mover, puts: bool, theres: list[Pointer], here: Pointer, piece: Word) -> None:
    """The offsets have all been read by now. Some CPUs let no load pass a store whose address is not known yet."""
    if mover.exact and mover.unit <= 8 and not puts:
        bits = UNSIGNED_BY_SIZE[mover.unit]
        store(view(here, bits), join([_loaded(mover, there).bitcast(bits) for there in theres]))
        return
    for turn, there in enumerate(theres):
        target, source = (there, here + turn * piece) if puts else (here + turn * piece, there)
        store(target, _loaded(mover, source))
        if not mover.exact:
            store(target + (piece - mover.unit), load(source + (piece - mover.unit), mover.unit))


@staged
def _move_directly(index: DType, puts: bool, mover: Mover, call: Word, count: Word, *addresses: Word) -> None:
    size, (indexed, walked, indices) = sizes(call, Sizes), (pointer(each, uint8) for each in addresses)
    piece = mover.unit if mover.exact else size.moves.piece
    for done, lanes in in_vectors(count, 8 if mover.unit <= 4 and not puts else 4):
        slots = checked(view(indices, index) + done, range(lanes), size.slots.length)
        _move_several(mover, puts, [indexed + slot * size.slots.stride for slot in slots], walked + done * piece, piece)


@staged
def _move_by_offsets(puts: bool, mover: Mover, call: Word, count: Word, *addresses: Word) -> None:
    moves, (indexed, walked, table) = sizes(call, Sizes).moves, (pointer(each, uint8) for each in addresses)
    piece, offsets = mover.unit if mover.exact else moves.piece, view(table, int64)
    for prefetches in both_ways(moves.ahead):
        for done, lanes in in_vectors(count, 8 if mover.unit <= 4 and not puts else 4):
            theres = [indexed + offsets[done + turn] for turn in range(lanes)]
            for later in [indexed + offsets[done + turn + AHEAD] for turn in range(lanes * prefetches)]:
                prefetch(later)
                if mover.unit >= 16 or not mover.exact:
                    prefetch(later + (piece - 1))
            _move_several(mover, puts, theres, walked + done * piece, piece)


@staged
def _copy_lines(target: Pointer, source: Pointer, later: Pointer, size: Word, streaming: Word) -> None:
    """At least a line. Whole lines of the target go in the loop, which prefetches `later`. The ragged ends overlap."""
    if address_of(source) == address_of(target):
        return
    if size >= 2 * LONG_RUN and not streaming:
        prefetch(later)
        memcpy(target, source, size)
        return
    first, last = -address_of(target) & CACHE_LINE - 1, size - CACHE_LINE
    if first:
        store(target, load(source, CACHE_LINE))
    prefetch(later)
    for streams in both_ways(streaming):
        for done in range(first, last + 1, CACHE_LINE):
            prefetch(later + done, CACHE_LINE - 1)
            (store_past_caches if streams else store)(target + done, load(source + done, CACHE_LINE))
            if streams:
                call_intrinsic("llvm.sideeffect", ir.VoidType())  # Or LLVM merges the loops and drops the hint.
    if size - first & CACHE_LINE - 1:
        store(target + last, load(source + last, CACHE_LINE))


@staged
def _put_long(call: Word, size: Sizes, tile: _Tile, offsets: Pointer) -> None:
    moves, indexed, updates = size.moves, tensor(call, 0, uint8) + tile.indexed, tensor(call, 2, uint8)
    for place in range(tile.positions):
        if offsets[place] != _SKIPPED:
            target, later = indexed + offsets[place], indexed + offsets[place + moves.ahead]
            source = read(updates, moves.walked_layout, tile.walked + place * moves.piece, moves.piece, target)
            _copy_lines(target, source, later, moves.piece, 0)


@staged
def _take_long(call: Word, size: Sizes, tile: _Tile, offsets: Pointer, share: Word) -> None:
    moves, byte = size.moves, share * size.blocks.share_bytes
    length = size.blocks.share_bytes if share < size.blocks.shares - 1 else moves.piece - byte
    indexed, result, fallback = tensor(call, 0, uint8), tensor(call, 2, uint8), tensor(call, 2 + moves.skips, uint8)

    def origin(place: Word, skips: bool) -> tuple[Pointer, Word, Word]:
        if skips and offsets[place] == _SKIPPED:
            return fallback, moves.walked_layout, tile.walked + place * moves.piece + byte
        return indexed, moves.indexed_layout, tile.indexed + offsets[place] + byte

    for skips in both_ways(moves.skips):
        for place in range(tile.positions):
            target = result + (tile.walked + place * moves.piece + byte)
            source, (later, _, later_start) = (
                read(*origin(place, skips), length, target),
                origin(place + moves.ahead, skips),
            )
            _copy_lines(target, source, later + later_start, length, moves.streaming)


def walk(index: DType, puts: bool, mover: Mover) -> Callable[..., None]:
    """For each tile it finds the pieces' offsets, unless those of the last tile serve, and then moves the pieces."""
    move_directly = partial(_move_directly, index, puts, mover)
    move_by_offsets = partial(_move_by_offsets, puts, mover)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, found_for = sizes(call, Sizes), -1
        shuffles = Shuffles(mover.unit) if mover.exact and mover.unit <= 8 and not (puts or mover.swapped) else None
        tiles, blocks, moves = size.tiles, size.blocks, size.moves
        offsets, spare = stack_array(int64, TILE + AHEAD), stack_array(uint8, LONG_PIECE)
        patterns = _Patterns(
            indexed=_pattern(tiles.inside, "indexed", tiles.shifted or not tiles.vectorised),
            indices=_pattern(tiles.inside, "indices", not tiles.vectorised),
        )
        for block in range(first, last):
            share, span = divide(block, blocks.per_share)
            for number in range(span * blocks.tiles, (span + 1) * blocks.tiles):
                tile = _tile(size, number)
                indexed, indices = tensor(call, 0, uint8) + tile.indexed, tensor(call, 1, index) + tile.indices
                if (puts or not mover.unit) and moves.skips:
                    low = share * size.slots.owned if puts else 0
                    skipped = address_of(spare) - address_of(indexed) if mover.unit else _SKIPPED
                    _find_offsets(size, patterns, indices, tile.positions, offsets, low, skipped)
                elif tile.indices != found_for and not moves.direct:
                    _find_offsets(size, patterns, indices, tile.positions, offsets)
                    found_for = chosen(tile.positions == tiles.positions, tile.indices, -1)
                if mover.unit:
                    layout, length = moves.walked_layout if puts else 0, tile.positions * moves.piece
                    walked = read(tensor(call, 2, uint8), layout, tile.walked, length, scratch(call, worker, uint8))
                    done = 0
                    if shuffles is not None and tiles.alike and not moves.direct and tile.positions == tiles.positions:
                        done = shuffles.take(walked, indexed, offsets, tile.positions, last - block)
                    given = call, tile.positions - done, address_of(indexed), address_of(walked + done * mover.unit)
                    if moves.direct:
                        outlined(move_directly, *given, address_of(indices))
                    else:
                        outlined(move_by_offsets, *given, address_of(offsets + done))
                elif puts:
                    _put_long(call, size, tile, offsets)
                else:
                    _take_long(call, size, tile, offsets, share)
        finish_streams(moves.streaming)

    return kernel


def put_parts(piece: int, position: DType | None) -> Callable[..., None]:
    """A block is an owner in one row. Without a type for their positions, the updates have moved with the indices."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        parts, indices, updates = sizes(call, Parts), tensor(call, 0, uint16), tensor(call, 2, uint8)
        order = tensor(call, 1, position) if position else view(updates, UNSIGNED_BY_SIZE[piece])
        for block in range(first, last):
            row, owner = divide(block, parts.owners)
            low = owner << parts.low_bits
            target, slots = tensor(call, 4, uint8) + (row * parts.slots + low) * piece, parts.slots - low
            for start, count in own_parts(parts, tensor(call, 3, int64), row, owner, (indices, order)):
                for done, lanes in in_vectors(count, 4):
                    places = [start + done + turn for turn in range(lanes)]
                    sources = checked(order, places, parts.entries) if position else places
                    for slot, source in zip(checked(indices, places, slots), sources, strict=True):
                        store(target + slot * piece, load(updates + source * piece, piece))

    return kernel


def invert(index: DType) -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        """For each slot, the last position that names it, or the slot itself. One past the last stands for none."""
        size, indices, inverse = sizes(call, InverseSizes), tensor(call, 0, index), tensor(call, 1, int64)
        for slot in range(size.slots):
            inverse[slot] = size.indices if size.lists_positions else size.slots
        for place in range(size.indices):
            (slot,) = checked(indices, [place], size.slots)
            inverse[slot] = place if size.lists_positions else slot

    return kernel


def gathered(index: DType, fixed: int) -> Callable[..., None]:
    """Spans of a gather's result, as `frame.read_rows` asks for them. `fixed` is the bytes in a slice, or 0 for any.

    An index that changed since it was checked is skipped.
    """

    @staged
    def kernel(layout: int, objects: int, start: int, rows: int, pitch: int, length: int, buffer: int) -> None:
        words, target = record(layout, GatheredWords), pointer(buffer, uint8)
        source, indices, piece = held_array(objects, 0, uint8), held_array(objects, 1, index), words.piece
        for row in range(rows):
            rest, byte = divide(start + row * pitch, piece)
            outer, place = divide(rest, words.indices)
            left = length
            while left:
                origin = outer * words.slots * piece
                while fixed and not words.source_layout and not byte and left >= fixed and place < words.indices:
                    if within(indices[place], words.slots):
                        store(target, load(source + (origin + indices[place] * fixed), fixed))
                    target, left, place = target + fixed, left - fixed, place + 1
                if left and place < words.indices:
                    slot, count = indices[place], least(left, piece - byte)
                    if length > piece:
                        later = source + (origin + indices[least(place + AHEAD // 4, words.indices - 1)] * piece)
                        for line in range(0, least(piece + CACHE_LINE - 1, 8 * CACHE_LINE), CACHE_LINE):
                            prefetch(later, line)
                    if within(slot, words.slots):
                        values = read(source, words.source_layout, origin + slot * piece + byte, count, target)
                        if address_of(values) != address_of(target):
                            copy_bytes(target, values, count, 0)
                    target, left, place, byte = target + count, left - count, place + 1, 0
                if place == words.indices:
                    outer, place = outer + 1, 0

    return kernel
