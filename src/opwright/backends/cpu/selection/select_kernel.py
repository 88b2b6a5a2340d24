"""The kernels that mark positions and write out what is marked. `select.py` describes the table of marks."""

from collections.abc import Callable

from opwright.backends.cpu.jit.control import in_vectors
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    divide,
    lane_mask,
    least,
    load,
    lowest_bit,
    pointer,
    prefetch,
    set_bits,
    splat,
    store,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word, stack_array
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.selection.select import BLOCK, BLOCK_WORDS, CoordinateSizes, Marks, WriteSizes
from opwright.backends.cpu.selection.sized import ADDS_UP, COUNTS, CountSizes
from opwright.backends.cpu.selection.sized_kernel import Row, add_up, copy_listed
from opwright.core.dtypes import NOT_A_TIME, DType, int64, uint8, uint16
from opwright.core.spec import MOST_AXES

# With fewer marks than this in a block, finding each is quicker than looking up every byte.
_FEW_MARKS = 64
_PLACES = BLOCK + 8


def _marks(source: Pointer, lanes: int, changes: bool = False, times: bool = False) -> Word:
    """A bit for each element that differs from the one before it, or else from zero. NaT differs from all."""
    if lanes > 1:
        prefetch(source, PREFETCH_BYTES // 2, lanes * source.dtype.size)
    differs = load(source, lanes) != (load(source + -1, lanes) if changes else 0)
    return lane_mask(differs | (load(source, lanes) == NOT_A_TIME) if times else differs)


def _words_of(table: Pointer, blocks: Word, block: Word) -> Pointer:
    return table + (2 + blocks + block * BLOCK_WORDS)


def mark(dtype: DType, changes: bool, times: bool) -> Callable[..., int]:
    lag = int(changes)

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, table = sizes(call, CountSizes), tensor(call, 1, int64)
        for block in range(first, last if size.phases & COUNTS else 0):
            start, words, buffer = block * BLOCK, _words_of(table, size.blocks, block), scratch(call, worker, dtype)
            count, before, total = least(BLOCK, size.elements - start), least(start, lag), 0
            source = read(tensor(call, 0, dtype), size.layout, start - before, count + before, buffer) + before
            for done in range(0, BLOCK, 64):
                if done + 64 <= count and before + done >= lag:
                    bits = _marks(source + done, 64, changes, times)
                else:
                    bits = 0
                    for place in range(done, least(done + 64, count)):
                        # The very first element starts a run.
                        bit = _marks(source + place, 1, changes, times) if before + place >= lag else 1
                        bits |= bit << place - done
                words[done >> 6] = bits
                total += set_bits(bits)
            table[1 + block] = total
        return add_up(table, size.blocks) if size.phases & ADDS_UP else 0

    return kernel


def _append_places(places: Pointer, count: Word, words: Pointer, word: Word, set_places: Word) -> Word:
    """Of a word's marks, a byte at a time and without a branch. Gives the new count."""
    base = splat(64 * word, uint16, 8)
    for byte in range(8):
        bits = view(words + word, uint8)[byte]
        store(places + count, load(pointer(set_places, uint16) + bits * 8, 8) + base)
        count, base = count + set_bits(bits), base + 8
    return count


@staged
def _list_marks(table: Pointer, marks: Marks, block: Word, places: Pointer) -> Word:
    """Store the places that are marked within a block. Gives their number."""
    words, total = _words_of(table, marks.blocks, block), table[block + 2] - table[block + 1]
    count, used = 0, _marks(words, BLOCK_WORDS) if total else 0
    while used:
        word = lowest_bit(used)
        used &= used - 1
        if total >= _FEW_MARKS:
            count = _append_places(places, count, words, word, marks.set_places)
        else:
            bits = words[word]
            while bits:
                places[count] = 64 * word + lowest_bit(bits)
                count, bits = count + 1, bits & bits - 1
    return total


@staged
def _next_mark(table: Pointer, size: WriteSizes, block: Word) -> Word:
    """The first marked position after a block, or the end."""
    for later in range(block + 1, size.marks.blocks):
        if table[later + 2] > table[later + 1]:
            words = _words_of(table, size.marks.blocks, later)
            word = lowest_bit(_marks(words, BLOCK_WORDS))
            return later * BLOCK + 64 * word + lowest_bit(words[word])
    return size.source.length


@staged
def _write_lengths(lengths: Pointer, places: Pointer, count: Word, end: Word) -> None:
    for done, lanes in in_vectors(count - 1, 8):
        store(lengths + done, convert(load(places + (done + 1), lanes) - load(places + done, lanes), int64))
    lengths[count - 1] = end - places[count - 1]


def write(fixed_bytes: int) -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, table, places = sizes(call, WriteSizes), tensor(call, 0, int64), stack_array(uint16, _PLACES)
        source, total, listed, count = size.source, table[0], -1, 0
        for turn in range(first, last):
            rest, part = divide(turn, size.parts)
            block, outer = divide(rest, source.outer)
            if block != listed:
                listed, count = block, _list_marks(table, size.marks, block, places)
            low, high = divide(count * part, size.parts)[0], divide(count * (part + 1), size.parts)[0]
            if low < high:
                start, offset = block * BLOCK, table[block + 1]
                row = Row(tensor(call, 1, uint8), outer * source.length + start, scratch(call, worker, uint8))
                target = tensor(call, 2, uint8) + (outer * total + offset + low) * source.slice_bytes
                copy_listed(source, fixed_bytes, row, target, places + low, high - low)
                if fixed_bytes and size.with_lengths:
                    end = _next_mark(table, size, block) - start
                    _write_lengths(tensor(call, 3, int64) + offset, places, count, end)

    return kernel


def write_coordinates() -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, table, places = sizes(call, CoordinateSizes), tensor(call, 0, int64), stack_array(uint16, _PLACES)
        rank, shape, outer = size.rank, pointer(size.shape, int64), stack_array(int64, MOST_AXES)
        row_start, row_end = 0, 0
        for block in range(first, last):
            count, start = _list_marks(table, size.marks, block, places), block * BLOCK
            target, done = tensor(call, 2, int64) + table[block + 1] * rank, 0
            while rank == 1 and done + 8 <= count:
                store(target + done, convert(load(places + done, 8), int64) + splat(start, int64, 8))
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

    return kernel
