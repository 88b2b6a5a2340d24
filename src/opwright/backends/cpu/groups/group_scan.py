"""Planning running sums by group. Each entry is added to its group's total in a table, so nothing is sorted.

Threads take tiles of the columns. If those are few, the entries are also cut into segments: a first launch sums each
segment into a table of its own, and a second turns those into the totals that the segments start from. With too
many groups for that, many threads partition a single column by group, and put the totals back in its order afterwards.
"""

from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends import Step
from opwright.backends.cpu import sum_order
from opwright.backends.cpu.indexing import partition, sort
from opwright.backends.cpu.indexing.gather import distinct_putter
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import L2_BYTES
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops.indexing import Gather, changed
from opwright.loops.ordered_groups import GroupScan

CARRIED_CELLS = 4096
"""Of a table, in a block of the second launch."""
_LANES, _NARROWEST_TILE, _WIDEST_TILE = 8, 64, 1024


class Sizes(NamedTuple):
    entries: int
    groups: int
    inner: int
    tile_columns: int
    column_tiles: int
    segments: int
    segment_entries: int
    table_cells: int
    fill: int
    is_carried: int = 0
    """Whether the tables hold the totals that their segments start from."""


class PartSizes(NamedTuple):
    parts: partition.Parts
    fill: int


def _segments(loop: GroupScan) -> int:
    outer, count, inner = loop.values.around(loop.axis)
    blocks = outer * ceil_div(inner, sum_order.GROUP_SCAN_COLUMNS)
    shortest = sum_order.GROUP_SCAN_ENTRIES_PER_GROUP * loop.size + sum_order.SHORTEST_GROUP_SCAN_SEGMENT
    segments = lesser(sum_order.SEGMENTED_BLOCKS // blocks, count // shortest)
    return segments if segments >= sum_order.ENOUGH_TILES else 1


def _in_parts(loop: GroupScan, parts: partition.Parts) -> Job:
    count, dtypes = parts.entries, (loop.values.dtype.as_number, loop.dtype.as_number)
    divide = partition.partitioner(sort.index_dtype(loop.ids), parts, partition.carrier(dtypes[0].size), orders=True)
    variant = Variant("groups.group_scan_kernel.scan_parts", (loop.running, *dtypes, loop.reverse))
    sizes = PartSizes(parts, loop.fill_bits)
    scan = job(variant, sizes, blocks=parts.owners, work=16 * count, scratch=8 << parts.low_bits)
    back = Gather(Spec((count,), dtypes[1]), Spec((count,), sort.position_dtype(count)), 0)
    put, new_totals = distinct_putter(back, Meta((count,), dtypes[1].numpy)), allocator_for((count,), dtypes[1].numpy)

    def run(values: Array, ids: Array, out: Array) -> int:
        if not (moved := divide(ids, values)):
            return 1
        return scan(moved.values, moved.low_bits, moved.offsets, totals := new_totals()) or put(
            out, moved.order, totals
        )

    return run


def _scanner(loop: GroupScan) -> Job:
    """A function of the values, the ids and the result, all dense."""
    (outer, count, inner), segments = loop.values.around(loop.axis), _segments(loop)
    lanes, work = _LANES if inner >= _LANES else 1, 16 * loop.values.size
    if segments == 1 and (parts := partition.parts_for(count, 1, loop.size, work)) and outer * inner == 1:
        return _in_parts(loop, parts)
    cached = lesser(L2_BYTES // 16 // greater(loop.size, 1), ceil_div(outer * inner, threads_for(work)))
    tile_columns = round_up(lesser(inner, greater(_NARROWEST_TILE, lesser(cached, _WIDEST_TILE))), lanes)
    sizes = Sizes(
        entries=count,
        groups=loop.size,
        inner=inner,
        tile_columns=tile_columns,
        # The last takes in a remainder of less than a vector.
        column_tiles=ceil_div(inner - (lanes - 1), tile_columns),
        segments=segments,
        segment_entries=ceil_div(count, segments),
        table_cells=round_up(loop.size * (tile_columns + lanes * (lanes > 1)), 16),
        fill=loop.fill_bits,
    )
    dtypes = loop.values.dtype.as_number, loop.dtype.as_number, sort.index_dtype(loop.ids)
    variant = Variant("groups.group_scan_kernel.scan", (loop.running, *dtypes, lanes, bool(inner == 1), loop.reverse))
    tiles = outer * sizes.column_tiles
    if segments == 1:
        return job(variant, sizes, blocks=tiles, work=work, scratch=8 * sizes.table_cells + 8)
    measure, write = (
        job(variant, sizes._replace(is_carried=each), blocks=tiles * segments, work=work) for each in (0, 1)
    )
    cells, carrying = tiles * segments * sizes.table_cells, Variant("groups.group_scan_kernel.carry", (loop.running,))
    carry = job(carrying, sizes, blocks=tiles * ceil_div(sizes.table_cells, CARRIED_CELLS), work=16 * cells)
    new_tables = allocator_for((cells,), loop.running.dtype.numpy)

    def run(*arrays: Array) -> int:
        tables = new_tables()
        return measure(*arrays, tables) or carry(tables) or write(*arrays, tables)

    return run


def prepare(loop: GroupScan, inputs: Sequence[Meta], out: Meta | None) -> Step:
    index, is_empty = sort.index_dtype(loop.ids), not loop.values.size
    dense_values, dense_ids = sort.densifier(inputs[0], loop.values.dtype), sort.densifier(inputs[1], index)
    # The caller's own array must not be written before a bad index is found.
    check = sort.range_check(index, loop.ids.size, loop.size) if is_empty or out is not None else None
    scan = None if is_empty else _scanner(loop)

    def step(values: Array, ids: Array, *rest: Array) -> None:
        named = dense_ids(ids)
        if (check and check(named)) or (scan and scan(dense_values(values), named, rest[-1])):
            loop.check_indices(ids)
            raise changed(loop.ids)

    return step


LOOPS = {GroupScan: Planner(prepare)}
