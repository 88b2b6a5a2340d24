"""Planning a concatenation or a split. Narrow parts go row by row, and any others as boxes."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout import copy, move
from opwright.backends.cpu.layout.tiles import TILE_BYTES
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import ceil_div, job, should_stream, threads_for
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.core.parameters import Array
from opwright.loops.layout import Concat, Split

MOST_PARTS = 128
"""More streams than this would not stay in the first cache."""

_FEW_PARTS = (2, 3, 4)
_FEW_REACHES = (4, 16, 32)
_REACHES = (16, 32, 64, 96, 128)
_FEWEST_ROWS, _ROWS_PER_THREAD = 64, 8
# Planning boxes would take much longer than this copy, and a growing tensor needs a new plan for every call.
_SMALL_BYTES = 256 << 10


class Sizes(NamedTuple):
    table: int
    """The address of a `Part` for each part that holds anything."""
    parts: int
    rows: int
    block_rows: int
    margin: int
    """How many rows a move may reach into."""


class Part(NamedTuple):
    """Each side is a place among the job's arrays, a start and a pitch."""

    source: int
    source_start: int
    source_pitch: int
    target: int
    target_start: int
    target_pitch: int
    piece: int


def _row_variant(pieces: Sequence[int]) -> Variant | None:
    count = len(pieces) if len(pieces) in _FEW_PARTS and max(pieces) <= _FEW_REACHES[-1] else 0
    reach = next((each for each in (_FEW_REACHES if count else _REACHES) if each >= max(pieces)), 0)
    # Every part is moved as the widest is, so most should be nearly as wide.
    fits = count or (reach and len(pieces) <= MOST_PARTS and reach * len(pieces) <= 4 * sum(pieces))
    return Variant("layout.parts_kernel.rows", (count, reach)) if fits else None


def variants(loop: Concat | Split) -> list[Variant]:
    constants = [*((count, reach) for count in _FEW_PARTS for reach in _FEW_REACHES), *((0, each) for each in _REACHES)]
    return [*(Variant("layout.parts_kernel.rows", each) for each in constants), *move.variants(loop.as_stack())]


def prepare(loop: Concat | Split, inputs: Sequence[Array], out: Array | None) -> Step:
    rows, length, _ = loop.whole.around(loop.axis)
    if not loop.whole.nbytes:
        return lambda *arrays: None
    pitch = loop.whole.nbytes // rows
    pieces = [part.sizes[loop.axis] * pitch // length for part in loop.parts]
    filled, many_rows = [piece for piece in pieces if piece], rows >= _FEWEST_ROWS and len(pieces) > 1
    if many_rows and pieces[0] in UNSIGNED_BY_SIZE and len(set(pieces)) == 1:
        return move.prepare(loop.as_stack(), inputs, out)
    variant = _row_variant(filled) if many_rows else None
    margin = (variant.constants[1] - 1) // min(filled) if variant else rows
    # In the cache, nothing beats going through the whole in order, if its rows are enough to share out.
    in_order = not should_stream(loop.whole.nbytes) and rows >= _ROWS_PER_THREAD * threads_for(2 * loop.whole.nbytes)
    if variant is None and (in_order or loop.whole.nbytes <= _SMALL_BYTES) and len(filled) <= MOST_PARTS:
        variant = Variant(
            "layout.parts_kernel.rows", (0, _REACHES[0])
        )  # Every row is in its margin, and so is copied exactly.
    if variant is None or not all(each.flags.c_contiguous and each.dtype.isnative for each in inputs):
        return copy.prepare(loop, inputs, out)
    joins, starts = isinstance(loop, Concat), accumulate(pieces, initial=0)
    table = [
        Part(place, 0, piece, len(pieces), start, pitch, piece)
        if joins
        else Part(0, start, pitch, 1 + place, 0, piece, piece)
        for place, (piece, start) in enumerate(zip(pieces, starts, strict=False))
        if piece
    ]
    block_rows = ceil_div(TILE_BYTES, pitch)
    sizes: list[int | Array] = [np.array(table, np.int64), len(table), rows, block_rows, margin]
    return job(variant, sizes, blocks=ceil_div(rows, block_rows), work=2 * loop.whole.nbytes)


LOOPS = dict.fromkeys((Concat, Split), Planner(prepare, variants))
