"""How the family divides the work on a view. A float sum's order follows from the shape and dtype alone.

A *tile* is the results that are worked on together, and their *totals* are what it has gathered so far. Where tiles are
too few to share among threads, the terms of each are cut into *segments*, whose totals meet in a later phase. A *block*
is one segment of one tile. It is read a *patch* at a time, and a *band* is the lines of a patch that meet in registers.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu import sum_order
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import Grain, axis_table
from opwright.backends.cpu.machine import CACHE_LINE, L2_BYTES, L3_BYTES, PREFETCH_BYTES
from opwright.backends.cpu.reductions.views import Source, View
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.sum_order import CHAINS, LONGEST_BAND, ROW_VECTOR_BYTES
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser

ROWS_AT_ONCE = 8
MOST_LANES = 128
"""The most that a kernel loads or stores at once."""
STACK_BYTES = 16 << 10
"""Scratch up to this size lies on the stack, which saves a small call an allocation."""


class Phase(IntEnum):
    DIRECT = auto()
    """The terms of each result all meet in registers, so it needs no totals."""
    WHOLE = auto()
    """There is one segment."""
    MEASURE = auto()
    """Each segment leaves its totals."""
    MERGE = auto()
    """The first segment of each tile takes in the others."""
    APPLY = auto()
    """Each segment is read again, now that the totals are known."""


class Slabs(NamedTuple):
    """A `View`, as words."""

    outer_axes: Address
    repeated_axes: Address
    repeats: int
    rows: int
    length: int
    inner: int
    row_pitch: int
    line_pitch: int


class Reading(NamedTuple):
    layout: Address
    elements: int
    extent: int
    ahead: int
    """How far to prefetch, in bytes."""


class Tiles(NamedTuple):
    rows: int
    width: int
    down: int
    across: int
    """A slab has `down` by `across` tiles."""
    total: int


class Patches(NamedTuple):
    rows: int
    length: int
    band: int
    column_step: int
    """A fold covers a multiple of this many columns."""
    room: int
    """The elements of a buffer for a patch, and for all that may be loaded after it."""


class Segments(NamedTuple):
    """Those of one tile. Each has so many repeats, and so much of the length."""

    total: int
    repeats: int
    length: int
    along_length: int


class TotalsLayout(NamedTuple):
    pitch: int
    """From the totals of one row of a tile to those of the next."""
    capacity: int
    """The words from one part of a state to the next."""
    bytes: int


class Tiling(NamedTuple):
    view: Slabs
    reading: Reading
    tiles: Tiles
    patches: Patches
    segments: Segments
    totals: TotalsLayout

    @property
    def blocks(self) -> int:
        return self.tiles.total * self.segments.total

    @property
    def is_read_at_once(self) -> bool:
        """Whether one patch has all the terms of a result, which leaves nothing to cut into segments."""
        return self.view.repeats <= 1 and self.view.length <= self.patches.length

    def segments_worth(self, least_terms: int, dtype: DType) -> int:
        """How many segments make enough blocks, as far as each is still worth its totals."""
        terms = self.view.repeats * self.view.length
        tile_bytes = self.tiles.rows * self.tiles.width * terms * dtype.size
        wanted = ceil_div(sum_order.SEGMENTED_BLOCKS, self.tiles.total)
        return lesser(wanted, tile_bytes // sum_order.TILE_BYTES, terms // least_terms)

    def with_half_patches(self) -> "Tiling":
        """For rows that are gathered or computed, whose buffer shares the first cache with what it is filled from."""
        patches = self.patches
        if patches.length < self.view.length:
            patches = patches._replace(length=patches.length // 2)
        else:
            patches = patches._replace(rows=lesser(patches.rows, round_up(ceil_div(patches.rows, 2), ROWS_AT_ONCE)))
        return self._replace(patches=patches, reading=self.reading._replace(ahead=0))

    def in_segments(self, count: int) -> "Tiling":
        """With about this many segments for each tile."""
        if count <= 1:
            return self
        view = self.view
        repeats = ceil_div(view.repeats, count)
        length = round_up(ceil_div(view.length, ceil_div(count, view.repeats)), self.patches.length)
        along_length = ceil_div(view.length, length)
        total = along_length * ceil_div(view.repeats, repeats)
        return self._replace(segments=Segments(total=total, repeats=repeats, length=length, along_length=along_length))


def column_lanes(near: DType, far: DType) -> int:
    """The fewest columns that a kernel takes at once."""
    return min(ROW_VECTOR_BYTES // near.size, CHAINS * ROW_VECTOR_BYTES // far.size)


def even_width(inner: int, widest: int, multiple: int = MOST_LANES) -> int:
    """The width of tiles that share the columns evenly."""
    return inner if inner <= widest else round_up(ceil_div(inner, ceil_div(inner, widest)), multiple)


def tiled(source: Source, dtype: DType, lanes: int, width: int, *, parts: int = 1, length: int | None = None) -> Tiling:
    """Tiles of `width` columns, taken `lanes` at a time, whose totals have `parts` words each.

    Given a `length` for the patches, each tile is one patch high. The result must not be empty.
    """
    view = source.view
    # Several vectors side by side take no longer than one, so a ragged end is cheapest as a whole group of them.
    column_step = lanes * CHAINS if width > 2 * lanes else lanes
    totals_pitch = round_up(width, column_step) if view.inner > 1 else 1
    patch_length = _patch_length(view, dtype, width) if length is None else length
    band = lesser(LONGEST_BAND, patch_length)

    patch_rows = tile_rows = 1
    if width == view.inner and patch_length >= view.length:
        most, row_bytes = greater(1, sum_order.TILE_RESULTS // totals_pitch), patch_length * width * dtype.size
        group = _row_group(view)
        patch_rows = tile_rows = greater(group, lesser(sum_order.PATCH_BYTES // row_bytes, most) // group * group)
        if length is None and view.repeats == 1:
            tile_rows *= greater(1, lesser(sum_order.TILE_BYTES // row_bytes, most) // patch_rows)
    if source.grain and (length is None or length == view.length):
        rows, patch_length = _transposed_patch(view, source.grain, dtype, width, patch_length)
        if width == view.inner and rows > patch_rows:
            patch_rows = tile_rows = round_up(rows, _row_group(view))
    patch_rows = lesser(patch_rows, view.rows) if view.line_pitch == view.inner else 1
    tile_rows = lesser(tile_rows, view.rows)

    down, across = ceil_div(view.rows, tile_rows), ceil_div(view.inner, width)
    rows_after = ROWS_AT_ONCE if view.strategy == "short" else 0
    room = round_up((patch_rows + rows_after) * patch_length * width + 2 * MOST_LANES, 64)
    capacity, ahead = round_up(tile_rows * totals_pitch, 32) + 32, _ahead(view, dtype, width, patch_length)
    return Tiling(
        view=_slabs(view),
        reading=Reading(layout=source.layout, elements=view.elements, extent=view.extent, ahead=ahead),
        tiles=Tiles(rows=tile_rows, width=width, down=down, across=across, total=view.slabs * down * across),
        patches=Patches(rows=patch_rows, length=patch_length, band=band, column_step=column_step, room=room),
        segments=Segments(total=1, repeats=view.repeats, length=view.length, along_length=1),
        totals=TotalsLayout(pitch=totals_pitch, capacity=capacity, bytes=8 * parts * capacity),
    )


def _slabs(view: View) -> Slabs:
    words = view._asdict()
    outer, repeated = axis_table(words.pop("outer")), axis_table(words.pop("repeated"))
    return Slabs(outer_axes=outer, repeated_axes=repeated, repeats=view.repeats, **words)


def _row_group(view: View) -> int:
    return ROWS_AT_ONCE if view.strategy == "short" else 1


def _patch_length(view: View, dtype: DType, width: int) -> int:
    lines = sum_order.PATCH_BYTES // dtype.size // width
    if view.inner > 1:
        # More lines at once would clash in the cache, which pays only where they are all the lines there are.
        is_plain = view.length <= sum_order.LONGEST_PLAIN_COLUMN
        lines = greater(lines, view.length if is_plain else sum_order.SHORTEST_BAND)
    in_whole_bands = greater(lines // LONGEST_BAND * LONGEST_BAND, lesser(lines, LONGEST_BAND))
    return greater(1, lesser(view.length, in_whole_bands))


def _transposed_patch(view: View, grain: Grain, dtype: DType, width: int, length: int) -> tuple[int, int]:
    """The rows and the length of patches that use whole cache lines of a transposed input. No sum changes its order."""
    # Chains and bands start afresh in each patch, so its ends must fall where theirs do.
    # Few columns are taken end to end, a whole patch at a time, and so keep their length.
    keeps_length = length >= view.length or 1 < view.inner < sum_order.FEW_COLUMNS
    chain = sum_order.LONGEST_CHAIN * CHAINS * ROW_VECTOR_BYTES // 4
    step = length if keeps_length else lesser(length, chain if view.inner == 1 else LONGEST_BAND)
    neighbours, room = lesser(grain.lines, 2 * CACHE_LINE // dtype.size), L2_BYTES // 4 // dtype.size // width
    if grain.pitch == view.row_pitch and width == view.inner:
        rows = greater(1, lesser(neighbours, room // step))
        longer = greater(1, room // (rows * step)) * step
    else:
        lines = lesser(ceil_div(neighbours * grain.pitch, view.inner), room)
        rows, longer = greater(1, lines // view.length), greater(length, round_up(lines, step))
    return rows, length if keeps_length else lesser(view.length, longer)


def _ahead(view: View, dtype: DType, width: int, patch_length: int) -> int:
    if view.strategy != "columns":
        return PREFETCH_BYTES // 2 if view.strategy == "long" else PREFETCH_BYTES
    line_bytes = view.line_pitch * dtype.size
    next_band = lesser(patch_length, LONGEST_BAND) * line_bytes
    if line_bytes < PREFETCH_BYTES // 2:
        return next_band if line_bytes < 0 else greater(PREFETCH_BYTES, next_band)
    if view.elements * dtype.size <= L3_BYTES // 2:
        return 4 * CACHE_LINE
    goes_on_to_next_band = width == view.inner or (patch_length <= LONGEST_BAND and patch_length < view.length)
    return next_band if goes_on_to_next_band else PREFETCH_BYTES // 4


def phase_job(variant: Variant, sizes: Any, cost: int, scratch: int) -> Job:
    """`sizes` has a `tiling` and a `phase`. `cost` is that of an element. A worker's scratch follows its totals."""
    tiling: Tiling = sizes.tiling
    if sizes.phase == Phase.MERGE:
        return job(variant, sizes, blocks=tiling.tiles.total, work=tiling.blocks * tiling.totals.bytes)
    scratch += tiling.totals.bytes
    work = tiling.reading.elements * cost
    return job(variant, sizes, blocks=tiling.blocks, work=work, scratch=scratch if scratch > STACK_BYTES else 0)


def in_phases(tiling: Tiling, phases: Sequence[Job]) -> Job:
    """Runs these jobs on the source, the result and the totals of the segments."""
    new_totals = allocator_for((tiling.blocks * tiling.totals.bytes,), np.dtype(np.uint8))

    def step(source: Array, out: Array) -> int:
        totals = new_totals()
        return any(phase(source, out, totals) for phase in phases)

    return step
