"""The kernels that repeat values by their lengths. `plans/repeat.py` describes the table of offsets."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.bit_counts import reduced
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
    splat,
    store,
    view,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, stack_array
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.selection.listed_kernel import Rows, copy_listed
from opwright.backends.cpu.selection.offsets_kernel import add_up
from opwright.backends.cpu.selection.repeat import BLOCK, TILE_BYTES, CountSizes, FillSizes
from opwright.backends.cpu.selection.sized import ADDS_UP, COUNTS, SPAN_BYTES
from opwright.core.dtypes import DType, int64, uint8
from opwright.loops.selection import MOST_REPEATS

_STORE_BYTES = 64
_BUFFER_BYTES = TILE_BYTES + 2 * _STORE_BYTES


def _taken_in(sums: Vector, bits: Vector, lengths: Pointer) -> tuple[Vector, Vector]:
    prefetch(lengths, 2048, sums.lanes * lengths.dtype.size)
    values = convert(load(lengths, sums.lanes), int64)
    return sums + values, bits | values


def _reduced(sums: Vector, bits: Vector) -> tuple[Any, ...]:
    return reduced("add", sums), reduced("or", bits)


def count(length: DType) -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, lengths, table = sizes(call, CountSizes), tensor(call, 0, length), tensor(call, 1, int64)
        for block in range(first, last if size.phases & COUNTS else 0):
            run, end = block * BLOCK, least((block + 1) * BLOCK, size.runs)
            sums = all_bits = splat(0, int64, 8)
            while run + 8 <= end:
                sums, all_bits = _taken_in(sums, all_bits, lengths + run)
                run += 8
            total, bits = _reduced(sums, all_bits)
            while run < end:
                total, bits, run = total + lengths[run], bits | lengths[run], run + 1
            if not within(bits, MOST_REPEATS):
                return 1
            table[1 + block] = total
        return add_up(table, size.blocks) if size.phases & ADDS_UP else 0

    return kernel


@staged
def _run_at(position: int, lengths: Pointer, table: Pointer, size: FillSizes) -> tuple[int, int]:
    """The run that holds a position, and where it begins."""
    low, high = 0, size.blocks
    while low + 1 < high:
        middle = (low + high) >> 1
        low, high = (middle, high) if table[1 + middle] <= position else (low, middle)
    run, begin = low * BLOCK, table[1 + low]
    while run + 1 < size.runs and begin + lengths[run] <= position:
        begin, run = begin + lengths[run], run + 1
    return run, begin


class _Row(NamedTuple):
    values: Pointer
    origin: Any
    buffer: Pointer


@staged
def _fill_tile(
    filled: Pointer, count: int, run: int, at: int, lengths: Pointer, size: FillSizes, row: _Row | None
) -> tuple[int, int]:
    """From the run that begins at `at`, which is not positive. Gives the last run and where that begins, or -1.

    With no `row`, a run's value is its number. A whole vector is stored at a time, and later runs cover the excess.
    """
    lanes = _STORE_BYTES // filled.dtype.size
    while run < size.runs:
        unread = least(run + BLOCK, size.runs)
        if row is not None:
            values = read(row.values, size.layout, row.origin + run, unread - run, row.buffer) + -run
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
    return pointer(address_of(stack_array(uint8, _BUFFER_BYTES)) + 31 & -32, unit)


def _turns(size: FillSizes, first: Any, last: Any, count: Any) -> tuple[Any, Any]:
    return divide(count * first, size.parts)[0], divide(count * last, size.parts)[0]


def fill(length: DType, unit: DType, numbers: bool) -> Callable[..., int]:
    """For slices of one `unit`. A tile goes through a buffer if it streams, or what follows is not this thread's."""
    lanes, tile = _STORE_BYTES // unit.size, TILE_BYTES // unit.size

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, lengths, table = sizes(call, FillSizes), tensor(call, 0, length), tensor(call, 1, int64)
        buffer, total, current, run, begin = _buffer(unit), table[0], -1, 0, 0
        tiles = divide(total + tile - 1, tile)[0]
        first_turn, last_turn = _turns(size, first, last, size.outer * tiles)
        for turn in range(first_turn, last_turn):
            outer, number = divide(turn, tiles)
            start = number * tile
            if outer != current:
                run, begin = _run_at(start, lengths, table, size)
            count, target = least(tile, total - start), tensor(call, 3, unit) + (outer * total + start)
            buffered = size.streaming > 0 or turn + 1 == last_turn or start + count + lanes > total
            row = None if numbers else _Row(tensor(call, 2, unit), outer * size.runs, scratch(call, worker, unit))
            run, at = _fill_tile(buffer if buffered else target, count, run, begin - start, lengths, size, row)
            if run < 0:
                return 1
            if buffered:
                copy_bytes(view(target, uint8), view(buffer, uint8), count * unit.size, size.streaming)
            current, begin = outer, start + at
        finish_streams(size.streaming)
        return 0

    return kernel


def fill_listed(length: DType, fixed: int) -> Callable[..., int]:
    """List the run of each position of a tile, then copy. `fixed` is the bytes in a slice, or 0 for any."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, lengths, table = sizes(call, FillSizes), tensor(call, 0, length), tensor(call, 1, int64)
        places, total, piece, listed, run, begin = _buffer(int64), table[0], fixed or size.piece, -2, 0, 0
        tile = least(TILE_BYTES // 8, most(1, divide(SPAN_BYTES, most(1, piece))[0]))
        tiles = divide(total + tile - 1, tile)[0]
        # Rows share a list, so short ones go together.
        rows = most(1, divide(SPAN_BYTES // 4, most(1, most(total, size.runs) * piece))[0])
        groups = divide(size.outer + rows - 1, rows)[0]
        first_turn, last_turn = _turns(size, first, last, tiles * groups)
        for turn in range(first_turn, last_turn):
            number, group = divide(turn, groups)
            start, outer = number * tile, group * rows
            count = least(tile, total - start)
            if number != listed:
                if number != listed + 1:
                    run, begin = _run_at(start, lengths, table, size)
                run, at = _fill_tile(places, count, run, begin - start, lengths, size, None)
                if run < 0:
                    return 1
                listed, begin = number, start + at
            source = tensor(call, 2, uint8), size.layout, scratch(call, worker, uint8), piece
            given = Rows(*source, outer * size.runs, least(rows, size.outer - outer), size.runs, total)
            copy_listed(tensor(call, 3, uint8) + (outer * total + start) * piece, given, places, count)
        return 0

    return kernel
