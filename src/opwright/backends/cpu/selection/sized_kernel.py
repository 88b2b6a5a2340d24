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


class Row(NamedTuple):
    """One row of a `Source`."""

    data: Pointer
    origin: Word
    """Where its place 0 is, in slices."""
    buffer: Pointer


def _move(target: Pointer, source: Pointer, size: Word) -> None:
    if isinstance(size, int):
        unit = UNSIGNED_BY_SIZE[size]
        store(view(target, unit), load_bits(view(source, unit), 1))
    else:
        copy_bytes(target, source, size, 0)


@staged
def _gather_each(source: Source, size: Word, row: Row, target: Pointer, places: Pointer, count: Word) -> None:
    for each in range(count):
        to = target + each * size
        if each and places[each] == places[each - 1]:
            _move(to, to + -size, size)
        else:
            _move(to, read(row.data, source.layout, (row.origin + places[each]) * size, size, row.buffer), size)


@staged
def copy_listed(source: Source, fixed_bytes: int, row: Row, target: Pointer, places: Pointer, count: Word) -> None:
    """There is at least one place, and they do not fall."""
    size, low = fixed_bytes or source.slice_bytes, places[0]
    span = (places[count - 1] + 1 - low) * size
    if source.layout and (span > SPAN_BYTES or span > count * _BYTES_PER_READ):
        _gather_each(source, size, row, target, places, count)
        return
    slices = read(row.data, source.layout, (row.origin + low) * size, span, row.buffer) + -low * size
    unrolled = count & -8 if fixed_bytes else 0
    if fixed_bytes:
        for done in range(0, unrolled, 8):
            prefetch(slices + places[done] * size, PREFETCH_BYTES // 2)
            for each in [done + turn for turn in range(8)]:
                _move(target + each * size, slices + places[each] * size, size)
    for each in range(unrolled, count):
        _move(target + each * size, slices + places[each] * size, size)
