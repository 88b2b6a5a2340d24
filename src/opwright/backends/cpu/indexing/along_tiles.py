"""Planning a copy of one piece for each index. It walks the result or the updates in C order, and looks up the other.

The walk is cut into tiles: the innermost axes whole, and a range of the next. All tiles have the same pattern, which
tables spell out, so the kernel has a single loop however short the axes are.
"""

import math
from collections.abc import Sequence
from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.indexing import rows, sort
from opwright.backends.cpu.indexing.shares import CACHED_BYTES
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, should_stream, threads_for
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.loops import Gather
from opwright.loops.layout import dense_strides

TILE = 2048
"""Positions in a tile, at most."""
AHEAD = 32

_TILE_BYTES = 32 << 10
_COSTLY_PIECE = 32
_FOLLOWED_RUNS = 64


class Sizes(NamedTuple):
    """After these comes each `Axis` that tiles count along, from the innermost out.

    The size of the first counts positions, and its strides are from one tile to the next.
    """

    indexed_pattern: int
    """For each position of a tile, its offset there but for the index, or 0 if all those are 0."""
    index_pattern: int
    layout: int
    """Of the updates."""
    simple: int
    """Whether a tile's indices follow each other, and they and their stride fit in 32 bits."""
    direct: int
    """Whether each piece is moved as its index is read, since nothing is gained by finding the offsets first."""
    piece: int
    slots: int
    slot_stride: int
    tile: int
    block_tiles: int
    shares: int
    share_slots: int
    picks: int
    """Whether a block leaves out the pieces for slots beyond its share."""
    uncached: int
    ahead: int
    streaming: int
    rank: int


class Axis(NamedTuple):
    size: int
    indexed: int
    indices: int


class Mover(NamedTuple):
    unit: int
    """The bytes of a load: a power of two that is more than half the piece, or 0 for long pieces."""
    exact: bool
    swapped: bool


def _mover(piece: int, swapped: bool) -> Mover:
    unit = 1 << piece.bit_length() - 1 if piece < rows.NARROWEST else 0
    return Mover(unit, unit == piece, swapped)


def _swapped_unit(dtype: DType) -> int:
    """The bytes that change places in the other byte order. A dtype with no row keeps its order in the result."""
    return 1 if dtype.opaque is not None else dtype.size // 2 if dtype.kind == "complex" else dtype.size


def variants(index: DType, dtype: DType, puts: bool) -> list[Variant]:
    size = dtype.size or 1
    movers = [_mover(piece, False) for piece in range(size, rows.NARROWEST + size, size)]
    movers += [_mover(_swapped_unit(dtype), True)] * (_swapped_unit(dtype) > 1)
    return [
        *(Variant("indexing.along_kernel.along", (index, puts, mover)) for mover in dict.fromkeys(movers)),
        sort.check_variant(index),
    ]


def _merged(axes: Sequence[Axis], width: int, swapped_unit: int) -> tuple[int, list[Axis]]:
    """The bytes of a piece, and the fewest axes that remain, from the innermost out. Swapped units move singly."""
    merged = [Axis(swapped_unit, 1, 0)]
    for axis in Axis(width // swapped_unit, swapped_unit, 0), *reversed(axes):
        size, *strides = merged[-1]
        if list(axis[1:]) == [size * stride for stride in strides] and (swapped_unit == 1 or len(merged) > 1):
            merged[-1] = Axis(size * axis.size, *strides)
        elif axis.size > 1:
            merged.append(axis)
    return merged[0].size, merged[1:] or [Axis(1, 0, 0)]


def _repeating(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    return [stride if size > 1 else 0 for size, stride in zip(sizes, strides, strict=True)]


def _pattern(axes: Sequence[Axis], field: str) -> Array:
    pattern = np.zeros(1, np.int64)
    for axis in axes:
        pattern = (np.arange(axis.size)[:, None] * getattr(axis, field) + pattern).ravel()
    return pattern


def _in_a_row(axes: Sequence[Axis]) -> bool:
    """Whether each position has the next index."""
    expected = dense_strides([axis.size for axis in reversed(axes)], 1)[::-1]
    return all(axis.size == 1 or axis.indices == stride for axis, stride in zip(axes, expected, strict=True))


class _Tiling(NamedTuple):
    inside: list[Axis]
    """The axes of one tile."""
    outside: list[Axis]
    """Those that tiles count along, as the kernel takes them."""
    tiles: int

    @property
    def positions(self) -> int:
        return math.prod(axis.size for axis in self.inside)

    @property
    def repeats(self) -> bool:
        """Whether successive tiles have the same indices."""
        several = self.outside[0].size > self.positions or len(self.outside) == 1
        return not self.outside[0 if several else 1].indices


def _tiling(axes: Sequence[Axis], piece: int) -> _Tiling:
    # The kernel keeps a tile's offsets for the next if its indices are the same, so a tile should hold them all.
    named = math.prod(axis.size for axis in dropwhile(lambda axis: not axis.indices, reversed(axes)))
    most, cut, line = (
        max(
            1,
            min(named if TILE // 4 < named <= TILE else TILE // 4 if named < TILE else TILE // 2, _TILE_BYTES // piece),
        ),
        0,
        1,
    )
    while cut + 1 < len(axes) and line * axes[cut].size <= most:
        cut, line = cut + 1, line * axes[cut].size
    (size, indexed, indices), beyond = axes[cut], axes[cut + 1 :]
    lines = ceil_div(size, ceil_div(size, most // line))
    return _Tiling(
        [*axes[:cut], Axis(lines, indexed, indices)],
        [Axis(size * line, lines * indexed, lines * indices), *beyond],
        ceil_div(size, lines) * math.prod(axis.size for axis in beyond),
    )


class Walk(NamedTuple):
    lookup: Gather
    indexed: Array | None
    """An array with the indexed one's layout, or None if that is dense."""
    sizes: Sequence[int]
    """Of the walked array."""
    index_sizes: Sequence[int]
    """At the same rank."""


def walker(walk: Walk, *, puts: bool = False, layout: Array | None = None, skips: bool = False) -> Job:
    """A job that takes the indexed array, the indices, and the walked one, which has this `layout` if it `puts`.

    With `skips`, the indices are distinct, but for one past the last slot, which stands for none. Such a job
    ends an update in place, so nothing interrupts it.
    """
    indexed, axis, width = walk.lookup.source, walk.lookup.axis % len(walk.sizes), walk.lookup.source.dtype.size
    unit = 1 if walk.indexed is None or walk.indexed.dtype.isnative else _swapped_unit(indexed.dtype)
    strides = dense_strides(indexed.sizes, width) if walk.indexed is None else walk.indexed.strides
    across, slots, slot_stride = _repeating(indexed.sizes, strides), indexed.sizes[axis], strides[axis]
    across[axis] = 0
    index_strides = _repeating(walk.index_sizes, dense_strides(walk.index_sizes, 1))
    piece, axes = _merged(list(map(Axis, walk.sizes, across, index_strides)), width, unit)
    mover, tiling, positions = _mover(piece, unit > 1), _tiling(axes, piece), math.prod(each.size for each in axes)

    work, block_tiles, shares, spread = positions * (2 * piece + 16), 1, 1, slots * abs(slot_stride) > CACHED_BYTES
    line_bytes = tiling.positions // tiling.inside[-1].size * piece
    if puts and not skips and walk.sizes[axis] > 1 and line_bytes < math.prod(walk.sizes[axis:]) * width:
        # Updates that may meet stay in one block, or go to the thread that has their slot.
        block_tiles = tiling.tiles // math.prod(walk.sizes[:axis])
        # Threads that share the slots each read every index, which only a costly store repays.
        if piece >= _COSTLY_PIECE or spread:
            shares = max(1, threads_for(work) * block_tiles // tiling.tiles)
    successive, picks = _in_a_row(tiling.inside), shares > 1 or skips
    # The hardware finds what to read by itself, if a tile takes only a few long runs.
    followed = not puts and slots <= _FOLLOWED_RUNS and len(tiling.inside) == 1 and tiling.inside[0].indexed == piece
    uncached = (spread and not followed) or (indexed.nbytes > CACHED_BYTES and piece >= _COSTLY_PIECE)
    tables = (
        _pattern(tiling.inside, "indexed") if any(each.indexed for each in tiling.inside) else None,
        None if successive else _pattern(tiling.inside, "indices"),
        layout,
    )
    sizes = Sizes(
        *(0, 0, 0),
        simple=successive and slots < 1 << 31 and 0 <= slot_stride < 1 << 32,
        direct=successive and mover.unit > 0 and not (uncached or tiling.repeats or picks),
        piece=piece,
        slots=slots + skips,
        slot_stride=slot_stride,
        tile=tiling.positions,
        block_tiles=block_tiles,
        shares=shares,
        share_slots=ceil_div(slots, shares),
        picks=picks,
        uncached=uncached,
        ahead=max(1, min(AHEAD, 4096 // piece)),
        streaming=not puts and should_stream(positions * piece, piece),
        rank=len(tiling.outside),
    )
    return job(
        Variant("indexing.along_kernel.along", (sort.index_dtype(walk.lookup.indices), puts, mover)),
        [*tables, *sizes[len(tables) :], *(word for each in tiling.outside for word in each)],
        blocks=tiling.tiles // block_tiles * shares,
        work=work,
        scratch=_TILE_BYTES * (layout is not None),
        result=None if skips else -1,
    )
