"""Planning a reduction that finishes one group at a time, so that its state stays in registers."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from opwright.backends.cpu.groups.forms import (
    IDS,
    OFFSETS,
    ORDER,
    REGISTER_BYTES,
    RESULT,
    STACK_BYTES,
    TARGET,
    VALUES,
    Folding,
    Run,
    entries_of,
    lane_choices,
    lanes_for,
)
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.slices import placement
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.jobs import ceil_div, job, round_up, should_stream, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.dtypes import DType
from opwright.core.groups import SortedSpec
from opwright.core.parameters import Array

ROWS_STAGED, MOST_AHEAD, TERMS_STAGED = 256, 32, 1024
_TILE_COLUMNS = 4096
_NARROWEST_SHARE = 512
_MOST_UNROLLED = 4


class Sizes(NamedTuple):
    layout: int
    pitch: int
    outer_pitch: int
    target_layout: int
    fill: int
    ddof: int
    scale: int
    entries: int
    rows: int
    groups: int
    result_pitch: int
    result_outer_pitch: int
    tile: int
    """The entries and groups in a block, together."""
    tiles: int
    inner: int = 1
    weights: int = 1
    """For each entry."""
    heads: int = 1
    head_width: int = 1
    tile_heads: int = 1
    head_tiles: int = 1
    tile_columns: int = 1
    column_tiles: int = 1
    chunk: int = 0
    batch: int = 0
    ahead: int = 0
    cell_bytes: int = 0
    longest: int = 0
    """The most columns in a tile."""
    streaming: int = 0
    named: int = 0
    """Whether the groups are only some of the slots, which stand in place of the ids."""


def is_in_order(loop: Folding) -> bool:
    return isinstance(loop.ids, SortedSpec) and loop.ids.order is None


def _index_dtype(loop: Folding) -> DType:
    return loop.ids.offsets.dtype if isinstance(loop.ids, SortedSpec) else sort.position_dtype(loop.count)


def _slices_variant(loop: Folding, lanes: int, strips: int) -> Variant:
    form = loop.fold(knows_counts=True), entries_of(loop), _index_dtype(loop)
    return Variant("groups.segments_kernel.slices", (*form, not is_in_order(loop), lanes, strips))


def _runs_variant(loop: Folding, lanes: int) -> Variant:
    return Variant(
        "groups.runs_kernel.runs", (loop.fold(knows_counts=True), entries_of(loop), _index_dtype(loop), lanes)
    )


def variants(loop: Folding) -> Iterator[Variant]:
    for lanes, strips in product(lane_choices(loop.fold(knows_counts=True), REGISTER_BYTES), range(_MOST_UNROLLED + 1)):
        yield _slices_variant(loop, lanes, strips)
    if is_in_order(loop) and not loop.adds:
        yield from (_runs_variant(loop, lanes) for lanes in (8, 16, 32))
    elif not isinstance(loop.ids, SortedSpec):
        yield from sort.order_variants(sort.index_dtype(loop.ids), _index_dtype(loop))


def prepare(loop: Folding, values: Array, target_layout: Array | None = None, in_place: bool = False) -> Run:
    """Plain ids are checked before anything is written."""
    if loop.shape[2] == 1 and is_in_order(loop) and not loop.adds:
        return _runs(loop, values)
    reduce = _slices(loop, values, target_layout, loop.size, in_place)
    if isinstance(loop.ids, SortedSpec):
        return reduce
    fill = sort.sorter(sort.index_dtype(loop.ids), loop.count, loop.size, _index_dtype(loop))
    new_order, new_offsets = (allocator_for((each,), _index_dtype(loop).numpy) for each in (loop.count, loop.size + 1))

    def run(*arrays: Array) -> int:
        sorting = new_order(), new_offsets()
        return fill(arrays[IDS], *sorting) or reduce(*arrays[:ORDER], *sorting, *arrays[OFFSETS + 1 :])

    return run


def prepare_sparse(loop: Folding, values: Array) -> Run:
    """For a scatter in place with checked ids, at a cost that does not grow with the slots which none names."""
    fill = sort.sparse_sorter(sort.index_dtype(loop.ids), loop.count, loop.size, _index_dtype(loop))
    new_order, new_offsets = (allocator_for((each,), _index_dtype(loop).numpy) for each in (loop.count, loop.count + 1))
    reduce = _slices(loop, values, None, loop.count, True)

    def run(*arrays: Array) -> int:
        sorting = new_order(), new_offsets()
        if (named := fill(arrays[IDS], *sorting)) is None:
            return 1
        return reduce(arrays[TARGET], named, arrays[VALUES], arrays[RESULT], *sorting, *arrays[OFFSETS + 1 :])

    return run


def _leading_sizes(loop: Folding, groups: int, tile: int) -> Sizes:
    tiles = ceil_div(loop.count + groups, tile)
    return Sizes(0, 0, 0, 0, *loop.words, loop.count, loop.shape[1], groups, *loop.result_pitches, tile, tiles)


def _runs(loop: Folding, values: Array) -> Run:
    sizes, fold = _leading_sizes(loop, loop.size, 8 * TERMS_STAGED), loop.fold(knows_counts=True)
    # Most groups should take one step, since a loop of varying length is mispredicted.
    most = 32 if len(fold.start) * fold.dtype.size == 4 else 16 if len(fold.start) * fold.dtype.size == 8 else 8
    lanes = next(lanes for lanes in (8, 16, 32) if lanes == most or 3 * loop.count <= 2 * lanes * loop.size)
    words = [*placement(values, loop.axis, packed=not loop.sources), *sizes[3:]]
    return job(_runs_variant(loop, lanes), words, blocks=loop.shape[0] * sizes.tiles, work=loop.work, result=RESULT)


def _slices(loop: Folding, values: Array, target_layout: Array | None, groups: int, in_place: bool) -> Run:
    (outer, _, inner), fold, item = loop.shape, loop.fold(knows_counts=True), loop.values.dtype.size
    form, lying = entries_of(loop), placement(values, loop.axis)
    heads, gathers = 1 if form.head_width else loop.heads, lying.layout is not None
    width, choices = inner // heads, lane_choices(fold, REGISTER_BYTES)
    lanes = lanes_for(width, [lanes for lanes in choices if lanes % (form.head_width or 1) == 0])
    strips = ceil_div(inner, lanes) if heads == 1 and inner <= _MOST_UNROLLED * lanes else 0
    widest, threads = _TILE_COLUMNS, threads_for(loop.work)
    if not strips and outer * groups < 4 * threads:
        # One group may then be most of the work, and threads can share it only by its columns.
        widest = min(widest, max(_NARROWEST_SHARE // item, ceil_div(inner, threads)))
    tile_heads = min(heads, max(1, widest // width))
    tile_columns = round_up(ceil_div(width, ceil_div(width, widest)), lanes)
    column_tiles = max(1, ceil_div(width - lanes + 1, tile_columns))  # The last takes in a remainder below a strip.
    longest = tile_heads * (tile_columns + lanes * (column_tiles * tile_columns < width))
    row_bytes = min(inner, longest) * item
    chunk = max(1, min(ROWS_STAGED, (64 << 10) // row_bytes)) if gathers else ROWS_STAGED
    cell_bytes = round_up(longest * len(fold.start) * (fold.wide if fold.drifts else fold).dtype.size, 64)
    sizes = _leading_sizes(loop, groups, max(4, (128 << 10) // (row_bytes + 32)))._replace(
        inner=inner,
        weights=loop.heads,
        heads=heads,
        head_width=width,
        tile_heads=tile_heads,
        head_tiles=ceil_div(heads, tile_heads),
        tile_columns=tile_columns,
        column_tiles=column_tiles,
        chunk=chunk,
        batch=ROWS_STAGED if strips == 1 else 32 if row_bytes <= 1024 else 8,
        ahead=0 if gathers else max(2, min(MOST_AHEAD, max(4096 // row_bytes, 2048 // (lanes * item)))),
        cell_bytes=cell_bytes,
        longest=longest,
        streaming=should_stream(loop.result.nbytes, inner * loop.result.dtype.size) and not loop.raw and not in_place,
        named=groups != loop.size,
    )
    scratch = cell_bytes + (longest * item + chunk * row_bytes) * (gathers or target_layout is not None)
    return job(
        _slices_variant(loop, lanes, strips),
        [*lying, target_layout, *sizes[4:]],
        blocks=outer * sizes.head_tiles * column_tiles * sizes.tiles,
        work=loop.work - loop.result.nbytes * in_place,
        scratch=scratch * (scratch > STACK_BYTES),
        result=RESULT,
    )
