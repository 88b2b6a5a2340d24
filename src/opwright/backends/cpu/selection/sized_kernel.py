"""Both halves of what `sized.py` describes: turning counts into offsets, and copying the slices at listed places."""

from typing import NamedTuple

from opwright.backends.cpu.jit.frame import read
from opwright.backends.cpu.jit.simd import load_bits, prefetch, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.selection.sized import SPAN_BYTES, Source
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.loops.selection import MOST_REPEATS

# Gathering one slice by itself costs as much as this many bytes of a span.
_BYTES_PER_READ = 96


@staged
def add_up(table: Pointer, blocks: Word) -> Word:
    """Turn the counts from word 1 on into offsets, with the total before and after them. Gives 1 if it is huge."""
    total = 0
    for block in range(1, blocks + 1):
        table[block], total = total, total + table[block]
        if total >= MOST_REPEATS:
            return 1
    table[0] = table[blocks + 1] = total
    return 0


class Rows(NamedTuple):
    """Some rows of a `Source`, and where their slices go. Sizes count slices."""

    data: Pointer
    buffer: Pointer
    origin: Word
    """Where place 0 of the first row is."""
    rows: Word
    target: Pointer
    target_pitch: Word


def _move(target: Pointer, source: Pointer, size: Word) -> None:
    if isinstance(size, int):
        unit = UNSIGNED_BY_SIZE[size]
        store(view(target, unit), load_bits(view(source, unit), 1))
    else:
        copy_bytes(target, source, size, 0)


@staged
def _gather_each(source: Source, size: Word, given: Rows, places: Pointer, count: Word) -> None:
    for row in range(given.rows):
        for each in range(count):
            to = given.target + (row * given.target_pitch + each) * size
            if each and places[each] == places[each - 1]:
                _move(to, to + -size, size)
            else:
                start = (given.origin + row * source.length + places[each]) * size
                _move(to, read(given.data, source.layout, start, size, given.buffer), size)


@staged
def copy_listed(source: Source, fixed_bytes: int, given: Rows, places: Pointer, count: Word) -> None:
    """There is at least one place, and they do not fall."""
    size, low, target = fixed_bytes or source.slice_bytes, places[0], given.target
    span = ((given.rows - 1) * source.length + places[count - 1] + 1 - low) * size
    if source.layout and (span > SPAN_BYTES or span > given.rows * count * _BYTES_PER_READ):
        _gather_each(source, size, given, places, count)
        return
    row = read(given.data, source.layout, (given.origin + low) * size, span, given.buffer) + -low * size
    unrolled = count & -8 if fixed_bytes else 0
    for _ in range(given.rows):
        if fixed_bytes:
            for done in range(0, unrolled, 8):
                prefetch(row + places[done] * size, PREFETCH_BYTES // 2)
                for each in [done + turn for turn in range(8)]:
                    _move(target + each * size, row + places[each] * size, size)
        for each in range(unrolled, count):
            _move(target + each * size, row + places[each] * size, size)
        row, target = row + source.length * size, target + given.target_pitch * size
