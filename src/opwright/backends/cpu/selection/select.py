"""Planning a selection: mark the chosen positions with a bit each, count them by block, then write them out.

The marks lie in a table of words: the total, each block's offset, the total again, and the bits.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import layout_of
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.selection.sized import SPAN_BYTES, counting_job, writing_job
from opwright.core.dtypes import UNSIGNED_BY_SIZE, bool_
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.selection import Compress, Coordinates, FindRuns

BLOCK = 4096
BLOCK_WORDS = BLOCK // 64

_TILE_BYTES = 32 << 10
SET_PLACES = np.argsort(np.arange(256)[:, None] >> np.arange(8) & 1 ^ 1, kind="stable").astype(np.uint16)
"""For each byte, the places of its set bits come first."""
_COORDINATES = Variant("selection.select_kernel.write_coordinates")


class MarkSizes(NamedTuple):
    phases: int
    layout: int
    positions: int
    blocks: int


class WriteSizes(NamedTuple):
    """For coordinates, the shape follows, from the innermost axis out."""

    layout: int
    set_places: int
    positions: int
    blocks: int
    piece: int
    """The bytes in a slice, or the number of coordinates."""
    parts: int
    """Into how many turns the slices of a block are divided."""
    with_lengths: int
    outer: int
    tile_rows: int
    """A turn takes several rows if they are short."""


def _mark_variant(source: Spec, changes: bool) -> Variant:
    dtype = source.dtype
    if dtype.is_integer or (dtype == bool_ and not changes):
        dtype = UNSIGNED_BY_SIZE[dtype.size]
    return Variant("selection.select_kernel.mark", (dtype, changes))


def _write_variant(piece: int) -> Variant:
    return Variant("selection.select_kernel.write", (piece if piece in UNSIGNED_BY_SIZE else 0,))


def _blocks(source: Spec) -> int:
    return max(1, ceil_div(source.size, BLOCK))


def _selecting(marked: Spec, array: Array, changes: bool, write: Step) -> Step:
    """The step that marks its last input, and then writes from the table and its first input."""
    layout, blocks = layout_of(array), _blocks(marked)
    mark = counting_job(
        _mark_variant(marked, changes),
        [layout, marked.size, blocks],
        blocks=blocks,
        work=marked.nbytes,
        scratch=0 if layout is None else (BLOCK + 1) * marked.dtype.size,
    )
    new_table = allocator_for((2 + blocks * (1 + BLOCK_WORDS),), np.dtype(np.int64))

    def step(*inputs: Array) -> object:
        mark(inputs[-1], table := new_table())
        return write(table, table, inputs[0])

    return step


def _copying(array: Array, marked: Spec, outer: int, piece: int, with_lengths: bool) -> Callable[[int], Job]:
    layout, blocks = layout_of(array), _blocks(marked)
    parts = min(BLOCK, max(1, min(BLOCK, marked.size) * piece // _TILE_BYTES))
    rows = max(1, _TILE_BYTES // max(1, marked.size * piece)) if blocks == 1 else 1
    return lambda count: job(
        _write_variant(piece),
        [layout, SET_PLACES, marked.size, blocks, piece, parts, with_lengths, outer, rows],
        blocks=ceil_div(outer, rows) * blocks * parts if piece and count else 0,
        work=outer * (count * (2 * piece + 16) + 64) + marked.size // 8,
        scratch=0 if layout is None else max(piece, SPAN_BYTES),
    )


def _prepare_runs(loop: FindRuns, inputs: Sequence[Array], out: Array | None) -> Step:
    source, (array,) = loop.source, inputs
    results = (lambda count: Spec((count,), source.dtype)), (lambda count: Spec((count,), "int64"))
    return _selecting(source, array, True, writing_job(_copying(array, source, 1, source.dtype.size, True), *results))


def _prepare_compress(loop: Compress, inputs: Sequence[Array], out: Array | None) -> Step:
    (outer, _, inner), (source, condition) = loop.around, inputs
    plan = _copying(source, loop.condition, outer, inner * loop.source.dtype.size, False)
    return _selecting(loop.condition, condition, False, writing_job(plan, loop.result))


def _prepare_locate(loop: Coordinates, inputs: Sequence[Array], out: Array | None) -> Step:
    condition, rank, blocks = loop.condition, len(loop.condition.sizes), _blocks(loop.condition)
    sizes = [None, SET_PLACES, condition.size, blocks, rank, 1, False, 1, 1, *condition.sizes[::-1]]

    def plan(count: int) -> Job:
        return job(_COORDINATES, sizes, blocks=blocks if rank else 0, work=16 * rank * count + condition.size // 8)

    return _selecting(condition, inputs[0], False, writing_job(plan, loop.result))


def _compress_variants(loop: Compress) -> list[Variant]:
    pieces = [piece for piece in (0, *UNSIGNED_BY_SIZE) if piece % (loop.source.dtype.size or 1) == 0]
    return [_mark_variant(loop.condition, False), *map(_write_variant, pieces)]


LOOPS = {
    FindRuns: Planner(
        _prepare_runs, lambda loop: [_mark_variant(loop.source, True), _write_variant(loop.source.dtype.size)]
    ),
    Compress: Planner(_prepare_compress, _compress_variants),
    Coordinates: Planner(_prepare_locate, lambda loop: [_mark_variant(loop.condition, False), _COORDINATES]),
}
