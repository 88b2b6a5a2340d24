"""How the reduce family divides the work on a view. A float sum's order follows from the shape and dtype alone.

A tile is the results that are worked on together. Where tiles are too few to share among threads, the terms of each
are cut into segments, whose totals meet in a later phase. A block is one segment of one tile, and is read a patch at
a time.
"""

from enum import IntFlag, auto
from typing import Any, NamedTuple

from opwright.backends.cpu.layout.strided import Grain, axis_table
from opwright.backends.cpu.reductions.views import LONGEST_SHORT_ROW, View
from opwright.backends.cpu.runtime.jobs import ceil_div, round_up
from opwright.core.dtypes import DType

VECTOR_BYTES = 32
CHAINS = 4
"""Independent vectors that hide the latency of an operation."""
ROWS_AT_ONCE = 8
BAND = 32
"""The most steps down a column that meet in registers."""
PATCH_BYTES = 16 << 10
STACK_BYTES = 16 << 10
"""Scratch up to this size lies on the stack, which saves a small call an allocation."""
SLACK = 128
"""The most lanes that a kernel loads or stores at once."""

LONGEST_PLAIN_COLUMN = 16
"""A float sum down a longer column follows the order of a row."""
LONGEST_CHAIN = 32
"""The most terms of a long float sum that meet in one lane."""
GATHERED_COLUMNS = 512
FEW_COLUMNS = 16

_LONGEST_ROW_CHAIN = LONGEST_CHAIN * CHAINS * VECTOR_BYTES // 4
_GRAIN_BYTES, _GRAIN_PATCH_BYTES = 128, 256 << 10
_LEAST_BAND = 8
_TILE_RESULTS = 1024
_BLOCK_BYTES = 64 << 10
_CACHED_BYTES = 16 << 20


class Phase(IntFlag):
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


class Sizes(NamedTuple):
    elements: int
    extent: int
    outer_axes: Any
    repeated_axes: Any
    repeats: int
    rows: int
    length: int
    inner: int
    row_pitch: int
    line_pitch: int
    patch_rows: int
    patch_length: int
    band: int
    """How many lines meet in registers."""
    tile_rows: int
    tile_width: int
    row_tiles: int
    column_tiles: int
    tiles: int
    totals_pitch: int
    """From the totals of one row of a tile to those of the next."""
    column_step: int
    """A fold covers a multiple of this many columns."""
    capacity: int
    totals_bytes: int
    overread: int
    ahead: int
    """How far to prefetch, in bytes."""
    segments: int
    segment_repeats: int
    segment_length: int
    length_parts: int
    layout: Any = None
    phase: int = Phase.WHOLE
    streaming: int = 0
    divisor: int = 1
    flip: int = 0
    mask: int = 0
    work_elements: int = 0

    @property
    def blocks(self) -> int:
        return self.tiles * self.segments

    @property
    def terms(self) -> int:
        return self.repeats * self.length

    @property
    def patch_elements(self) -> int:
        """Room for a patch, and for all that may be loaded after it."""
        after = min(self.overread, ROWS_AT_ONCE * LONGEST_SHORT_ROW)
        return round_up(self.patch_rows * self.patch_length * self.tile_width + after + SLACK, 64)

    def in_segments(self, count: int) -> "Sizes":
        """With about this many segments for each tile."""
        if count <= 1:
            return self
        repeats = ceil_div(self.repeats, count)
        length = round_up(ceil_div(self.length, ceil_div(count, self.repeats)), self.patch_length)
        parts = ceil_div(self.length, length)
        segments = parts * ceil_div(self.repeats, repeats)
        return self._replace(segments=segments, segment_repeats=repeats, segment_length=length, length_parts=parts)

    def segmented_like(self, other: "Sizes") -> "Sizes":
        names = "segments", "segment_repeats", "segment_length", "length_parts"
        return self._replace(**{name: getattr(other, name) for name in names})

    def segments_worth(self, blocks: int, least_terms: int, source: DType) -> int:
        """How many segments make this many blocks in all, as far as each is still worth its totals."""
        tile_bytes = self.tile_rows * self.tile_width * self.terms * source.size
        return min(ceil_div(blocks, self.tiles), tile_bytes // _BLOCK_BYTES, self.terms // least_terms)


def column_lanes(near: DType, far: DType) -> int:
    """The fewest columns that a kernel takes at once."""
    return min(VECTOR_BYTES // near.size, CHAINS * VECTOR_BYTES // far.size)


def even_width(inner: int, widest: int, multiple: int = SLACK) -> int:
    return min(inner, round_up(ceil_div(inner, ceil_div(inner, widest)), multiple))


def _along_grain(view: View, grain: Grain, width: int, size: int, length: int, step: int) -> tuple[int, int]:
    """Rows and a length for patches that hold enough lines. Any other length than the whole is a multiple of `step`."""
    lines, room = min(grain.lines, _GRAIN_BYTES // size), _GRAIN_PATCH_BYTES // size
    if grain.pitch == view.row_pitch and width == view.inner:
        rows = max(1, min(lines, room // (step * width)))
        return rows, view.length if rows * view.length * width <= room else max(1, room // (rows * width * step)) * step
    wanted = min(ceil_div(lines * grain.pitch, view.inner), room // width)
    return max(1, wanted // view.length), min(view.length, max(length, round_up(wanted, step)))


def tiled(
    view: View, source: DType, lanes: int, width: int, length: int = 0, *, parts: int = 1, grain: Grain | None = None
) -> Sizes:
    """Tiles of `width` columns, taken `lanes` at a time, whose totals have `parts` words each.

    Given a `length` for the patches, each tile is one patch high. The result must not be empty. A `grain` makes the
    patches larger, and leaves the order of every sum as it is.
    """
    span, group = PATCH_BYTES // source.size, ROWS_AT_ONCE if view.strategy == "short" else 1
    # More lines at once would clash in the cache, which pays only where they are all the lines there are.
    lines = max(view.length if view.length <= LONGEST_PLAIN_COLUMN else _LEAST_BAND, span // width)
    patch_length = max(1, min(view.length, length or (lines // BAND * BAND or lines)))
    band = min(BAND, patch_length)
    # Several vectors side by side take no longer than one, so a ragged end is cheapest as a whole group of them.
    lanes *= CHAINS if width > 2 * lanes else 1
    pitch = round_up(width, lanes) if view.inner > 1 else 1
    patch_rows = tile_rows = 1
    if width == view.inner and patch_length >= view.length:
        most, row_elements = max(1, _TILE_RESULTS // pitch), patch_length * width
        patch_rows = tile_rows = max(group, min(span // row_elements, most) // group * group)
        if not length and view.repeats == 1:
            tile_rows *= max(1, min(_BLOCK_BYTES // source.size // row_elements, most) // patch_rows)
    if grain and not (length and patch_length < view.length):
        # Chains and bands start afresh in each patch, so its ends must fall where theirs do.
        step = {"long": _LONGEST_ROW_CHAIN, "short": patch_length, "columns": band}[view.strategy]
        step = patch_length if length else min(step, patch_length)
        fixed = 1 < view.inner < FEW_COLUMNS  # Few columns are taken end to end, a whole patch at a time.
        rows, longer = _along_grain(view, grain, width, source.size, patch_length, patch_length if fixed else step)
        patch_length = patch_length if fixed else longer
        if width == view.inner and rows > patch_rows:
            patch_rows = tile_rows = round_up(rows, group)
    if view.line_pitch != view.inner:
        patch_rows = 1
    patch_rows, tile_rows = min(patch_rows, view.rows), min(tile_rows, view.rows)
    row_tiles, column_tiles = ceil_div(view.rows, tile_rows), ceil_div(view.inner, width)
    capacity = round_up(tile_rows * pitch, 32) + 32
    overread = {"long": SLACK, "short": (ROWS_AT_ONCE - 1) * view.row_pitch + 16, "columns": -view.inner % lanes}
    return Sizes(
        *(view.elements, view.extent, axis_table(view.outer), axis_table(view.repeated), view.repeats),
        *(view.rows, view.length, view.inner, view.row_pitch, view.line_pitch),
        *(patch_rows, patch_length, band, tile_rows, width, row_tiles, column_tiles),
        view.slabs * row_tiles * column_tiles,
        *(pitch, lanes, capacity, 8 * parts * capacity, overread[view.strategy]),
        ahead=_ahead(view, source, width, patch_length),
        segments=1,
        segment_repeats=view.repeats,
        segment_length=view.length,
        length_parts=1,
    )


def _ahead(view: View, source: DType, width: int, patch_length: int) -> int:
    line, band = view.line_pitch * source.size, min(patch_length, BAND)
    if view.strategy == "long":
        return 2048
    if line < 0:
        return band * line
    if line < 2048:
        return max(4096, band * line)
    if view.elements * source.size <= _CACHED_BYTES:
        return 256
    # The next band, if the same block goes on to it. Otherwise, further along each line.
    return band * line if width == view.inner or band == patch_length < view.length else 1024
