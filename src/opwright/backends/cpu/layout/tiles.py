"""Cutting one box of a copy into tiles, each a few planes for its mover."""

import math
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.movers import (
    FEWEST_SHUFFLED,
    LONGEST_SHORT,
    SHORT_LOOP,
    Shuffle,
    nearest,
    plain_mover,
    shuffle_for,
)
from opwright.backends.cpu.machine import crowded
from opwright.backends.cpu.runtime.jobs import ceil_div
from opwright.loops.layout import Stride

TILE_BYTES = 32 << 10
SHORTEST_STREAMED = 256
_LARGEST_TILE = 256 << 10
# Memory, unlike a cache, delivers its full rate only in runs about this long.
_RUN = 1024
_LINE = 64
_WIDE_PIECE = 16
_UNIT = Stride(1, 0, 0)


class Role(IntEnum):
    """Which loop of a tile runs along an axis."""

    PIECE = 0
    INNER = 1
    OUTER = 2
    PLANES = 3
    NONE = 4


class Digit(NamedTuple):
    """A tile's number has one for each axis. The last tile along an axis takes all that is left."""

    tiles: int
    extent: int
    last_extent: int
    source_step: int
    target_step: int
    role: int

    @property
    def longest(self) -> int:
        return max(self.extent, self.last_extent)


class Plane(NamedTuple):
    inner_source: int = 0
    inner_target: int = 0
    outer_source: int = 0
    outer_target: int = 0
    source_ahead: int = 0
    """How far from the present place to prefetch."""
    target_ahead: int = 0
    streaming: int = 0
    live: int = 0
    """If this is not 0, only so many turns of the outer loop have a source, and the rest write zeros."""


class Tiling(NamedTuple):
    mover: Variant
    digits: list[Digit]
    planes: Stride
    plane: Plane
    flush: Plane = Plane()
    staged_rows: int = 0
    """If this is not 0, a plane is put together in scratch, and `flush` copies out its rows, which this role counts."""
    scratch: int = 0


class Layout(NamedTuple):
    """A box in memory."""

    axes: tuple[Stride, ...]
    width: int
    fills: bool
    """The source is then a tile's worth of the value."""
    swapped_unit: int
    live: int = 0
    """As in a `Plane`, along the first axis."""


def _extent(size: int, room: int) -> int:
    """A power of two keeps tiles in step with vectors and cache lines."""
    return size if 2 * size <= 3 * room else 1 << max(room, 1).bit_length() - 1


def _extents(axes: list[Stride], piece: int, budget: int, near: int, streaming: bool) -> list[int]:
    """Enough of the source's innermost axis to read it well, then as much of the target as fits."""
    extents, size = [1] * len(axes), axes[near].size
    if near and streaming:
        extents[near] = _extent(size, max(4, (_RUN if piece < _WIDE_PIECE else 2 * _RUN) // piece))
        budget = max(budget, min(extents[near] * _RUN, _LARGEST_TILE))
    elif near:
        run = 4 * _LINE
        extents[near] = _extent(size, max(4, run // piece))
        if piece >= _WIDE_PIECE and axes[0].size * piece <= run:
            # Each column is a pass over the tile's target, which should stay in the first cache.
            budget = min(budget, TILE_BYTES // 4)
    room = budget // (piece * extents[near])
    for place, axis in enumerate(axes):
        room *= extents[place]
        extents[place] = max(extents[place], _extent(axis.size, room))
        room //= extents[place]
    return extents


def _digit(axis: Stride, extent: int, role: Role, least: int = 1) -> Digit:
    extent = max(extent, least)
    tiles = ceil_div(axis.size - least + 1, extent)
    return Digit(tiles, extent, axis.size - (tiles - 1) * extent, extent * axis.source, extent * axis.target, role)


def _ahead(
    piece: int, shuffle: Shuffle | None, loops: list[tuple[Stride, int]], tile: tuple[int, int], streaming: bool
) -> tuple[int, int]:
    """How far to prefetch in the source and the target. `tile` is the way to the next tile."""
    (inner, count), (outer, rows) = loops
    if piece >= 4 * _RUN:
        return _RUN, 0
    if shuffle and shuffle.outer > 1:
        if rows <= 2 * shuffle.outer:
            return tile[0], _LINE
        if crowded(outer.source) and not streaming:
            return 0, 0  # What is prefetched would only push out what is in use.
        return shuffle.outer * outer.source, _LINE * (streaming or count == inner.size)
    if piece * count * rows < TILE_BYTES // 4:
        return tile
    turns = ceil_div(_RUN, piece)
    axis, turns = (inner, turns) if count > 4 * turns else (outer, ceil_div(turns, count))
    return turns * axis.source, turns * axis.target


def _staged(direct: Tiling, piece: int, columns: Digit, rows: Digit, row_stride: int) -> Tiling:
    """Pieces too short to stream by themselves, or bound for crowded rows, are first gathered into runs."""
    pitch = columns.longest * piece
    joined = columns.tiles == 1 and row_stride == pitch
    # Transposed bytes would need too large a tile to make long runs on both sides.
    if pitch * (rows.longest if joined else 1) < (_RUN if piece == 1 and direct.plane.streaming else SHORTEST_STREAMED):
        return direct
    inner, outer = (piece, pitch) if columns.role == Role.INNER else (pitch, piece)
    plane = direct.plane._replace(inner_target=inner, outer_target=outer, target_ahead=0, streaming=0)
    flush = Plane(pitch, row_stride, target_ahead=0 if joined else 2 * row_stride, streaming=direct.plane.streaming)
    return direct._replace(plane=plane, flush=flush, staged_rows=rows.role, scratch=pitch * rows.longest)


@lru_cache(1024)
def tiling(box: Layout, budget: int, streaming: bool) -> Tiling:
    """For tiles of about `budget` bytes."""
    axes, piece = list(box.axes), box.width
    if axes and axes[0].target == piece and (box.fills or axes[0].source == piece):
        piece *= axes.pop(0).size
    axes += [_UNIT] * (3 - len(axes))
    near, shuffle = nearest(axes) if piece < _RUN else 0, None
    if box.live or (math.prod(axis.size for axis in box.axes) >= FEWEST_SHUFFLED and not box.swapped_unit):
        shuffle = shuffle_for(piece, axes, padded=box.live > 0)
    extents = _extents(axes, piece, budget, near, streaming)
    if box.live:
        extents[0] = axes[0].size

    # The loops go to the source's and the target's innermost axes, or where those are short, to the longest.
    longest = sorted(range(len(axes)), key=lambda place: -extents[place])
    too_short = not shuffle and extents[near] < SHORT_LOOP and piece < _WIDE_PIECE
    order = longest if too_short else list(dict.fromkeys([near, 0, *longest]))
    digits = [_digit(axis, 1, Role.NONE) for axis in axes]
    least = (*shuffle[1:], 1) if shuffle else (1, 1, 1)
    for place, role, fewest in zip(order, (Role.INNER, Role.OUTER, Role.PLANES), least, strict=False):
        digits[place] = _digit(axes[place], extents[place], role, fewest)

    def turn(place: int) -> tuple[bool, bool]:
        """First come the axes that the tile was to hold but no loop takes, so that it stays cached for each."""
        return place in order[:3] or extents[place] < axes[place].size, streaming and place != near

    kept = [digits[place] for place in sorted(range(len(axes)), key=turn) if axes[place].size > 1]
    cut = (piece, 1) if piece <= TILE_BYTES else (box.width * max(1, TILE_BYTES // box.width), LONGEST_SHORT + 1)
    in_piece = _digit(Stride(piece, int(not box.fills), 1), cut[0], Role.PIECE, cut[1])
    following = next(((digit.source_step, digit.target_step) for digit in kept if digit.tiles > 1), (0, 0))
    ahead = _ahead(piece, shuffle, [(axes[place], digits[place].extent) for place in order[:2]], following, streaming)
    inner, outer, planes = (axes[place] for place in order[:3])
    plane = Plane(*inner[1:], *outer[1:], *ahead, streaming, box.live)
    mover = shuffle.mover if shuffle else plain_mover(piece, box.swapped_unit)
    direct = Tiling(mover, [in_piece, *kept], planes, plane)
    clashes = shuffle and near and crowded(axes[near].target) and extents[near] > SHORT_LOOP
    if (
        (streaming or clashes)
        and piece < (_RUN if near else SHORTEST_STREAMED)
        and axes[0].target == piece
        and 0 in order[:2]
    ):
        across = order[1] if order[0] == 0 else order[0]
        return _staged(direct, piece, digits[0], digits[across], axes[across].target)
    return direct
