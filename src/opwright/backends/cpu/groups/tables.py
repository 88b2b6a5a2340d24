"""Planning a fold into tables, which takes the entries in their own order."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from opwright.backends.cpu.groups import lengths, stacking
from opwright.backends.cpu.groups.forms import (
    IDS,
    RESULT,
    STACK_BYTES,
    TABLES,
    Folding,
    Run,
    altered,
    entries_of,
    lane_choices,
    lanes_for,
)
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.shares import CACHED_BYTES, owner_count, table_count
from opwright.backends.cpu.indexing.slices import placement
from opwright.backends.cpu.indexing.sort import CHUNK, MOST_AHEAD
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import grain_of
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, should_stream, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.selection.select import SET_PLACES
from opwright.core.parameters import Array
from opwright.scalar.folds import MOST_FLOAT32_TERMS, Fold

BAND = 8
"""Outer rows of single elements that the kernel can take as the columns of one slice."""
WIDEST = 4096
"""Elements in a slice."""
PACKED_LANES = 4
"""Slices up to this wide are loaded several at a time, so they must follow each other."""
SCREENED_ROUNDINGS = 60
"""An addition is not counted if it errs by less than this many roundings of its term."""
SCREENED_CHUNK = 4 * CHUNK
"""Counting waits for memory once in each chunk, so those are longer."""

_STRIP_BYTES = 128
# A transposed input is gathered quickly only if this many slices come at once.
_FEWEST_READ = 16
_BAND_CHUNK, _SHORTEST_BAND = 256, 32
_SUM_WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16)
# Below this many elements a fixed width saves less time than a call takes, so it is not worth a variant.
_FEWEST_SPECIALISED = 4096


class Shape(NamedTuple):
    """The structural constants of a variant."""

    lanes: int
    single: bool
    """Whether a slice is `lanes` wide."""
    owning: bool = False
    """Whether a block takes only the entries of its own groups."""
    banded: bool = False
    spaced: bool = False
    """Whether the table is a result whose slices lie apart."""
    counted: bool = False
    """Whether the table comes with counters, to find a group that is too long for a float32 sum."""


class Sizes(NamedTuple):
    layout: int
    pitch: int
    outer_pitch: int
    target_layout: int
    set_places: int
    fill: int
    ddof: int
    scale: int
    outer: int
    entries: int
    all_entries: int
    """Of all the outer rows. If they are stacked, the last stack may have fewer entries and groups."""
    rows: int
    groups: int
    all_groups: int
    inner: int
    cell_pitch: int
    """Elements from one group's cells to the next's."""
    result_outer_pitch: int
    tallies: int
    """Where in a table they start, in bytes."""
    first_counter: int
    """The same, for the counters of a partial table's entries."""
    counters: int
    table: int
    """Elements from one partial table to the next."""
    tables: int
    direct: int
    """Whether the result is itself the table."""
    checks: int
    """Whether a block checks all the ids before it writes."""
    chunk: int
    buffer_bytes: int
    uncached: int
    streaming: int
    """Whether the entries are too many to be in any cache."""
    ahead: int
    fills: int
    shares: int
    """Blocks for each outer row."""
    share_groups: int
    share_entries: int


def is_plain(fold: Fold) -> bool:
    """Whether the state is one number, which is also the result. Its table is then laid out like the result."""
    return fold.reduce in ("sum", "prod") and fold.counts == "unused" and not (fold.skip_nan or fold.scales)


def screens(fold: Fold, shape: Shape) -> bool:
    """Whether it counts only additions that lose much of their term. A store for each would slow narrow sums down."""
    return shape.counted and is_plain(fold) and shape.single and shape.lanes <= PACKED_LANES


def most_counted(fold: Fold, shape: Shape) -> int:
    return MOST_FLOAT32_TERMS - SCREENED_ROUNDINGS * screens(fold, shape)


def _fold(loop: Folding, width: int) -> Fold:
    # A lone element shares a cache line with its count. For more, one count serves all.
    return loop.fold(knows_counts=width > 1)


def _hopeful_fold(loop: Folding) -> Fold | None:
    """For extremes of single elements, a quicker fold that gives up at a NaN or at the least extreme value."""
    suits = loop.reduce in ("min", "max") and not loop.skips and not loop.raw
    return altered(loop.fold(), counts="inferred") if suits else None


def _variant(loop: Folding, fold: Fold, shape: Shape) -> Variant:
    return Variant("groups.tables_kernel.tables", (fold, entries_of(loop), sort.index_dtype(loop.ids), shape))


def _sum_lanes(loop: Folding) -> int:
    """For sums of any width. Widening costs more instructions, which a longer step wins back."""
    return 32 if loop.wide else 64 // loop.fold().dtype.size


def _strips(loop: Folding) -> list[tuple[int, bool]]:
    if is_plain(fold := _fold(loop, BAND)):
        return [(_sum_lanes(loop), False), *((width, True) for width in _SUM_WIDTHS)]
    return [each for each in product(lane_choices(fold, _STRIP_BYTES), (False, True)) if each != (1, False)]


def variants(loop: Folding) -> Iterator[Variant]:
    for (lanes, single), owning in product(_strips(loop), (False, True)):
        yield _variant(loop, _fold(loop, lanes), Shape(lanes, single, owning))
        if loop.adds and not loop.sources and loop.fold().dtype == loop.values.dtype:
            yield _variant(loop, loop.fold(), Shape(lanes, single, owning, spaced=True))
        if loop.fold().drifts and not owning and not lengths.has_counts(loop):
            yield _variant(loop, _fold(loop, lanes), Shape(lanes, single, counted=True))
    if not loop.sources:
        yield _variant(loop, _fold(loop, BAND), Shape(BAND, True, banded=True))
    if hopeful := _hopeful_fold(loop):
        yield from (_variant(loop, hopeful, Shape(1, True, owning)) for owning in (False, True))
    yield from (each(sort.index_dtype(loop.ids)) for each in (sort.check_variant, stacking.variant))


def slot_bytes(loop: Folding) -> int:
    fold = _fold(loop, loop.shape[2])
    return loop.shape[2] * len(fold.start) * fold.dtype.size


def partial_tables(loop: Folding) -> int:
    """How many. To merge a widened slot costs as much as two."""
    parts = 1 + loop.wide
    return table_count(loop.count, parts * loop.size, slot_bytes(loop) // parts)


def reads_better(loop: Folding, values: Array) -> bool:
    """Whether the input is transposed, so that one table is quicker than sorting. Short groups get the same bits."""
    suits = 1 < loop.shape[2] <= WIDEST and not loop.sources and loop.size <= loop.count
    return suits and grain_of(values) is not None and placement(values, loop.axis).layout is not None


def _takes_bands(loop: Folding, values: Array, target_layout: Array | None) -> bool:
    """Each sum keeps its order in a band, so this may rest on the layout and the threads."""
    (outer, _, inner), direct = loop.shape, loop.adds and loop.fold().dtype == loop.values.dtype
    costly = len(loop.fold(knows_counts=True).start) > 1
    return (
        inner == 1
        and 2 * outer > BAND
        and 3 * ceil_div(outer, BAND) >= min(threads_for(loop.work), outer)
        and loop.count >= max(0 if costly else _SHORTEST_BAND, _FEWEST_SPECIALISED // outer)
        and loop.count >= (3 * loop.size if direct else loop.size // 8)
        and BAND * loop.size * slot_bytes(loop) <= 4 * CACHED_BYTES
        and target_layout is None
        and not loop.spacing
        and placement(values, loop.axis).layout is None
    )


def prepare(loop: Folding, tables: int, values: Array, target_layout: Array | None = None, guards: bool = False) -> Run:
    """With `guards`, nothing is written before every id has been checked."""
    inner, rest = loop.shape[2], (tables, values, target_layout, guards)
    if _takes_bands(loop, values, target_layout):
        return _prepare_fold(loop, _fold(loop, BAND), Shape(BAND, True, banded=True), *rest)
    fold = _fold(loop, inner)
    if is_plain(fold):
        single = inner in _SUM_WIDTHS and (inner == 1 or loop.shape[0] * loop.count * inner >= _FEWEST_SPECIALISED)
        return _prepare_fold(loop, fold, Shape(inner if single else _sum_lanes(loop), single), *rest)
    lanes = lanes_for(inner, lane_choices(fold, _STRIP_BYTES))
    general = _prepare_fold(loop, fold, Shape(lanes, lanes == inner), *rest)
    if inner > 1 or not (hopeful := _hopeful_fold(loop)):
        return general
    attempt = _prepare_fold(loop, hopeful, Shape(1, True), *rest)
    return lambda *arrays: attempt(*arrays) and general(*arrays)


def _prepare_fold(
    loop: Folding, fold: Fold, shape: Shape, tables: int, values: Array, target_layout: Array | None, guards: bool
) -> Run:
    (outer, rows, inner), work, item, index = loop.shape, loop.work, fold.dtype.size, sort.index_dtype(loop.ids)
    direct = is_plain(fold) and fold.dtype == loop.result.dtype and tables == 1 and not shape.banded
    stacks = not shape.banded and not fold.reduce.startswith("arg") and loop.size < 1 << 20
    stacks = stacks and loop.result_pitches[1] == loop.size * loop.result_pitches[0]
    stack = stacking.stack_for(outer, inner * max(loop.count, 0 if direct else loop.size)) if stacks else 1
    count, groups = stack * loop.count, stack * loop.size
    width, bands = (BAND, ceil_div(outer, BAND)) if shape.banded else (inner, ceil_div(outer, stack))
    cell_pitch = width if is_plain(fold) else round_up(width, shape.lanes) * len(fold.start)
    owners = owner_count(bands, count, groups, cell_pitch * item, work) if tables == 1 and not shape.banded else 1
    share_groups = ceil_div(groups, owners)
    shares = ceil_div(groups, share_groups)
    # Narrow cells are cleared and finished eight at a time.
    tallies = round_up((round_up(share_groups, 8) if width <= 4 else share_groups) * cell_pitch, 32)
    first_counter = round_up(tallies + (share_groups + 8) * (fold.counts == "given"), 32)
    counted = fold.drifts and tables > 1 and not lengths.has_counts(loop)
    shape = shape._replace(owning=owners > 1, spaced=bool(loop.spacing), counted=counted)
    counters = lengths.counters_for(ceil_div(count, tables), groups, most_counted(fold, shape)) * counted
    # An odd number of cache lines apart, so that the tables fall in different cache sets.
    table = first_counter + round_up(counters // item, 32) + 16

    packed = shape.single and not loop.sources and shape.lanes <= PACKED_LANES
    lying, row_bytes = placement(values, loop.axis, packed=packed, stacked=stack > 1), inner * loop.values.dtype.size
    buffered = lying.layout is not None or target_layout is not None
    chunk = (
        _BAND_CHUNK
        if shape.banded
        else max(_FEWEST_READ, min(CHUNK, 4 * CHUNK // inner))
        if buffered or tables > 1
        else CHUNK
    )
    chunk = SCREENED_CHUNK if screens(fold, shape) and not buffered else chunk
    buffer_bytes = round_up(max(chunk * row_bytes, CHUNK * 8), 64) * buffered
    if shape.banded:
        buffer_bytes = round_up(BAND * 8 * max(chunk, groups * len(fold.finished)), 64)
    # Any other table is a block's own, and is filled, with every id met, before the result is written.
    guards = guards and direct and stack == 1
    checks = guards and bands * shares <= threads_for(work) and count <= 4 * sort.CHECK_BLOCK
    sizes = Sizes(
        *(0, lying.pitch, stack * lying.outer_pitch, 0, 0, *loop.words),
        *(outer, count, outer * loop.count, rows, groups, outer * loop.size, inner),
        *(
            loop.spacing[0] if loop.spacing else cell_pitch,
            stack * loop.result_pitches[1],
            tallies * item,
            first_counter * item,
            counters,
            table,
            tables,
            direct,
            checks,
            chunk,
            buffer_bytes,
        ),
        uncached=max(share_groups * cell_pitch * item // 4, loop.values.nbytes * bool(loop.sources)) > CACHED_BYTES,
        streaming=should_stream(loop.values.nbytes + loop.ids.nbytes) and not shape.banded,
        ahead=max(2, min(MOST_AHEAD, 4096 // row_bytes)),
        fills=True,
        shares=shares,
        share_groups=share_groups,
        share_entries=ceil_div(count, tables),
    )

    def phase(sizes: Sizes, work: int, scratch: int) -> Job:
        words = [lying.layout, *sizes[1:3], target_layout, SET_PLACES, *sizes[5:]]
        variant, scratch = _variant(loop, fold, shape), scratch * (scratch > STACK_BYTES)
        return job(variant, words, blocks=bands * sizes.shares, work=work, scratch=scratch, result=RESULT)

    if tables == 1:
        whole = phase(sizes, work, buffer_bytes + table * item * (not direct))
        if checks or not guards:
            return stacking.stacking(whole, index, loop.count, loop.size, stack)
        check = sort.range_check(index, count, groups)
        return lambda *arrays: check(arrays[IDS]) or whole(*arrays)
    merged = round_up(ceil_div(4096, cell_pitch), 8)
    merging = sizes._replace(fills=False, shares=ceil_div(groups, merged), share_groups=merged)
    fill = phase(sizes._replace(shares=tables), work, buffer_bytes)
    finish = phase(merging, tables * table * item, merged * row_bytes * (target_layout is not None))
    # With room to start at a cache line.
    new_tables = allocator_for((tables * table + 64 // item,), fold.dtype.numpy)

    def run(*given: Array) -> int:
        arrays = *given[:TABLES], new_tables(), *given[TABLES + 1 :]
        return fill(*arrays) or finish(*arrays)

    return run
