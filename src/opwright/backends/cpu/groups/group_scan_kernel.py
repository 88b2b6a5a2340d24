"""The kernels of running sums by group. A table has a row of totals for each group, for one tile of the columns."""

from collections.abc import Callable

from opwright.backends.cpu.groups.group_scan import CARRIED_CELLS, Sizes
from opwright.backends.cpu.indexing.indexed_kernel import checked, prefetch_slice
from opwright.backends.cpu.jit.control import both_ways, chosen, in_vectors
from opwright.backends.cpu.jit.convert import widen
from opwright.backends.cpu.jit.expressions import applied
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, from_bits, least, load, most, prefetch, store
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word, literal
from opwright.backends.cpu.machine import L2_BYTES
from opwright.core.dtypes import DType
from opwright.loops.ordered_groups import RunningSum

_ENTRIES_AHEAD, _ROWS_AHEAD = 32, 4


@staged
def _clear(cells: Pointer, count: Word) -> None:
    for done, lanes in in_vectors(count, 8):
        store(cells + done, literal(0, cells.dtype, lanes))


def scan(
    running: RunningSum, source: DType, result: DType, index: DType, lanes: int, one_column: bool
) -> Callable[..., None]:
    """A block is one segment of a tile. A row's last vector is moved back to its end, and has totals of its own."""
    at_once = 4 if one_column else 1

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, ids = sizes(call, Sizes), tensor(call, 1, index)
        inner, fill = 1 if one_column else size.inner, widen(from_bits(size.fill, result, lanes))
        origin, direction = chosen(size.reverse > 0, size.entries - 1, 0), chosen(size.reverse > 0, -1, 1)
        for block in range(first, last):
            tile, segment = divide(block, size.segments)
            outer, column_tile = divide(tile, size.column_tiles)
            first_column = column_tile * size.tile_columns
            columns = chosen(column_tile < size.column_tiles - 1, size.tile_columns, inner - first_column)
            pitch, corner = (
                1 if one_column else columns + lanes - 1 & -lanes,
                outer * size.entries * inner + first_column,
            )
            values, results = tensor(call, 0, source) + corner, tensor(call, 2, result) + corner
            start = least(segment * size.segment_entries, size.entries)
            stop = least(start + size.segment_entries, size.entries)

            table = scratch(call, worker, running.dtype)
            if size.segments > 1:
                table = tensor(call, 3, running.dtype) + block * size.table_cells
                _clear(table, chosen(size.writes > 0, 0, size.table_cells))
            elif size.groups <= size.entries:
                _clear(table, size.groups * pitch)
            else:
                for place in range(size.entries):
                    _clear(table + checked(ids, [place], size.groups)[0] * pitch, pitch)

            is_far = size.groups * pitch * 8 > L2_BYTES
            for writes in both_ways(size.writes > 0):
                for done, count in in_vectors(stop - start, at_once):
                    places = [origin + (start + done + turn) * direction for turn in range(count)]
                    if is_far:
                        later = least(start + done + (_ENTRIES_AHEAD if one_column else _ROWS_AHEAD), stop - count)
                        for group in [ids[origin + (later + turn) * direction] for turn in range(count)]:
                            prefetch_slice(table + group * pitch, pitch)
                    for place, group in zip(places, checked(ids, places, size.groups), strict=True):
                        for cell in range(0, 1 if one_column else columns, lanes):
                            at = place if one_column else place * inner + least(cell, most(columns - lanes, 0))
                            if lanes > 1:
                                prefetch(values + (at + _ROWS_AHEAD * direction * inner))
                                prefetch(results + (at + _ROWS_AHEAD * direction * inner * writes))
                            value, own = load(values + at, lanes), table + (group * pitch + cell)
                            total = applied(running.stepped, load(own, lanes), value)
                            store(own, total)
                            if writes:
                                store(results + at, applied(running.finished, total, value, fill))

    return kernel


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
