"""Planning a fold that finishes one group at a time, with its state in registers. Plain ids are sorted first.

So that threads can share a long group, a first launch folds all but its end in *sections*, which are then merged.
"""

from typing import NamedTuple

from opwright.backends.cpu import sum_order
from opwright.backends.cpu.groups.folding import (
    Arrays,
    CommonSizes,
    Folding,
    Run,
    fold_job,
    lanes_for,
    lanes_in_registers,
)
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.slices import placement
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import CACHE_LINE, L2_BYTES, PREFETCH_BYTES
from opwright.backends.cpu.runtime.jobs import ceil_div, round_up, should_stream, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, uint8
from opwright.core.groups import SortedSpec
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.scalar.folds import Fold

ROWS_BUFFERED, MOST_AHEAD = 256, 32

_EXTREMES = "min", "max", "argmin", "argmax"
_MOST_COLUMNS = 4096
# Each strip has its own loop over a group's rows, whose end is mispredicted.
_STRIP_OVERHEAD = 24
_NARROWEST_SHARE_BYTES = 1024


class Tiles(NamedTuple):
    """Ranges of groups, with equal shares of the entries and the groups together, since empty groups are work too."""

    length: int
    number: int


class Columns(NamedTuple):
    """How blocks divide a slice. Without a weight for each head, or if a strip may span heads, it is one head."""

    heads: int
    head_width: int
    block_heads: int
    head_blocks: int
    block_columns: int
    column_blocks: int
    longest: int
    """The most columns in a block."""


class Buffering(NamedTuple):
    chunk: int
    """Rows that are found at a time."""
    batch: int
    """Rows that go through one strip before the next."""
    ahead: int
    cell_bytes: int


class Sections(NamedTuple):
    length: int
    number: int
    """The most in all the groups. One that starts at entry i has the place `i // length`."""
    are_next: int = 0
    """Whether the launch folds these, and not the groups."""


class SliceSizes(NamedTuple):
    common: CommonSizes
    tiles: Tiles
    columns: Columns
    buffering: Buffering
    sections: Sections
    weights_each: int
    streaming: int
    sparse: int
    """Whether the groups are only some of the slots, which stand in place of the ids."""


class RunSizes(NamedTuple):
    common: CommonSizes
    tiles: Tiles


def is_in_order(loop: Folding) -> bool:
    return isinstance(loop.ids, SortedSpec) and loop.ids.order is None


def _position_dtype(loop: Folding) -> DType:
    return loop.ids.offsets.dtype if isinstance(loop.ids, SortedSpec) else sort.position_dtype(loop.count)


def prepare(loop: Folding, values: Meta, target_layout: Address = None, in_place: bool = False) -> Run:
    """Plain ids are checked before anything is written."""
    if is_in_order(loop) and not loop.adds and loop.shape[2] == 1:
        return _runs(loop, values)
    fold = _slices(loop, values, target_layout, in_place=in_place, sparse=False)
    if isinstance(loop.ids, SortedSpec):
        return fold
    position = _position_dtype(loop)
    index = sort.index_dtype(Spec(loop.ids.shape, loop.index))
    fill = sort.sorter(index, loop.count, loop.size, position)
    widened = sort.densifier(Meta(loop.ids.sizes, loop.index.numpy), index)
    new_order, new_offsets = (allocator_for((length,), position.numpy) for length in (loop.count, loop.size + 1))

    def run(arrays: Arrays) -> int:
        order, offsets = new_order(), new_offsets()
        return fill(widened(arrays.ids), order, offsets) or fold(arrays._replace(order=order, offsets=offsets))

    return run


def prepare_sparse(loop: Folding, values: Meta) -> Run:
    """For a scatter in place with plain ids, at a cost that does not grow with the slots which none names."""
    position, fold = _position_dtype(loop), _slices(loop, values, None, in_place=True, sparse=True)
    fill = sort.sparse_sorter(sort.index_dtype(loop.ids), loop.count, loop.size, position)
    new_order, new_offsets = (allocator_for((length,), position.numpy) for length in (loop.count, loop.count + 1))

    def run(arrays: Arrays) -> int:
        order, offsets = new_order(), new_offsets()
        named = fill(arrays.ids, order, offsets)
        return 1 if named is None else fold(arrays._replace(ids=named, order=order, offsets=offsets))

    return run


def _tiles(entries: int, groups: int, length: int) -> Tiles:
    return Tiles(length=length, number=ceil_div(entries + groups, length))


def _runs(loop: Folding, values: Meta) -> Run:
    fold = loop.fold(knows_counts=True)
    most = max(sum_order.RUN_LANES[0], sum_order.RUN_STATE_BYTES // (len(fold.start) * fold.dtype.size))
    # Most groups should take one step, since a loop of varying length is mispredicted.
    lanes = next(each for each in sum_order.RUN_LANES if each >= most or 3 * loop.count <= 2 * each * loop.size)
    sizes = RunSizes(
        common=loop.common_sizes(placement(values, loop.axis, packed=not loop.sources)),
        tiles=_tiles(loop.count, loop.size, sum_order.RUN_TILE),
    )
    variant = Variant("groups.segments_kernel.runs", (fold, loop.entries, _position_dtype(loop), lanes))
    return fold_job(variant, sizes, blocks=loop.shape[0] * sizes.tiles.number, work=loop.work)


def _columns(loop: Folding, heads: int, lanes: int, groups: int) -> Columns:
    (outer, _, inner), threads = loop.shape, threads_for(loop.work)
    width, widest = inner // heads, _MOST_COLUMNS
    if outer * groups < 4 * threads:
        # One group may then be most of the work, and threads can share it only by its columns.
        widest = lesser(widest, greater(_NARROWEST_SHARE_BYTES // loop.values.dtype.size, ceil_div(inner, threads)))
    block_heads = lesser(heads, greater(1, widest // width))
    block_columns = round_up(ceil_div(width, ceil_div(width, widest)), lanes)
    # The last block takes in a remainder of less than a strip.
    column_blocks = greater(1, ceil_div(width - (lanes - 1), block_columns))
    last_columns = round_up(width - (column_blocks - 1) * block_columns, lanes)
    return Columns(
        heads=heads,
        head_width=width,
        block_heads=block_heads,
        head_blocks=ceil_div(heads, block_heads),
        block_columns=block_columns,
        column_blocks=column_blocks,
        longest=block_heads * greater(block_columns, last_columns),
    )


def _sections(loop: Folding, fold: Fold) -> Sections:
    """A float64 sum or a product must keep the order that one table gives it, for a transposed input."""
    outer, _, inner = loop.shape
    row_bytes = inner * loop.values.dtype.size
    may_cut = fold.drifts or fold.reduce in _EXTREMES or (fold.dtype.is_integer and fold.reduce == "sum")
    if not may_cut or outer * loop.count * row_bytes < sum_order.LEAST_SECTIONED_BYTES:
        return Sections(length=loop.count, number=0)
    length = greater(sum_order.SHORTEST_SECTION, sum_order.SECTION_BYTES // (row_bytes + 32))
    return Sections(length=length, number=loop.count // length)


def _slices(loop: Folding, values: Meta, target_layout: Address, *, in_place: bool, sparse: bool) -> Run:
    (outer, _, inner), item = loop.shape, loop.values.dtype.size
    fold, entries = loop.fold(knows_counts=True), loop.entries
    groups = loop.count if sparse else loop.size
    common = loop.common_sizes(placement(values, loop.axis), target_layout)._replace(groups=groups)

    heads = 1 if entries.head_width else loop.heads
    choices = [lanes for lanes in lanes_in_registers(fold) if lanes % (entries.head_width or 1) == 0]
    lanes = lanes_for(inner // heads, choices, _STRIP_OVERHEAD)
    one_strip, columns = inner == lanes, _columns(loop, heads, lanes, groups)

    row_bytes, gathers = lesser(inner, columns.longest) * item, common.values.layout is not None
    ahead = lesser(MOST_AHEAD, greater(2 * PREFETCH_BYTES // row_bytes, PREFETCH_BYTES // 2 // (lanes * item)))
    column_bytes = len(fold.start) * (fold.wide if fold.drifts else fold).dtype.size
    fewest, most = sum_order.BATCH_ROWS
    batch = greater(fewest, lesser(most, sum_order.BATCH_BYTES // (inner * item)))
    gathered_batches = greater(1, lesser(ROWS_BUFFERED, L2_BYTES // 16 // row_bytes) // batch)
    buffering = Buffering(
        chunk=batch * gathered_batches if gathers else ROWS_BUFFERED,
        batch=batch,
        ahead=0 if gathers else ahead,
        cell_bytes=round_up(columns.longest * column_bytes, CACHE_LINE),
    )
    sizes = SliceSizes(
        common=common,
        tiles=_tiles(loop.count, groups, greater(4, L2_BYTES // 8 // (row_bytes + 32))),
        columns=columns,
        buffering=buffering,
        sections=_sections(loop, fold),
        weights_each=loop.heads,
        streaming=not (loop.raw or in_place) and should_stream(loop.result.nbytes, inner * loop.result.dtype.size),
        sparse=sparse,
    )
    scratch = buffering.cell_bytes
    if gathers or target_layout is not None:
        scratch += columns.longest * item + buffering.chunk * row_bytes
    constants = fold, entries, _position_dtype(loop), not is_in_order(loop), lanes, one_strip
    variant, sections = Variant("groups.segments_kernel.slices", constants), sizes.sections
    spans = outer * columns.head_blocks * columns.column_blocks
    work = loop.work - loop.result.nbytes if in_place else loop.work
    finish = fold_job(variant, sizes, blocks=spans * sizes.tiles.number, work=work, scratch=scratch)
    if not sections.number:
        return finish
    first_sizes = sizes._replace(sections=sections._replace(are_next=1))
    start = fold_job(variant, first_sizes, blocks=spans * sections.number, work=work, scratch=scratch)
    new_states = allocator_for((spans * sections.number * buffering.cell_bytes,), uint8.numpy)
    return lambda given: start(arrays := given._replace(tables=new_states())) or finish(arrays)
