"""The kernel that takes or puts a piece for each index. For each tile it first finds all the pieces' offsets."""

from collections.abc import Callable
from functools import partial
from typing import Any

from opwright.backends.cpu.indexing.along_tiles import AHEAD, TILE, Axis, Mover, Sizes
from opwright.backends.cpu.indexing.indexed_kernel import checked, require_below
from opwright.backends.cpu.indexing.rows import NARROWEST
from opwright.backends.cpu.indexing.rows_kernel import copy_lines
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.flow import Variable, Word, both_ways, chosen, in_vectors, require, when
from opwright.backends.cpu.jit.frame import own_words, read, record, scratch, sizes, tensor
from opwright.backends.cpu.jit.outlining import outlined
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
    view,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, select, stack_array
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, int64, uint8, uint64


def _axis(call: int, place: int) -> Axis:
    return record(address_of(own_words(call) + (place * len(Axis._fields) + len(Sizes._fields))), Axis)


def _find(size: Any, indices: Pointer, count: Word, offsets: Pointer, low: Word = None, elsewhere: Word = 0) -> None:
    """With `low`, a slot outside this block's share gets the offset `elsewhere`."""
    across, lookup = pointer(size.indexed_pattern, int64), pointer(size.index_pattern, int64)
    for simple in both_ways(size.simple > 0):
        for patterned in both_ways(size.indexed_pattern > 0):
            for done, lanes in in_vectors(count, 16 if simple else 1):
                if simple:
                    prefetch(indices + done, 2048, lanes * indices.dtype.size)
                    require_below(found := load(indices + done, lanes), size.slots)
                    # CPUs multiply lanes of 64 bits quickly only if both are known to fit in 32.
                    slots = convert(found, int64) & 0xFFFF_FFFF
                    stride = splat(size.slot_stride, int64, lanes) & 0xFFFF_FFFF
                else:
                    place = Variable(done)
                    with when(size.index_pattern > 0):
                        place.value = lookup[done]
                    require(within(slot := indices[place.value], size.slots))
                    slots, stride = splat(slot, int64, 1), splat(size.slot_stride, int64, 1)
                found = slots * stride + load(across + done, lanes) if patterned else slots * stride
                if low is not None:
                    mine = convert(slots - splat(low, int64, lanes), uint64) < splat(size.share_slots, uint64, lanes)
                    found = select(mine, found, splat(elsewhere, int64, lanes))
                store(offsets + done, found)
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


def _move_short(index: DType, puts: bool, mover: Mover, call: Word, *words: Word) -> None:
    """The table has the indices themselves if the kernel is `direct`, and otherwise the offsets."""
    size: Any = sizes(call, Sizes)
    (indexed, walked, table), count = (pointer(each, uint8) for each in words[:3]), words[3]
    piece, across = mover.unit if mover.exact else size.piece, pointer(size.indexed_pattern, int64)
    for direct in both_ways(size.direct > 0):
        for more in both_ways(size.indexed_pattern > 0 if direct else size.uncached > 0):
            for done, abreast in in_vectors(count, 8 if mover.unit <= 4 and not puts else 4):
                places = [done + turn for turn in range(abreast)]
                if direct:
                    offsets = [slot * size.slot_stride for slot in checked(view(table, index), places, size.slots)]
                    offsets = [
                        each + across[place] if more else each for each, place in zip(offsets, places, strict=True)
                    ]
                else:
                    offsets = [view(table, int64)[place] for place in places]
                for place in places if more and not direct else ():
                    prefetch(later := indexed + view(table, int64)[place + AHEAD])
                    if mover.unit >= 16:
                        prefetch(later + (piece - 1))
                _move_several(mover, puts, [indexed + each for each in offsets], walked + done * piece, piece)


@staged
def _move_long(
    puts: bool, size: Sizes, indexed: Pointer, walked: Pointer, start: int, offsets: Pointer, count: int, spare: int
) -> None:
    for turn in range(count):
        there, later = indexed + offsets[turn], indexed + offsets[turn + size.ahead]
        if not puts:
            copy_lines(walked + (start + turn * size.piece), there, later, size.piece, size.streaming)
        elif address_of(there) != spare:
            here = read(walked, size.layout, start + turn * size.piece, size.piece, there)
            if not size.layout:
                copy_lines(there, here, later, size.piece, size.streaming)


def along(index: DType, puts: bool, mover: Mover) -> Callable[..., int]:
    move_short = partial(_move_short, index, puts, mover)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, cut, walked = sizes(call, Sizes), _axis(call, 0), tensor(call, 2, uint8)
        offsets, spare = stack_array(int64, TILE + AHEAD), address_of(stack_array(uint8, NARROWEST))
        tiles, found_for = divide(cut.size + size.tile - 1, size.tile)[0], -1
        for block in range(first, last):
            span, share = divide(block, size.shares)
            for tile in range(span * size.block_tiles, (span + 1) * size.block_tiles):
                rest, place = divide(tile, tiles)
                start = (rest * cut.size + place * size.tile) * size.piece
                count = least(size.tile, cut.size - place * size.tile)
                indexed, named = tensor(call, 0, uint8) + place * cut.indexed, place * cut.indices
                for number in range(1, size.rank):
                    axis = _axis(call, number)
                    rest, place = divide(rest, axis.size)
                    indexed, named = indexed + place * axis.indexed, named + place * axis.indices
                indices = tensor(call, 1, index) + named
                if puts and size.picks:
                    _find(size, indices, count, offsets, share * size.share_slots, spare - address_of(indexed))
                elif named != found_for and not size.direct:
                    _find(size, indices, count, offsets)
                    found_for = chosen(count == size.tile, named, -1)
                if mover.unit:
                    buffer, table = (
                        scratch(call, worker, uint8),
                        address_of(indices) if size.direct else address_of(offsets),
                    )
                    here = read(walked, size.layout if puts else 0, start, count * size.piece, buffer)
                    outlined(move_short, call, address_of(indexed), address_of(here), table, count)
                else:
                    _move_long(puts, size, indexed, walked, start, offsets, count, spare)
        finish_streams(size.streaming)
        return 0

    return kernel
