"""The kernels that repeat values by their lengths. `sized.py` describes the table of offsets."""

from collections.abc import Callable

from opwright.backends.cpu.jit.control import bisected, require
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import read, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    finish_streams,
    least,
    load,
    most,
    pointer,
    prefetch,
    reduced,
    splat,
    store,
    view,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.selection.repeat import BLOCK, FillSizes
from opwright.backends.cpu.selection.sized import ADDS_UP, COUNTS, SPAN_BYTES, CountSizes, Source
from opwright.backends.cpu.selection.sized_kernel import Row, add_up, copy_listed
from opwright.core.dtypes import DType, int64, uint8
from opwright.loops.selection import MOST_REPEATS

_TILE_BYTES = 8 << 10
_STORE_BYTES = 64


def count(length: DType) -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, table = sizes(call, CountSizes), tensor(call, 1, int64)
        for block in range(first, last if size.phases & COUNTS else 0):
            lengths, runs = tensor(call, 0, length) + block * BLOCK, least(BLOCK, size.elements - block * BLOCK)
            sums = all_bits = splat(0, int64, 8)
            for run in range(0, runs & -8, 8):
                prefetch(lengths + run, PREFETCH_BYTES // 2, 8 * length.size)
                some = convert(load(lengths + run, 8), int64)
                sums, all_bits = sums + some, all_bits | some
            total, bits = reduced("add", sums), reduced("or", all_bits)
            for run in range(runs & -8, runs):
                total, bits = total + lengths[run], bits | lengths[run]
            require(within(bits, MOST_REPEATS))
            table[1 + block] = total
        return add_up(table, size.blocks) if size.phases & ADDS_UP else 0

    return kernel


@staged
def _run_at(position: Word, lengths: Pointer, table: Pointer, size: FillSizes) -> tuple[Word, Word]:
    """The run that holds a position, and where it begins."""
    block = bisected(1, size.blocks, lambda block: table[1 + block] <= position) - 1
    run, begin = block * BLOCK, table[1 + block]
    while run + 1 < size.source.length and begin + lengths[run] <= position:
        begin, run = begin + lengths[run], run + 1
    return run, begin


@staged
def _fill_tile(
    filled: Pointer, count: Word, run: Word, at: Word, lengths: Pointer, source: Source, row: Row | None
) -> tuple[Word, Word]:
    """From the run that begins at `at`, which is not positive. Gives the last run and where that begins, or -1.

    With no `row`, a run's value is its number. A whole vector is stored at a time, and later runs cover the excess.
    """
    lanes = _STORE_BYTES // filled.dtype.size
    while run < source.length:
        unread = least(run + BLOCK, source.length)
        if row is not None:
            values = read(row.data, source.layout, row.origin + run, unread - run, row.buffer) + -run
        while run < unread:
            place, end = most(at, 0), at + lengths[run]
            value = splat(run if row is None else load(values + run, 1), filled.dtype, lanes)
            store(filled + place, value)
            if place + lanes < end:
                for later in range(place + lanes & -lanes // 2, least(end, count), lanes):
                    store(filled + later, value)
            if end >= count:
                return run, at
            at, run = end, run + 1
    return -1, 0


def _buffer(unit: DType) -> Pointer:
    return pointer(address_of(stack_array(uint8, _TILE_BYTES + 2 * _STORE_BYTES)) + 31 & -32, unit)


def _turns(size: FillSizes, first: Word, last: Word, count: Word) -> tuple[Word, Word]:
    return divide(count * first, size.parts)[0], divide(count * last, size.parts)[0]


def fill(length: DType, unit: DType, numbers: bool) -> Callable[..., None]:
    """For slices of one `unit`. A tile goes through a buffer if it streams, or what follows is not this thread's."""
    lanes, tile = _STORE_BYTES // unit.size, _TILE_BYTES // unit.size

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, lengths, table = sizes(call, FillSizes), tensor(call, 0, length), tensor(call, 1, int64)
        source, buffer, total, current, run, begin = size.source, _buffer(unit), table[0], -1, 0, 0
        tiles = divide(total + tile - 1, tile)[0]
        first_turn, last_turn = _turns(size, first, last, source.outer * tiles)
        for turn in range(first_turn, last_turn):
            outer, number = divide(turn, tiles)
            start = number * tile
            if outer != current:
                run, begin = _run_at(start, lengths, table, size)
            count, target = least(tile, total - start), tensor(call, 3, unit) + (outer * total + start)
            buffered = size.streaming > 0 or turn + 1 == last_turn or start + count + lanes > total
            row = None if numbers else Row(tensor(call, 2, unit), outer * source.length, scratch(call, worker, unit))
            run, at = _fill_tile(buffer if buffered else target, count, run, begin - start, lengths, source, row)
            require(run >= 0)
            if buffered:
                copy_bytes(view(target, uint8), view(buffer, uint8), count * unit.size, size.streaming)
            current, begin = outer, start + at
        finish_streams(size.streaming)

    return kernel


def fill_listed(length: DType, fixed_bytes: int) -> Callable[..., None]:
    """List the run of each position of a tile, then copy."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, lengths, table = sizes(call, FillSizes), tensor(call, 0, length), tensor(call, 1, int64)
        source, places, total, listed, run, begin = size.source, _buffer(int64), table[0], -2, 0, 0
        slice_bytes = fixed_bytes or source.slice_bytes
        tile = least(_TILE_BYTES // 8, most(1, divide(SPAN_BYTES, most(1, slice_bytes))[0]))
        tiles = divide(total + tile - 1, tile)[0]
        for turn in range(*_turns(size, first, last, tiles * source.outer)):
            number, outer = divide(turn, source.outer)
            start = number * tile
            count = least(tile, total - start)
            if number != listed:
                if number != listed + 1:
                    run, begin = _run_at(start, lengths, table, size)
                run, at = _fill_tile(places, count, run, begin - start, lengths, source, None)
                require(run >= 0)
                listed, begin = number, start + at
            row = Row(tensor(call, 2, uint8), outer * source.length, scratch(call, worker, uint8))
            target = tensor(call, 3, uint8) + (outer * total + start) * slice_bytes
            copy_listed(source, fixed_bytes, row, target, places, count)

    return kernel
