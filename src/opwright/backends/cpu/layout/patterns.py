"""Reading an input whose innermost axes are short and close together, by shuffles that are data, not code.

Reversed channels, the colours of RGBA pixels and a broadcast along a short axis are all cells of a few bytes, at a
fixed stride. A few cells make a period, which is cut into chunks that each come from one load.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.movers import shuffle_for
from opwright.backends.cpu.runtime.words import Address
from opwright.core.parameters import Array
from opwright.loops.layout import Stride

CHUNK_BYTES = {1: 16, 4: 32}
"""By the bytes in a lane: the widest vectors that most CPUs can shuffle freely."""
GATHER_PATTERN = {lane: Variant("layout.patterns_kernel.gather", (lane,)) for lane in CHUNK_BYTES}
COPY_PATTERN = Variant("layout.patterns_kernel.copy")

UNROLLED = 4
LONGEST_PERIOD = 1024
COPIED_BLOCK = 16 << 10

_USUAL_PERIOD = 384
_FURTHEST = np.iinfo(np.int32).max
# Short of these, moving the pieces one by one is as quick.
_LEAST_BYTES, _LEAST_PLANE, _LEAST_PIECES = 4096, 512, 1.9
_LONGEST_REPEATED, _LEAST_REPEATED_PLANE = 48, 2048


class Pattern(NamedTuple):
    """Sizes count bytes, except for those of cells and chunks."""

    gather: int
    cell: int
    cell_stride: int
    plane_cells: int
    period_cells: int
    chunks: int
    picks: Address
    """A vector for each chunk, with the lane that each of its own comes from."""
    places: Address
    """For each chunk, its offsets in the source and the target, as int32."""
    outer_axes: Address
    lowest: int
    held: int
    """If this is not 0, a plane repeats so few bytes, from `lowest` on, that they are loaded from a copy."""


class CopySizes(NamedTuple):
    layout: int
    start: int
    total: int


class Period(NamedTuple):
    axes: int
    """How many of the innermost axes make a cell."""
    cells: int
    lowest: int
    held: int
    picks: Array
    places: Array


def _chunks(offsets: Sequence[int], lanes: int) -> list[tuple[list[int], int, int]]:
    """Loads stay within the period, if it has enough lanes. Each store's excess is overwritten by the next."""
    chunks, done, last_load = [], 0, max(min(offsets), max(offsets) + 1 - lanes)
    while done < len(offsets):
        low = high = offsets[done]
        picks = []
        for offset in offsets[done : done + lanes]:
            if max(high, offset) - min(low, offset) >= lanes:
                break
            low, high = min(low, offset), max(high, offset)
            picks.append(offset)
        source = min(low, last_load)
        chunks.append(([pick - source for pick in picks] + [0] * (lanes - len(picks)), source, done))
        done += len(picks)
    return chunks


@lru_cache(256)
def _period(cell: tuple[Stride, ...], stride: int, width: int, piece: int) -> Period | None:
    lane = 1 if any(size % 4 for size in (width, stride, *(axis.source for axis in cell))) else 4
    offsets = np.arange(0, width, lane)
    for axis in cell:
        offsets = np.add.outer(np.arange(axis.size) * axis.source, offsets).ravel()
    size, extent = len(offsets) * lane, int(np.ptp(offsets)) + lane
    missing = max(0, CHUNK_BYTES[lane] - extent)
    cells = max(1, _USUAL_PERIOD // size, 1 - missing // -abs(stride) if stride else 1)
    if cells * size > LONGEST_PERIOD or extent + cells * abs(stride) > _FURTHEST:
        return None
    whole = np.add.outer(np.arange(cells) * stride, offsets).ravel() // lane
    chunks = _chunks(whole.tolist(), CHUNK_BYTES[lane] // lane)
    if stride and cells * size < _LEAST_PIECES * piece * len(chunks):
        return None
    chunks += chunks[-1:] * (-len(chunks) % UNROLLED)
    picks, places = [chunk[0] for chunk in chunks], [chunk[1:] for chunk in chunks]
    held = extent if missing and not stride else 0
    tables = np.array(picks, f"u{lane}"), np.array(places, np.int32) * lane
    return Period(len(cell), cells, int(offsets.min()), held, *tables)


def period_of(axes: Sequence[Stride], width: int) -> Period | None:
    """For a copy into dense memory, with the axes from the innermost out. None where the movers do better."""
    if len(axes) < 2 or axes[-1].size * axes[-1].target < _LEAST_BYTES:
        return None
    piece = axes[0].size * width if axes[0].source == width else width
    if abs(axes[0].source) > CHUNK_BYTES[1] or piece > (CHUNK_BYTES[1] if axes[1].source else _LONGEST_REPEATED):
        return None
    if axes[0].size * width >= (CHUNK_BYTES[1] if axes[0].source else 0) and shuffle_for(width, axes[:1]):
        return None
    # The longest cell whose planes are worth finding.
    for count, along in reversed(list(enumerate(axes))[1:]):
        least = _LEAST_PLANE if along.source else _LEAST_REPEATED_PLANE
        if along.target <= LONGEST_PERIOD // 2 and along.size * along.target >= least:
            period = _period(tuple(axes[:count]), along.source, width, piece)
            if period and along.size >= period.cells:
                return period
    return None
