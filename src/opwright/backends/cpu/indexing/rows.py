"""Planning a copy of wide slices by index. Each slice of the result is written once, whatever the inputs' layouts."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.shares import CACHED_BYTES
from opwright.backends.cpu.indexing.slices import Placement, placement
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.strided import grain_of
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, should_stream
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.dtypes import DType, int64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather
from opwright.loops.indexing import PutAlong
from opwright.loops.layout import Reshape

NARROWEST = 128
"""The bytes of a slice, at least."""

_TILE_BYTES = 32 << 10


class Sizes(NamedTuple):
    """The source and any fallback are placed as `Placement` says, in bytes."""

    layout: int
    pitch: int
    outer_pitch: int
    fallback_layout: int
    fallback_pitch: int
    fallback_outer_pitch: int
    falls_back: int
    """Whether an index of -1 takes the fallback's slice, or else leaves the result's as it is."""
    slots: int
    indices: int
    piece: int
    tile_indices: int
    tile_bytes: int
    index_tiles: int
    byte_tiles: int
    streaming: int
    ahead: int
    """How many slices on to prefetch."""


class InverseSizes(NamedTuple):
    indices: int
    slots: int
    places: int


def suits(lookup: Gather) -> bool:
    return lookup.source.around(lookup.axis)[2] * lookup.source.dtype.size >= NARROWEST


def taking_variant(index: DType, replaces: bool = False) -> Variant:
    return Variant("indexing.rows_kernel.take", (index, replaces))


def inverse_variant(indices: Spec) -> Variant:
    return Variant("indexing.rows_kernel.invert", (sort.index_dtype(indices),))


def inverter(lookup: Gather, *, places: bool) -> Job:
    count, slots = lookup.indices.size, lookup.source.sizes[lookup.axis]
    return job(
        inverse_variant(lookup.indices), InverseSizes(count, slots, places), blocks=1, work=16 * count + 8 * slots
    )


def replacing_variants(indices: Spec) -> list[Variant]:
    return [inverse_variant(indices), taking_variant(int64, True)]


def _in_bytes(lying: Placement, dtype: DType) -> Placement:
    return Placement(lying.layout, lying.pitch * dtype.size, lying.outer_pitch * dtype.size)


def _job(variant: Variant, source: Array, axis: int, count: int, spec: Spec, fallback: Placement | None) -> Job:
    (outer, slots, inner), dtype = spec.around(axis), spec.dtype
    piece, lying, other = inner * dtype.size, placement(source, axis), fallback or Placement(None, 0, 0)
    longest = _TILE_BYTES
    if lying.layout is not None and grain_of(source):
        # Other slices lie in the same cache lines, so a panel of a few columns should stay in the cache.
        longest = max(NARROWEST, 32 * dtype.size, CACHED_BYTES // 2 // max(slots, 64 // dtype.size))
    # The last tile takes in what is left over.
    tile_bytes = min(piece, round_up(min(longest, _TILE_BYTES), math.lcm(NARROWEST, dtype.size)))
    byte_tiles = piece // tile_bytes
    tile_indices = ceil_div(_TILE_BYTES, tile_bytes + 8)
    tiles = tile_indices, tile_bytes, ceil_div(count, tile_indices), byte_tiles
    ahead = 0 if lying.layout is not None else max(1, min(16, 4096 // piece))
    return job(
        variant,
        [
            *(*_in_bytes(lying, dtype), *_in_bytes(other, dtype), fallback is not None),
            *(slots, count, piece, *tiles, should_stream(outer * count * piece, piece), ahead),
        ],
        blocks=outer * tiles[2] * byte_tiles,
        work=outer * count * (2 * piece + 16),
    )


def taker(loop: Gather, source: Array) -> Job:
    return _job(taking_variant(sort.index_dtype(loop.indices)), source, loop.axis, loop.indices.size, loop.source, None)


def replacer(loop: PutAlong, target: Array, updates: Array) -> Callable[..., int]:
    """For one index to a slice. Each slot takes the last update that names it, or else the target's slice."""
    slots, invert, take = loop.target.sizes[loop.axis], inverter(loop.lookup, places=True), taking_variant(int64, True)
    new_lasts = allocator_for((slots,), np.dtype(np.int64))
    # A transposed target is quicker to copy as a whole.
    fill = copy.prepare(Reshape(loop.target, loop.target), [target], None) if grain_of(target) else None
    replace = _job(take, updates, loop.axis, slots, loop.updates, None if fill else placement(target, loop.axis))

    def run(target: Array, indices: Array, updates: Array, out: Array) -> int:
        if invert(indices, lasts := new_lasts()):
            return 1
        if fill:
            fill(target, out)
        return replace(updates, lasts, out, target)

    return run
