"""Planning a fold into tables, which takes the entries in their own order. Threads divide the work in three ways:

- by outer rows, each of which has a table of its own;
- into *partial tables*, each of a fixed share of the entries, which are then merged;
- among *owners*, each of which has a range of the groups and picks out their entries. On many threads the
  entries are first partitioned among the owners, and a partial table may have owners too.

Short outer rows are taken together. A *stack* is several end to end, as one long row whose ids name a longer row of
groups. A *band* is eight rows of single elements, transposed, so that they make slices which fill a vector.
"""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from opwright.backends.cpu import sum_order
from opwright.backends.cpu.groups.folding import (
    Arrays,
    CommonSizes,
    Folding,
    Run,
    after_checking,
    altered,
    counters_for,
    fold_job,
    lane_choices,
    lanes_for,
    long_group_finder,
    or_else,
    unless,
)
from opwright.backends.cpu.indexing import partition, sort
from opwright.backends.cpu.indexing.partition import Parts
from opwright.backends.cpu.indexing.slices import placement
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import grain_of, layout_of
from opwright.backends.cpu.machine import CACHE_LINE, L2_BYTES, L3_BYTES, PREFETCH_BYTES
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, should_stream, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.selection.select import SET_PLACES
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, uint16
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.scalar.folds import MOST_FLOAT32_TERMS, Fold

BAND = 8
PACKED_LANES = 4
"""Slices up to this wide are loaded several at a time, so they must follow each other."""

_BAND_CHUNK, _SHORTEST_BAND = 256, 32
_STACK_ELEMENTS, _LONGEST_STACKED = 2048, 256
_MERGED_ELEMENTS = 4096


class Form(NamedTuple):
    """The structural constants of a variant."""

    lanes: int
    one_strip: bool
    """Whether a slice is just `lanes` wide."""
    banded: bool = False
    owned: bool = False
    spaced: bool = False
    """Whether the table is a result whose slices lie apart."""
    counted: bool = False
    """Whether the table comes with counters, to find a group that is too long for a float32 sum."""
    partitioned: bool = False


class Role(IntEnum):
    """What a block does."""

    IN_RESULT = 0
    """It fills a table of plain sums, which is the result."""
    IN_SCRATCH = 1
    """It fills a table of its own, and then finishes it."""
    PARTIAL = 2
    MERGE = 3


class Table(NamedTuple):
    """A table has its cells, then any tallies, then any counters."""

    cell_pitch: int
    """Elements from one group's cells to the next's."""
    first_tally: int
    """In bytes, as is the next."""
    first_counter: int
    counters: int
    pitch: int
    """Elements from one partial table to the next."""
    copies: int


class Shares(NamedTuple):
    """The blocks of one outer row, and the most that each has."""

    number: int
    groups: int
    entries: int


class Reading(NamedTuple):
    chunk: int
    """Entries at a time."""
    buffer_bytes: int
    ahead: int
    uncached_bytes: int
    """How far the data that are read at random exceed the cache."""
    streaming: int
    """Whether the entries are too many to be in any cache."""
    set_places: Address


class Totals(NamedTuple):
    """Over all the outer rows, since the last stack or band may be short."""

    outer: int
    entries: int
    groups: int


class Sizes(NamedTuple):
    common: CommonSizes
    """Of one stack."""
    totals: Totals
    role: int
    table: Table
    shares: Shares
    reading: Reading
    checks_ids: int
    """Whether a block checks all the ids before it writes."""
    parts: Parts


class StackSizes(NamedTuple):
    entries: int
    groups: int
    rows: int


def is_plain(fold: Fold) -> bool:
    """Whether the state is one number, which is also the result. Its table is then laid out like the result."""
    return fold.reduce in ("sum", "prod") and fold.counts == "unused" and not fold.skip_nan and len(fold.start) == 1


def reads_values(fold: Fold) -> bool:
    return fold.reduce != "count" or fold.skip_nan


def _fold(loop: Folding, width: int) -> Fold:
    # A lone element shares a cache line with its count. For more, one count serves all.
    return loop.fold(knows_counts=width > 1)


def slot_bytes(loop: Folding) -> int:
    """Of one group's cells."""
    fold = _fold(loop, loop.shape[2])
    return loop.shape[2] * (len(fold.start) * fold.dtype.size)


def partial_tables(loop: Folding) -> int:
    """How many are worth merging: a power of 2, which rests on the shape alone."""
    if loop.shape[0] != 1 or loop.count < 4 * loop.size:
        return 1
    # To merge a widened slot costs as much as two.
    count, slots, slot = loop.count, loop.size * (1 + loop.wide), slot_bytes(loop) // (1 + loop.wide)
    # Merging moves each table between cores, which wide slices can avoid at no cost by each having an owner.
    repaid = count // (slots * (2 if slot < 256 else 32))
    if slot > 16:
        repaid = greater(repaid // 4, lesser(2, repaid))
    if repaid < 2:
        return 1
    table_bytes = slots * slot
    affordable = greater(count, sum_order.CACHED_TABLE_BYTES) * 4 // table_bytes
    # Two may be larger, since owners share the cache lines of narrow slices. That costs most if those come from memory.
    spare_bytes = count * (64 if count * slot > sum_order.UNCACHED_ENTRY_BYTES else 16)
    affordable = greater(affordable, lesser(2, spare_bytes // table_bytes))
    worth_a_thread = count * (slot + 16) // sum_order.LEAST_PARTIAL_TABLE_WORK
    # More serve only a machine with many cores, so they must cost next to nothing.
    nearly_free = lesser(count // (slots * sum_order.ENTRIES_PER_FREE_SLOT), sum_order.MOST_FREE_TABLES)
    tables = greater(1, lesser(affordable, repaid, worth_a_thread, greater(sum_order.MOST_PARTIAL_TABLES, nearly_free)))
    return 1 << tables.bit_length() - 1


def suits_transposed(loop: Folding, values: Meta) -> bool:
    """Whether the input is transposed, so that one table is quicker than sorting. Short groups get the same bits."""
    if loop.sources or grain_of(values) is None or placement(values, loop.axis).layout is None:
        return False
    return 1 < loop.shape[2] <= sum_order.WIDEST_TABLE and loop.size <= loop.count


def stack_rows(outer: int, length: int, groups: int) -> int:
    """How many outer rows, each of `length` elements, to take as one."""
    is_worthwhile = outer > 1 and 0 < length <= _LONGEST_STACKED and outer * length >= 2 * _STACK_ELEMENTS
    return _STACK_ELEMENTS // length if is_worthwhile and groups < 1 << 20 else 1


class Stacker:
    """Makes the ids of a stack from those of one row, or gives None for a bad id."""

    def __init__(self, index: DType, sizes: StackSizes) -> None:
        variant, length = Variant("groups.tables_kernel.stack_ids", (index,)), sizes.rows * sizes.entries
        self._fill = job(variant, sizes, blocks=1, work=length * index.size)
        self._new_ids = allocator_for((length,), index.numpy)

    def __call__(self, ids: Array) -> Array | None:
        return None if self._fill(ids, stacked := self._new_ids()) else stacked


def prepare(loop: Folding, tables: int, values: Meta, target_layout: Address = None, checks_first: bool = False) -> Run:
    """With `checks_first`, nothing is written before every id has been checked."""
    outer, _, inner = loop.shape

    def planned(fold: Fold, form: Form) -> Run:
        plan = partial(_prepare, fold=fold, tables=tables, values=values, target_layout=target_layout)
        usual = partial(plan, loop, form=form, checks_first=checks_first)
        parts = _parts(loop, fold, tables, values)
        if not parts:
            return usual()
        partitioned = _partitioned(loop, fold, parts, partial(plan, form=form._replace(partitioned=True), parts=parts))
        return partitioned if tables == 1 else unless(_obstacle_finder(loop, fold, parts, tables), partitioned, usual)

    if target_layout is None and _suits_bands(loop, values):
        return planned(_fold(loop, BAND), Form(BAND, one_strip=True, banded=True))
    fold = _fold(loop, inner)
    if is_plain(fold):
        is_listed = inner <= sum_order.ONE_STRIP_WIDTHS[-1] and inner in sum_order.ONE_STRIP_WIDTHS
        if is_listed and (inner == 1 or outer * loop.count * inner >= sum_order.FEWEST_IN_ONE_STRIP):
            return planned(fold, Form(int(inner), one_strip=True))
        # Widening costs more instructions, which a longer step wins back.
        return planned(fold, Form(32 if loop.wide else CACHE_LINE // fold.dtype.size, one_strip=False))
    lanes = lanes_for(inner, lane_choices(fold, sum_order.TABLE_STRIP_BYTES))
    general = partial(planned, fold, Form(lanes, one_strip=lanes == inner))
    if loop.reduce not in ("min", "max") or loop.skips or loop.raw or inner > 1 or loop.values.dtype.is_time:
        return general()
    # Extremes of single elements are quicker with no count. That fold gives up at a NaN or at the least extreme value.
    return or_else(planned(altered(loop.fold(), counts="inferred"), Form(1, one_strip=True)), general)


def _suits_bands(loop: Folding, values: Meta) -> bool:
    """Each sum keeps its order in a band, so this may rest on the layout and the threads."""
    outer, _, inner = loop.shape
    if 2 * outer <= BAND or inner != 1 or loop.spacing or placement(values, loop.axis).layout is not None:
        return False
    keeps_threads_busy = 3 * ceil_div(outer, BAND) >= lesser(threads_for(loop.work), outer)
    shortest = 0 if len(loop.fold(knows_counts=True).start) > 1 else _SHORTEST_BAND
    # A scatter that could add straight into its result must also repay transposing its target.
    adds_straight = loop.fold().dtype == loop.values.dtype
    repays_the_table = 3 * loop.size * adds_straight if loop.adds else loop.size // 8
    is_long_enough = loop.count >= greater(shortest, repays_the_table, sum_order.FEWEST_IN_ONE_STRIP // outer)
    return keeps_threads_busy and is_long_enough and BAND * loop.size * slot_bytes(loop) <= 2 * L2_BYTES


def _owners(stacks: int, entries: int, groups: int, slot: int, work: int, plain: bool) -> int:
    """Into how many ranges of groups to cut one table, which changes no result."""
    threads = threads_for(work)
    if threads <= stacks:
        return 1
    # Every owner reads every id, which pays only if a step costs much more than that.
    if slot < 2 * CACHE_LINE:
        steps_are_cheap = plain and slot < 32 and threads <= 2 and entries >= 3 * groups
        if groups * slot <= (L3_BYTES // 8 if steps_are_cheap else L2_BYTES // 2):
            return 1
    return lesser(ceil_div(threads, stacks), groups)


def _has_counters(loop: Folding, fold: Fold, tables: int) -> bool:
    return tables > 1 and fold.drifts and not loop.has_counts


def _parts(loop: Folding, fold: Fold, tables: int, values: Meta) -> Parts | None:
    """A partition changes no result, unless that rests on the entries' positions."""
    parts = partition.parts_for(loop.count, tables, loop.size, loop.work)
    is_simple = parts and loop.shape[0] == 1 and not (loop.sources or loop.weights or fold.position_fields)
    return parts if is_simple and layout_of(values) is None else None


def _obstacle_finder(loop: Folding, fold: Fold, parts: Parts, tables: int) -> Job:
    """Owners cannot do two things that a whole partial table does: take runs out of order, and share counters."""
    sizes = parts._replace(chunk=_chunk(loop.shape[2], sum_order.PARTIAL_TABLE_CHUNK))
    finds_runs = job(Variant("groups.tables_kernel.finds_runs", (loop.index,)), sizes, blocks=tables, work=loop.count)
    if not _has_counters(loop, fold, tables):
        return finds_runs
    finds_long = long_group_finder(loop, tables)
    return lambda ids: finds_runs(ids) or finds_long(ids)


def _partitioned(loop: Folding, fold: Fold, parts: Parts, plan: Callable[[Folding], Run]) -> Run:
    """Slices that do not move with their ids are read as `gather_reduce` reads its own. All ids are checked first."""
    carried = partition.carrier(loop.shape[2] * loop.values.dtype.size) if reads_values(fold) else None
    orders = reads_values(fold) and not carried
    divide = partition.partitioner(loop.index, parts, carried, orders=orders)
    fill = plan(replace(loop, sources=Spec((loop.count,), sort.position_dtype(loop.count))) if orders else loop)

    def run(arrays: Arrays) -> int:
        if not (moved := divide(arrays.ids, arrays.values)):
            return 1
        return fill(
            arrays._replace(ids=moved.low_bits, values=moved.values, sources=moved.order, offsets=moved.offsets)
        )

    return run


def _chunk(inner: int, most: int) -> int:
    # A transposed input is gathered quickly only if 16 slices come at once.
    return greater(16, lesser(most, 4 * most // inner))


def _table(fold: Fold, width: int, cell_pitch: int, groups: int, counters: int, copies: int) -> Table:
    item = fold.dtype.size
    # Narrow cells are cleared and finished eight at a time.
    first_tally = round_up((round_up(groups, 8) if width <= 4 else groups) * cell_pitch, 32)
    first_counter = round_up(first_tally + groups + 8, 32) if fold.counts == "given" else first_tally
    return Table(
        cell_pitch=cell_pitch,
        first_tally=first_tally * item,
        first_counter=first_counter * item,
        counters=counters,
        # An odd number of cache lines, so that partial tables fall in different cache sets.
        pitch=first_counter + round_up(counters // item, 32) + 16,
        copies=copies,
    )


def _reading(loop: Folding, fold: Fold, form: Form, table: Table, groups: int, buffered: bool) -> Reading:
    inner, row_bytes = loop.shape[2], loop.shape[2] * loop.values.dtype.size
    chunk, buffer_bytes = sort.CHUNK, 0
    if form.banded:
        chunk = _BAND_CHUNK
        buffer_bytes = BAND * 8 * greater(chunk, groups * len(fold.finished))
    elif buffered or table.copies > 1:
        chunk = _chunk(inner, sum_order.PARTIAL_TABLE_CHUNK if table.copies > 1 else sort.CHUNK)
        buffer_bytes = round_up(greater(chunk * row_bytes, sort.CHUNK * 8), CACHE_LINE) if buffered else 0
    # The table need only fit a cache that is further out.
    at_random = greater(table.first_tally // 4, loop.values.nbytes if loop.sources else 0)
    return Reading(
        chunk=chunk,
        buffer_bytes=buffer_bytes,
        ahead=greater(2, lesser(sort.MOST_AHEAD, PREFETCH_BYTES // row_bytes)),
        uncached_bytes=greater(at_random - L2_BYTES // 2, 0),
        streaming=not (form.banded or form.partitioned) and should_stream(loop.values.nbytes + loop.ids.nbytes),
        set_places=SET_PLACES,
    )


def _stack(loop: Folding, fold: Fold, in_result: bool) -> int:
    (outer, _, inner), pitches = loop.shape, loop.result_pitches
    if fold.position_fields or (loop.spacing and pitches.outer_pitch != loop.size * pitches.pitch):
        return 1
    return stack_rows(outer, inner * greater(loop.count, 0 if in_result else loop.size), loop.size)


def _prepare(
    loop: Folding,
    fold: Fold,
    form: Form,
    tables: int,
    values: Meta,
    target_layout: Address,
    checks_first: bool = False,
    parts: Parts | None = None,
) -> Run:
    (outer, _, inner), index, is_partial = loop.shape, uint16 if parts else loop.index, tables > 1
    in_result = is_plain(fold) and fold.dtype == loop.result.dtype and not is_partial and not form.banded
    stack = 1 if form.banded else _stack(loop, fold, in_result)
    stacks, entries, groups = ceil_div(outer, BAND if form.banded else stack), stack * loop.count, stack * loop.size
    width = BAND if form.banded else inner
    cell_pitch = width if is_plain(fold) else round_up(width, form.lanes) * len(fold.start)

    owners = 1
    if not is_partial and not form.banded and not parts:
        owners = _owners(stacks, entries, groups, cell_pitch * fold.dtype.size, loop.work, is_plain(fold))
    share_groups, share_entries = 1 << parts.low_bits if parts else ceil_div(groups, owners), ceil_div(entries, tables)
    shares = Shares(tables if is_partial and not parts else ceil_div(groups, share_groups), share_groups, share_entries)
    counted = not parts and _has_counters(loop, fold, tables)
    counters = counters_for(share_entries, groups, MOST_FLOAT32_TERMS) if counted else 0
    table = _table(fold, width, cell_pitch, groups if is_partial else share_groups, counters, tables)
    form = form._replace(owned=owners > 1, spaced=bool(loop.spacing), counted=counted)

    packed = form.one_strip and form.lanes <= PACKED_LANES and not loop.sources
    common = loop.common_sizes(placement(values, loop.axis, packed=packed, stacked=stack > 1), target_layout)
    buffered = common.values.layout is not None or target_layout is not None
    # Any other table is filled, with every id met, before the result is written. Stacking checks the ids too.
    checks_first = checks_first and in_result and stack == 1
    is_short = checks_first and entries <= 4 * sort.CHECK_BLOCK and stacks * shares.number <= threads_for(loop.work)
    sizes = Sizes(
        common=common._replace(
            entries=entries,
            groups=groups,
            values=common.values._replace(outer_pitch=stack * common.values.outer_pitch),
            result=common.result._replace(outer_pitch=stack * common.result.outer_pitch),
        ),
        totals=Totals(outer=outer, entries=outer * loop.count, groups=outer * loop.size),
        role=Role.PARTIAL if is_partial else Role.IN_RESULT if in_result else Role.IN_SCRATCH,
        table=table,
        shares=shares,
        reading=_reading(loop, fold, form, table, groups, buffered),
        checks_ids=is_short,
        parts=parts or Parts(),
    )

    variant = Variant("groups.tables_kernel.tables", (fold, loop.entries, index, form))
    scratch = sizes.reading.buffer_bytes + (0 if in_result or is_partial else table.pitch * fold.dtype.size)
    fill = fold_job(
        variant, sizes, blocks=(tables if parts else stacks) * shares.number, work=loop.work, scratch=scratch
    )
    if is_partial:
        return _then_merged(fill, variant, sizes, fold.dtype, inner * loop.values.dtype.size)
    if form.banded and loop.adds:
        return _with_named_slots(loop, fill)
    if stack > 1:
        stacker = Stacker(index, StackSizes(entries=loop.count, groups=loop.size, rows=stack))
        return lambda arrays: 1 if (ids := stacker(arrays.ids)) is None else fill(arrays._replace(ids=ids))
    return after_checking(loop, fill) if checks_first and not is_short else fill


def names_few(entries: int, slots: int) -> bool:
    return 2 * entries < slots


def _with_named_slots(loop: Folding, fill: Run) -> Run:
    """In place, or if they are few, a band transposes those alone. Their list stands in for the order."""
    variant, sizes = Variant("groups.tables_kernel.named_slots", (loop.index,)), sort.CheckSizes(loop.count, loop.size)
    find = job(variant, sizes, blocks=1, work=8 * (loop.count + loop.size))
    new_named = allocator_for((1 + loop.size,), loop.index.numpy)

    def run(arrays: Arrays) -> int:
        if arrays.result is not arrays.target and not names_few(loop.count, loop.size):
            return fill(arrays)
        return find(arrays.ids, named := new_named()) or fill(arrays._replace(order=named))

    return run


def _then_merged(fill: Run, variant: Variant, sizes: Sizes, dtype: DType, row_bytes: int) -> Run:
    share_groups = round_up(ceil_div(_MERGED_ELEMENTS, sizes.table.cell_pitch), 8)
    shares = Shares(number=ceil_div(sizes.common.groups, share_groups), groups=share_groups, entries=0)
    elements = sizes.table.copies * sizes.table.pitch
    merge = fold_job(
        variant,
        sizes._replace(role=Role.MERGE, shares=shares),
        blocks=shares.number,
        work=elements * dtype.size,
        scratch=0 if sizes.common.target_layout is None else share_groups * row_bytes,
    )
    # With room to start at a cache line.
    new_tables = allocator_for((elements + CACHE_LINE // dtype.size,), dtype.numpy)

    def run(given: Arrays) -> int:
        arrays = given._replace(tables=new_tables())
        return fill(arrays) or merge(arrays)

    return run
