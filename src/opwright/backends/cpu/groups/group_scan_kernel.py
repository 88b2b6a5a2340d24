"""The kernels of running sums by group. A table has a row of totals for each group, for one tile of the columns."""

from collections.abc import Callable, Iterator
from functools import partial

from opwright.backends.cpu.groups.group_scan import CARRIED_CELLS, PartSizes, Sizes
from opwright.backends.cpu.indexing.indexed_kernel import checked, own_parts, prefetch_slice
from opwright.backends.cpu.jit.control import both_ways, chosen, in_vectors
from opwright.backends.cpu.jit.convert import widen
from opwright.backends.cpu.jit.expressions import applied
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, from_bits, least, load, prefetch, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, literal
from opwright.backends.cpu.machine import L2_BYTES
from opwright.core.dtypes import DType, int64, uint16
from opwright.loops.ordered_groups import RunningSum

_ENTRIES_AHEAD, _ROWS_AHEAD = 32, 4


@staged
def _clear(cells: Pointer, count: Word) -> None:
    for done, lanes in in_vectors(count, 8):
        store(cells + done, literal(0, cells.dtype, lanes))


def _add(running: RunningSum, fill: Vector, values: Pointer, results: Pointer | None, totals: Pointer) -> None:
    value = load(values, fill.lanes)
    total = applied(running.stepped, load(totals, fill.lanes), value)
    store(totals, total)
    if results is not None:
        store(results, applied(running.finished, total, value, fill))


def scan(
    running: RunningSum, source: DType, result: DType, index: DType, lanes: int, one_column: bool, reverse: bool
) -> Callable[..., None]:
    """A block is one segment of a tile. The first segment needs no carry, and so is written while others are summed."""

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, ids = sizes(call, Sizes), tensor(call, 1, index)
        inner, add = 1 if one_column else size.inner, partial(_add, running, widen(from_bits(size.fill, result, lanes)))
        for block in range(first, last):
            tile, segment = divide(block, size.segments)
            if size.is_carried and segment == 0:
                continue
            outer, column_tile = divide(tile, size.column_tiles)
            first_column = column_tile * size.tile_columns
            columns = chosen(column_tile < size.column_tiles - 1, size.tile_columns, inner - first_column)
            pitch, corner = (
                1 if one_column else columns + lanes - 1 & -lanes,
                outer * size.entries * inner + first_column,
            )
            values, results = tensor(call, 0, source) + corner, tensor(call, 2, result) + corner
            table = _table(call, size, block, worker, running.dtype, ids, pitch)
            is_written = size.is_carried > 0 or segment == 0
            start = least(segment * size.segment_entries, size.entries)
            stop = (
                least(start + size.segment_entries, size.entries)
                if is_written or segment < size.segments - 1
                else start
            )
            for writes in both_ways(is_written):
                for place, group in _entries(size, ids, start, stop, table, pitch, one_column, reverse):
                    if one_column:
                        add(values + place, results + place if writes else None, table + group)
                        continue
                    for cell in range(0, columns, lanes):
                        # A row's last vector is moved back to its end, and has totals of its own.
                        at = place * inner + least(cell, columns - lanes)
                        if lanes > 1:
                            later = at + inner * (-_ROWS_AHEAD if reverse else _ROWS_AHEAD)
                            prefetch(values + later)
                            prefetch((results if writes else values) + later)
                        add(values + at, results + at if writes else None, table + (group * pitch + cell))

    return kernel


def scan_parts(running: RunningSum, source: DType, result: DType, reverse: bool) -> Callable[..., None]:
    """For one column that has been partitioned. A block is an owner."""

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        (parts, fill), table = sizes(call, PartSizes), scratch(call, worker, running.dtype)
        values, ids, results = tensor(call, 0, source), tensor(call, 1, uint16), tensor(call, 3, result)
        groups, add = 1 << parts.low_bits, partial(_add, running, widen(from_bits(fill, result, 1)))
        for owner in range(first, last):
            _clear(table, groups)
            for start, count in own_parts(parts, tensor(call, 2, int64), 0, owner, (values, ids, results), reverse):
                for done, lanes in in_vectors(count, 8):
                    places = [start + (count - 1 - done - turn if reverse else done + turn) for turn in range(lanes)]
                    for place, group in zip(places, checked(ids, places, groups), strict=True):
                        add(values + place, results + place, table + group)

    return kernel


@staged
def _table(call: Word, size: Sizes, block: Word, worker: Word, dtype: DType, ids: Pointer, pitch: Word) -> Pointer:
    """With the totals that a block starts from."""
    table = scratch(call, worker, dtype)
    if size.segments > 1:
        table = tensor(call, 3, dtype) + block * size.table_cells
        _clear(table, chosen(size.is_carried > 0, 0, size.table_cells))
    elif size.groups <= size.entries:
        _clear(table, size.groups * pitch)
    else:
        for place in range(size.entries):
            _clear(table + checked(ids, [place], size.groups)[0] * pitch, pitch)
    return table


@staged
def _entries(
    size: Sizes, ids: Pointer, start: Word, stop: Word, table: Pointer, pitch: Word, one_column: bool, reverse: bool
) -> Iterator[tuple[Word, Word]]:
    """The place and the group of each, from the turn `start` up to `stop`."""
    is_far, ahead = size.groups * pitch * 8 > 2 * L2_BYTES, _ENTRIES_AHEAD if one_column else _ROWS_AHEAD

    def places(turn: Word, count: int) -> list[Word]:
        return [size.entries - turn - (1 + each) if reverse else turn + each for each in range(count)]

    for done, count in in_vectors(stop - start, 8 if one_column else 1):
        if is_far:
            for group in [ids[place] for place in places(least(start + done + ahead, stop - count), count)]:
                prefetch_slice(table + group * pitch, pitch)
        own = places(start + done, count)
        groups = checked(ids, own, size.groups)
        for number in tuple(range(count)):
            yield own[number], groups[number]


def carry(running: RunningSum) -> Callable[..., None]:
    """Replaces each segment's table by the sum of those before it."""

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, Sizes)
        for block in range(first, last):
            tile, part = divide(block, divide(size.table_cells + CARRIED_CELLS - 1, CARRIED_CELLS)[0])
            tables = tensor(call, 0, running.dtype) + tile * size.segments * size.table_cells
            for cell in range(part * CARRIED_CELLS, least((part + 1) * CARRIED_CELLS, size.table_cells), 16):
                total = literal(0, running.dtype, 16)
                for segment in range(size.segments):
                    own = tables + (segment * size.table_cells + cell)
                    following = applied(running.merged, total, load(own, 16))
                    store(own, total)
                    total = following

    return kernel
