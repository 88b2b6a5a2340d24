"""The kernels that mark positions and write out what is marked. `plans/select.py` describes the table of marks."""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.bit_counts import lowest_bit, set_bits
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import own_words, read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, lane_mask, least, load, pointer, prefetch, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, apply_primitive, stack_array
from opwright.backends.cpu.selection.listed_kernel import Rows, copy_listed
from opwright.backends.cpu.selection.offsets_kernel import add_up
from opwright.backends.cpu.selection.select import BLOCK, BLOCK_WORDS, MarkSizes, WriteSizes
from opwright.backends.cpu.selection.sized import ADDS_UP, COUNTS
from opwright.core.dtypes import DType, int64, uint8, uint16

# With fewer marks than this in a block, finding each is quicker than looking up every byte.
_FEW_MARKS = 64
_PLACES = BLOCK + 8


def _marks(source: Pointer, lanes: int, changes: int) -> Any:
    """A bit for each element that differs from the one before it, or else from zero."""
    if lanes > 1:
        prefetch(source, 2048, lanes * source.dtype.size)
    values = load(source, lanes)
    return lane_mask(apply_primitive("not_equal", values, load(source + -1, lanes) if changes else values.like(0)))


def mark(dtype: DType, changes: bool) -> Callable[..., int]:
    lag = int(changes)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, table = sizes(call, MarkSizes), tensor(call, 1, int64)
        for block in range(first, last if size.phases & COUNTS else 0):
            start, words = block * BLOCK, table + (2 + size.blocks + block * BLOCK_WORDS)
            count, before = least(BLOCK, size.positions - start), least(start, lag)
            buffer = scratch(call, worker, dtype)
            source = read(tensor(call, 0, dtype), size.layout, start - before, count + before, buffer) + before
            total, done = 0, 0
            while done < BLOCK:
                if done + 64 <= count and before + done >= lag:
                    bits = _marks(source + done, 64, lag)
                else:
                    bits, place = 0, done
                    while place < least(done + 64, count):
                        # The very first element starts a run.
                        bits |= (_marks(source + place, 1, lag) if before + place >= lag else 1) << place - done
                        place += 1
                words[done >> 6] = bits
                total += set_bits(bits)
                done += 64
            table[1 + block] = total
        return add_up(table, size.blocks) if size.phases & ADDS_UP else 0

    return kernel


def _words_in_use(words: Pointer) -> Any:
    return _marks(words, BLOCK_WORDS, 0)


def _put_places(places: Pointer, count: Any, words: Pointer, done: Any, set_places: Any) -> Any:
    """Append the places of a word's marks, a byte at a time and without a branch. Gives the new count."""
    base = splat(done << 3, uint16, 8)
    for byte in range(8):
        bits = view(words, uint8)[done + byte]
        store(places + count, load(pointer(set_places, uint16) + bits * 8, 8) + base)
        count, base = count + set_bits(bits), base + 8
    return count


@staged
def _list_marks(table: Pointer, size: WriteSizes, block: int, places: Pointer) -> int:
    """Store the places that are marked within a block. Gives their number."""
    words, total = table + (2 + size.blocks + block * BLOCK_WORDS), table[block + 2] - table[block + 1]
    count, used = 0, _words_in_use(words) if total else 0
    while used:
        word = lowest_bit(used)
        used &= used - 1
        if total >= _FEW_MARKS:
            count = _put_places(places, count, words, 8 * word, size.set_places)
        else:
            bits = words[word]
            while bits:
                places[count] = 64 * word + lowest_bit(bits)
                count, bits = count + 1, bits & bits - 1
    return total


@staged
def _next_mark(table: Pointer, size: WriteSizes, block: int) -> int:
    """The first marked position after a block, or the end."""
    block += 1
    while block < size.blocks and table[block + 2] == table[block + 1]:
        block += 1
    if block == size.blocks:
        return size.positions
    words = table + (2 + size.blocks + block * BLOCK_WORDS)
    word = lowest_bit(_words_in_use(words))
    return block * BLOCK + 64 * word + lowest_bit(words[word])


def _put_gaps(lengths: Pointer, places: Pointer) -> None:
    store(lengths, convert(load(places + 1, 8) - load(places, 8), int64))


@staged
def _put_lengths(lengths: Pointer, places: Pointer, count: int, end: int) -> None:
    done = 0
    while done + 8 < count:
        _put_gaps(lengths + done, places + done)
        done += 8
    for each in range(done, count):
        lengths[each] = (places[each + 1] if each + 1 < count else end) - places[each]


def write(fixed: int) -> Callable[..., int]:
    """`fixed` is the bytes in a slice, or 0 for any."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, table, places = sizes(call, WriteSizes), tensor(call, 0, int64), stack_array(uint16, _PLACES)
        listed, count, piece, total = -1, 0, fixed or size.piece, table[0]
        for turn in range(first, last):
            rest, part = divide(turn, size.parts)
            group, block = divide(rest, size.blocks)
            if block != listed:
                listed, count = block, _list_marks(table, size, block, places)
            low, high = divide(count * part, size.parts)[0], divide(count * (part + 1), size.parts)[0]
            if low < high:
                outer, start, offset = group * size.tile_rows, block * BLOCK, table[block + 1]
                source = tensor(call, 1, uint8), size.layout, scratch(call, worker, uint8), piece
                rows = outer * size.positions + start, least(size.tile_rows, size.outer - outer), size.positions, total
                target = tensor(call, 2, uint8) + (outer * total + offset + low) * piece
                copy_listed(target, Rows(*source, *rows), places + low, high - low)
                if fixed and size.with_lengths:
                    _put_lengths(tensor(call, 3, int64) + offset, places, count, _next_mark(table, size, block) - start)
        return 0

    return kernel


def _put_positions(target: Pointer, places: Pointer, start: Any) -> None:
    store(target, convert(load(places, 8), int64) + splat(start, int64, 8))


def _shape(call: int) -> Pointer:
    return own_words(call) + len(WriteSizes._fields)


def write_coordinates() -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, table, places = sizes(call, WriteSizes), tensor(call, 0, int64), stack_array(uint16, _PLACES)
        rank, shape, outer = size.piece, _shape(call), stack_array(int64, 64)
        row_start, row_end = 0, 0
        for block in range(first, last):
            count, start = _list_marks(table, size, block, places), block * BLOCK
            target, done = tensor(call, 2, int64) + table[block + 1] * rank, 0
            while rank == 1 and done + 8 <= count:
                _put_positions(target + done, places + done, start)
                done += 8
            while done < count:
                # Divide once for each row of the innermost axis.
                if start + places[done] >= row_end:
                    rest = divide(start + places[done], shape[0])[0]
                    row_start, row_end = rest * shape[0], (rest + 1) * shape[0]
                    for axis in range(1, rank):
                        rest, outer[rank - 1 - axis] = divide(rest, shape[axis])
                # Up to four coordinates go in one store, whose excess the next rows cover.
                while rank <= 5 and done + 4 <= count and start + places[done] < row_end:
                    store(target + done * rank, load(outer, 4))
                    target[done * rank + rank - 1] = start + places[done] - row_start
                    done += 1
                if start + places[done] < row_end:
                    for axis in range(rank - 1):
                        target[done * rank + axis] = outer[axis]
                    target[done * rank + rank - 1] = start + places[done] - row_start
                    done += 1
        return 0

    return kernel
