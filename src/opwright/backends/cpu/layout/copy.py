"""Planning a copy of boxes. Each box is cut into tiles, and a tile is a few planes for the box's microkernel."""

import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.microkernels import (
    FEWEST_SHUFFLED,
    LONGEST_SHORT_PIECE,
    SHORT_LOOP,
    SHORTEST_STREAMED,
    Microkernel,
    Plane,
    piecewise,
    shuffling,
    source_innermost,
)
from opwright.backends.cpu.layout.strided import cells_layout, swapped_unit_of
from opwright.backends.cpu.machine import CACHE_LINE, L1_TILE_BYTES, L2_BYTES, MEMORY_RUN_BYTES, crowded
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job, should_stream
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser
from opwright.loops.layout import Box, Copy, CopyLoop, Reshape, Stride, dense_strides, in_memory

SHARE_BITS = 24
GATHERED_BLOCK = 16 << 10

# Boxes that take turns at runs shorter than this share too many cache lines to be copied one after another.
_INTERLEAVED_BYTES = 4096
# The bytes of a box in a band, on average, that repay finding its tile.
_LEAST_SHARE = 4096
_WIDEST_PADDED = 64
_WIDE_PIECE = 16


class Role(IntEnum):
    """Which loop of a tile runs along an axis."""

    PIECE = 0
    INNER = 1
    OUTER = 2
    PLANES = 3
    NONE = 4


class BoxAxis(NamedTuple):
    """The last tile along an axis takes all that is left."""

    tiles: int
    extent: int
    last_extent: int
    source_step: int
    target_step: int
    role: int

    @property
    def longest(self) -> int:
        return greater(self.extent, self.last_extent)


class Side(NamedTuple):
    array: int
    """A place among the job's arrays, or -1 for the fill."""
    start: int


class Tile(NamedTuple):
    microkernel: Address
    plane: Address
    plane_source: int
    plane_target: int
    """With `plane_source`, the way from one plane to the next."""
    staged_rows: int = 0
    """If this is not 0, a plane is put together in scratch, and `flush` copies out its rows, which this role counts."""
    flush: Plane = Plane(0, 0)


class Numbering(NamedTuple):
    rank: int
    axes: Address
    """Each `BoxAxis`, from the one along which the tiles' numbers run."""
    tiles: int
    first_block: int
    share: int
    """Tiles for each band, in fixed point."""


class TiledBox(NamedTuple):
    source: Side
    target: Side
    numbering: Numbering
    tile: Tile


class Sizes(NamedTuple):
    boxes: int
    table: Address
    fill: Address
    bands: int
    """If this is not 0, a block is a band: the same fraction of every box. Otherwise it is one tile."""
    streaming: int


class GatheredSizes(NamedTuple):
    layout: Address
    start: int
    total: int


class _Placed(NamedTuple):
    """A box in memory, with its axes from the target's innermost out."""

    source: Side
    target: Side
    axes: list[Stride]
    width: int
    swapped_unit: int
    live: int = 0
    """As in a `Plane`, along the first axis."""

    @property
    def fills(self) -> bool:
        return self.source.array < 0

    @property
    def size(self) -> int:
        return math.prod(axis.size for axis in self.axes)


class _Tiling(NamedTuple):
    axes: list[BoxAxis]
    tile: Tile
    scratch: int = 0


def prepare(loop: CopyLoop, inputs: Sequence[Meta], out: Meta | None) -> Step:
    copy = loop.as_copy()
    if not (total := sum(result.nbytes for result in copy.results)):
        return lambda *arrays: None
    boxes, streaming = list(_placed(copy, inputs)), should_stream(total)
    if len(boxes) == len(inputs) == len(copy.results) == 1 and (step := _gathered(boxes[0], total)):
        return step
    interleaved = len(boxes) > 1 and any(map(_has_short_runs, boxes))
    bands = ceil_div(total, max(L1_TILE_BYTES, len(boxes) * _LEAST_SHARE)) if interleaved else 0
    table, blocks, scratch = [], 0, 0
    for box in boxes:
        budget = lesser(box.size * box.width // bands, L1_TILE_BYTES) if interleaved else L1_TILE_BYTES
        tiling = _tiling(box, budget, streaming)
        tiles = math.prod(axis.tiles for axis in tiling.axes)
        share = ceil_div(tiles << SHARE_BITS, bands) if interleaved else 0
        numbering = Numbering(len(tiling.axes), Words(tiling.axes), tiles=tiles, first_block=blocks, share=share)
        table.append(TiledBox(source=box.source, target=box.target, numbering=numbering, tile=tiling.tile))
        blocks, scratch = blocks + tiles, greater(scratch, tiling.scratch)
    fill = _repeated(copy.fill) if any(box.fills for box in boxes) else None
    sizes = Sizes(boxes=len(table), table=Words(table), fill=fill, bands=bands, streaming=streaming)
    return job(Variant("layout.copy_kernel.tiles"), sizes, blocks=bands or blocks, work=2 * total, scratch=scratch)


@lru_cache(16)
def _repeated(fill: bytes) -> Array:
    """Enough for the longest piece of any tile."""
    return np.frombuffer(fill * (ceil_div(L1_TILE_BYTES + LONGEST_SHORT_PIECE, len(fill)) + 1), np.uint8)


def _gathered(box: _Placed, total: int) -> Step | None:
    """For a box that is the whole result, and is best read by cells."""
    if box.fills or box.swapped_unit or box.live or (layout := cells_layout(box.axes, box.width)) is None:
        return None
    dense = accumulate((axis.size for axis in box.axes), mul, initial=box.width)
    if [*(axis.target for axis in box.axes), total] != [*dense]:
        return None
    sizes = GatheredSizes(layout=layout, start=box.source.start, total=total)
    return job(Variant("layout.copy_kernel.gathered"), sizes, blocks=ceil_div(total, GATHERED_BLOCK), work=2 * total)


def _has_short_runs(box: _Placed) -> bool:
    if box.axes and box.axes[0].source == box.axes[0].target == box.width:
        return len(box.axes) > 1 and box.axes[0].size * box.width < _INTERLEAVED_BYTES
    return len(box.axes) > box.fills


def _placed(copy: Copy, inputs: Sequence[Meta]) -> Iterator[_Placed]:
    """The boxes in memory. One that transposes takes in a few zeros after its rows, to write whole vectors."""
    boxes, last = copy.filled_boxes(), len(copy.results[0].sizes) - 1
    fills = [box for box in boxes if box.source is None]
    for box in (box for box in boxes if box.source is not None):
        placed = _in_memory(copy, box, inputs)
        may_pad = fills and not any(copy.fill) and placed.axes and not placed.swapped_unit
        if may_pad and source_innermost(placed.axes):
            end = _row_ends(box, last)[1]
            after = next((each for each in fills if _row_ends(each, last)[0] == end), None)
            if after and (padded := _padded(placed, after, last)):
                placed, fills = padded, [each for each in fills if each is not after]
        yield placed
    yield from (_in_memory(copy, box, inputs) for box in fills)


def _in_memory(copy: Copy, box: Box, inputs: Sequence[Meta]) -> _Placed:
    result, source = copy.results[box.target], None if box.source is None else inputs[box.source]
    target_strides = dense_strides(result.sizes, result.dtype.size)
    start, target_start, axes = in_memory(box.tracks, source.strides if source else (), target_strides)
    if axes and (near := source_innermost(axes)) and axes[near].source < 0:
        # The microkernels transpose a source that runs forward, into rows in either direction.
        size, backward, forward = axes[near]
        start, target_start = start + (size - 1) * backward, target_start + (size - 1) * forward
        axes[near] = Stride(size, -backward, -forward)
    return _Placed(
        source=Side(-1 if box.source is None else box.source, start),
        target=Side(len(inputs) + box.target, target_start),
        axes=axes,
        width=result.dtype.size,
        swapped_unit=swapped_unit_of(source) if source else 0,
    )


def _row_ends(box: Box, last: int) -> tuple[object, object]:
    """Keys for where the box's rows along the target's last axis begin, and where they end."""
    along = [track for track in box.tracks if track.target.axis == last]
    across = box.target, *[(track.size, track.target) for track in box.tracks if track.target.axis != last]
    if len(along) != 1:
        return None, ()
    return (along[0].target.start, across), (along[0].target.start + along[0].size, across)


def _padded(box: _Placed, zeros: Box, last: int) -> _Placed | None:
    columns, *others = box.axes
    more = next(track.size for track in zeros.tracks if track.target.axis == last)
    wider = [columns._replace(size=columns.size + more), *others]
    if wider[0].size > _WIDEST_PADDED or not shuffling(box.width, wider, padded=True):
        return None
    return box._replace(axes=wider, live=columns.size)


def _tiling(box: _Placed, budget: int, streaming: bool) -> _Tiling:
    """For tiles of about `budget` bytes."""
    axes, piece = list(box.axes), box.width
    if axes and axes[0].target == piece and (box.fills or axes[0].source == piece):
        piece *= axes.pop(0).size
    rank = len(axes)
    axes += [Stride(1, 0, 0)] * (3 - rank)
    near = source_innermost(axes)
    near = near if near and piece < MEMORY_RUN_BYTES else 0
    shuffle = shuffling(piece, axes, padded=bool(box.live)) if rank and not box.swapped_unit else None
    if shuffle and not box.live and box.size < FEWEST_SHUFFLED:
        shuffle = None
    microkernel = shuffle or Microkernel(piecewise(piece, box.swapped_unit))

    extents = _extents(axes[:rank], piece, budget, near, streaming) + [1] * (3 - rank)
    if box.live:
        extents[0] = axes[0].size
    too_short = not shuffle and piece < _WIDE_PIECE and extents[near] < 4 * SHORT_LOOP
    inner, outer, planes = loops = _loops(extents, [] if too_short else [near, 0])
    cut = {place: _cut(axis, 1, Role.NONE) for place, axis in enumerate(axes)}
    cut[inner] = _cut(axes[inner], extents[inner], Role.INNER, microkernel.least_inner)
    cut[outer] = _cut(axes[outer], extents[outer], Role.OUTER, microkernel.least_outer)
    cut[planes] = _cut(axes[planes], extents[planes], Role.PLANES)

    def turn(place: int) -> tuple[bool, bool]:
        """First come the axes that the tile was to hold but no loop takes, so that it stays cached for each."""
        return place in loops or extents[place] < axes[place].size, streaming and place != near

    numbered = [cut[place] for place in sorted(range(rank), key=turn)]
    ahead = _prefetches(
        piece, shuffle, [(axes[each], cut[each].extent) for each in (inner, outer)], numbered, streaming
    )
    plane = Plane(
        inner_source=axes[inner].source,
        inner_target=axes[inner].target,
        outer_source=axes[outer].source,
        outer_target=axes[outer].target,
        source_ahead=ahead[0],
        target_ahead=ahead[1],
        streaming=streaming,
        live=box.live,
    )
    tile = Tile(microkernel.variant, Words(plane), plane_source=axes[planes].source, plane_target=axes[planes].target)
    direct = _Tiling([_cut_piece(box, piece), *numbered], tile)
    clashes = shuffle and near and crowded(axes[near].target) and extents[near] > SHORT_LOOP
    if not (streaming or clashes) or 0 not in (inner, outer) or axes[0].target != piece:
        return direct
    if piece >= (MEMORY_RUN_BYTES if near else SHORTEST_STREAMED):
        return direct
    across = inner or outer
    return _staged(direct, plane, piece, cut[0], cut[across], axes[across].target)


def _extent(size: int, room: int) -> int:
    """A whole axis that nearly fits, or else a power of two, which keeps tiles in step with vectors and cache lines."""
    nearly_fits = lesser(3 * room // (2 * size), 1)
    return greater(nearly_fits * size, lesser(size, 1 << greater(room, 1).bit_length() - 1))


def _extents(axes: list[Stride], piece: int, budget: int, near: int, streaming: bool) -> list[int]:
    """Enough of the source's innermost axis to read it well, then as much of the target as fits."""
    extents, short_run = [1] * len(axes), 4 * CACHE_LINE
    if near:
        run = MEMORY_RUN_BYTES * (1 if piece < _WIDE_PIECE else 2) if streaming else short_run
        extents[near] = _extent(axes[near].size, greater(4, run // piece))
        if streaming:
            budget = greater(budget, lesser(extents[near] * MEMORY_RUN_BYTES, L2_BYTES // 4))
        elif piece >= _WIDE_PIECE and axes[0].size * piece <= short_run:
            # Each column is a pass over the tile's target, which should stay in the first cache.
            budget = lesser(budget, L1_TILE_BYTES // 4)
    room = budget // (piece * math.prod(extents))
    for place, axis in enumerate(axes):
        room *= extents[place]
        extents[place] = greater(extents[place], _extent(axis.size, room))
        room //= extents[place]
    return extents


def _loops(extents: Sequence[int], first: Sequence[int]) -> list[int]:
    """The axes for the inner loop, the outer one and the planes. After the `first` come the longest."""
    others = sorted((place for place in range(len(extents)) if place not in first), key=lambda place: -extents[place])
    return [*dict.fromkeys(first), *others][:3]


def _cut(axis: Stride, extent: int, role: Role, least: int = 1) -> BoxAxis:
    extent = greater(extent, least)
    tiles = ceil_div(axis.size - (least - 1), extent)
    return BoxAxis(
        tiles=tiles,
        extent=extent,
        last_extent=axis.size - (tiles - 1) * extent,
        source_step=extent * axis.source,
        target_step=extent * axis.target,
        role=role,
    )


def _cut_piece(box: _Placed, piece: int) -> BoxAxis:
    """No part of a long piece may be so short as to need another microkernel."""
    if piece <= LONGEST_SHORT_PIECE:
        return BoxAxis(tiles=1, extent=piece, last_extent=piece, source_step=0, target_step=0, role=Role.PIECE)
    extent = box.width * max(1, L1_TILE_BYTES // box.width)
    return _cut(Stride(piece, int(not box.fills), 1), extent, Role.PIECE, LONGEST_SHORT_PIECE + 1)


def _to_next_tile(axes: Sequence[BoxAxis]) -> tuple[int, int]:
    return next(((axis.source_step, axis.target_step) for axis in axes if axis.tiles > 1), (0, 0))


def _prefetches(
    piece: int, shuffle: Microkernel | None, loops: list[tuple[Stride, int]], axes: Sequence[BoxAxis], streaming: bool
) -> tuple[int, int]:
    """How far ahead in the source and the target. `loops` has the inner and the outer loop's axis and count."""
    (inner, count), (outer, rows) = loops
    if piece >= 4 * MEMORY_RUN_BYTES or not axes:
        return MEMORY_RUN_BYTES, 0
    if shuffle and shuffle.least_outer > 1:
        if rows <= 2 * shuffle.least_outer:
            return _to_next_tile(axes)[0], CACHE_LINE
        if crowded(outer.source) and not streaming:
            return 0, 0  # What is prefetched would only push out what is in use.
        return shuffle.least_outer * outer.source, CACHE_LINE * (streaming or count == inner.size)
    if piece * count * rows < L1_TILE_BYTES // 4:
        return _to_next_tile(axes)
    turns = ceil_div(MEMORY_RUN_BYTES, piece)
    axis, turns = (inner, turns) if count > 4 * turns else (outer, ceil_div(turns, count))
    return turns * axis.source, turns * axis.target


def _staged(direct: _Tiling, plane: Plane, piece: int, columns: BoxAxis, rows: BoxAxis, row_stride: int) -> _Tiling:
    """Pieces too short to stream by themselves, or bound for crowded rows, are first gathered into runs."""
    pitch = columns.longest * piece
    joined = columns.tiles == 1 and row_stride == pitch
    # Transposed bytes would need too large a tile to make long runs on both sides.
    shortest = MEMORY_RUN_BYTES if piece == 1 and plane.streaming else SHORTEST_STREAMED
    if pitch * (rows.longest if joined else 1) < shortest:
        return direct
    flush = Plane(pitch, row_stride, target_ahead=0 if joined else 2 * row_stride, streaming=plane.streaming)
    inner, outer = (piece, pitch) if columns.role == Role.INNER else (pitch, piece)
    into_scratch = plane._replace(inner_target=inner, outer_target=outer, target_ahead=0, streaming=0)
    tile = direct.tile._replace(plane=Words(into_scratch), staged_rows=rows.role, flush=flush)
    return direct._replace(tile=tile, scratch=pitch * rows.longest)


LOOPS = dict.fromkeys((Copy, Reshape), Planner(prepare))
