"""Planning a statistic of sorted groups: the counting sort of the ids, and then one group's columns at a time.

A single column travels with that sort, so its groups are then read in order. Other slices are gathered by position.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import CACHE_LINE, L2_BYTES, MEMORY_RUN_BYTES
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.sorting import quicksort
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, int64
from opwright.core.groups import SortedSpec
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser
from opwright.loops.indexing import changed
from opwright.loops.ordered_groups import RANK_WEIGHTS, GroupSort, may_be_missing
from opwright.loops.sorting import KeyMap

OVERRUN = 32
"""Elements by which the kernel may pass the end of a group."""
_BLOCK_ELEMENTS, _ENTRY_WORK = 8192, 64
_SPARE_WORDS = {"ranks": 2, "first k": 2}


class Tiling(NamedTuple):
    tile_columns: int
    column_tiles: int
    tile_length: int
    """In entries and groups together, since empty groups are work too."""
    tiles: int


class Room(NamedTuple):
    """Where a group is sorted: in a thread's scratch, or if too long for that, in its own part of the spill."""

    longest: int
    entry_bytes: int
    slack_bytes: int
    spill_bytes: int
    """For each outer row and tile of the columns."""


class Options(NamedTuple):
    key_map: KeyMap
    sorter: Address
    has_missing: int
    skips: int
    fill: int
    levels: Address
    """Pairs of a level's bits and its place in the result, in rising order."""
    level_count: int
    k: int
    first_weight: int
    last_weight: int
    run_weight: int
    own_weight: int


class Sizes(NamedTuple):
    outer: int
    entries: int
    inner: int
    groups: int
    is_carried: int
    has_order: int
    tiling: Tiling
    room: Room
    options: Options


def _tiling(loop: GroupSort, threads: int) -> Tiling:
    (outer, count, inner), item = loop.values.around(loop.axis), loop.values.dtype.size
    cached = L2_BYTES // 4 // ceil_div(count + 1, greater(loop.size, 1))
    shared = ceil_div(outer * inner * greater(loop.size, 1) * item, 4 * threads)
    row_bytes = greater(lesser(lesser(cached, shared), MEMORY_RUN_BYTES) & -CACHE_LINE, CACHE_LINE)
    columns = lesser(inner, row_bytes // item)
    length = ceil_div(_BLOCK_ELEMENTS, columns)
    return Tiling(columns, ceil_div(inner, columns), length, ceil_div(count + loop.size, length))


def _room(loop: GroupSort, tiling: Tiling, threads: int, is_carried: bool) -> Room:
    """All the threads' scratch together holds about as many entries as there are."""
    (outer, count, _), dtype = loop.values.around(loop.axis), loop.values.dtype
    gathered = 0 if is_carried else tiling.tile_columns
    entry_bytes = gathered * dtype.size + quicksort.key_dtype(dtype).size + 8 * _SPARE_WORDS.get(loop.statistic, 0)
    slack_bytes = 2 * OVERRUN * entry_bytes + 2 * CACHE_LINE * (gathered + 1)
    longest = lesser(count, greater(count * outer * tiling.column_tiles // threads, tiling.tile_length))
    spill_bytes = count * entry_bytes + (count // longest + 1) * slack_bytes if longest < count else 0
    return Room(longest, entry_bytes, slack_bytes, spill_bytes)


def _options(loop: GroupSort) -> Options:
    dtype = loop.values.dtype
    sorter = quicksort.sorter(int64 if loop.statistic == "ranks" else quicksort.key_dtype(dtype))
    key_map = KeyMap.of(dtype, loop.descending)
    levels = np.array(loop.levels, np.float64)
    table = np.stack([np.sort(levels).view(np.int64), levels.argsort()], 1)
    missing = may_be_missing(dtype), loop.skips, loop.fill_bits
    return Options(key_map, sorter, *missing, table, len(table), loop.k, *RANK_WEIGHTS[loop.ties])


def _finisher(loop: GroupSort, position: DType, *, is_carried: bool, has_order: bool) -> Job:
    """A function of the dense values, the order, the offsets and the results."""
    (outer, count, inner), dtype = loop.values.around(loop.axis), loop.values.dtype
    work = _ENTRY_WORK * (loop.values.size + loop.results[0].size)
    tiling = _tiling(loop, threads := threads_for(work))
    room = _room(loop, tiling, threads, is_carried)
    sizes = Sizes(outer, count, inner, loop.size, is_carried, has_order, tiling, room, _options(loop))
    # Only an interpolation needs more than the bits.
    computes = loop.statistic == "quantiles"
    dtypes = [each.as_number if computes else quicksort.signed_like(each) for each in (dtype, loop.dtype)]
    variant = Variant("groups.group_sort_kernel.statistics", (loop.statistic, *dtypes, position))
    scratch = room.longest * room.entry_bytes + room.slack_bytes
    finish = job(variant, sizes, blocks=outer * tiling.column_tiles * tiling.tiles, work=work, scratch=scratch)
    new_spill = allocator_for((outer * tiling.column_tiles * room.spill_bytes,), np.dtype(np.uint8))
    return lambda *arrays: finish(new_spill(), *arrays)


def _by_ids(loop: GroupSort, ids: Meta) -> Job:
    index, count, position = sort.index_dtype(loop.ids), loop.ids.size, sort.position_dtype(loop.ids.size)
    is_empty, is_carried = not loop.results[0].size, bool(loop.values.size == count)
    orders = not is_carried or loop.statistic in ("first k", "ranks")
    fill = sort.sorter(
        index, count, loop.size, position, carried=loop.values.dtype if is_carried else None, orders=orders
    )
    finish = None if is_empty else _finisher(loop, position, is_carried=is_carried, has_order=orders)
    new_order, new_offsets = (allocator_for((each,), position.numpy) for each in (count * orders, loop.size + 1))
    new_values = allocator_for((count * is_carried + OVERRUN,), np.dtype(f"u{loop.values.dtype.size}"))
    dense = sort.densifier(ids, index)

    def run(values: Array, ids: Array, *results: Array) -> int:
        order, offsets = new_order(), new_offsets()
        moved = new_values() if is_carried else values
        if fill(dense(ids), order, offsets, *((values, moved) if is_carried else ())):
            return 1
        return finish(moved, order, offsets, *results) if finish else 0

    return run


def _by_groups(loop: GroupSort, position: DType, sorting: Sequence[Meta]) -> Job:
    if not loop.results[0].size:
        return lambda *arrays: 0
    finish = _finisher(loop, position, is_carried=False, has_order=len(sorting) > 1)
    densifiers: list[Callable[[Array], Array]] = [sort.densifier(each, position) for each in sorting]

    def run(values: Array, ids: Array, *rest: Array) -> int:
        given = [dense(each) for dense, each in zip(densifiers, rest, strict=False)]
        return finish(values, given[0], given[-1], *rest[len(given) :])

    return run


def prepare(loop: GroupSort, inputs: Sequence[Meta], out: Meta | None) -> Step:
    dense = sort.densifier(inputs[0], loop.values.dtype)
    if isinstance(loop.ids, SortedSpec):
        run = _by_groups(loop, sort.index_dtype(loop.ids.offsets), inputs[2:])
    else:
        run = _by_ids(loop, inputs[1])

    def step(values: Array, ids: Array, *rest: Array) -> None:
        if run(dense(values), ids, *rest):
            loop.check_indices(ids)
            raise changed(loop.ids)

    return step


LOOPS = {GroupSort: Planner(prepare)}
