"""Dividing one pass of a reduction into jobs."""

from functools import cache
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import crowded
from opwright.backends.cpu.reductions.orientation import Oriented
from opwright.backends.cpu.reductions.tiling import (
    BAND,
    CHAINS,
    GATHERED_COLUMNS,
    LONGEST_CHAIN,
    LONGEST_PLAIN_COLUMN,
    ROWS_AT_ONCE,
    SLACK,
    STACK_BYTES,
    VECTOR_BYTES,
    Phase,
    Sizes,
    column_lanes,
    even_width,
    tiled,
)
from opwright.backends.cpu.reductions.views import View
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.dtypes import DType, int64
from opwright.core.parameters import Array
from opwright.scalar.folds import may_overflow

_WIDEST_TILE = 2048
_BLOCKS, _LEAST_SEGMENT_TERMS = 64, 64
# These bound the chains of additions in a float64 sum, which has no wider type to fall back on.
_MOST_SEGMENT_TERMS = {"long": 1 << 20, "short": 1 << 14, "columns": 1 << 14}
# Across columns: the bytes of near states in a line, and how many lines they take in at once.
_ACROSS_BYTES = {"long": 4096, "short": 2048}
_ACROSS_DEPTH = 8
_AHEAD, _LEAST_SHARED_COLUMNS = 256, 256


class Folding(NamedTuple):
    """A kind of fold, and the types of the source, of the near states and of the result."""

    kind: str
    source: DType
    near: DType
    result: DType

    @property
    def rounds(self) -> bool:
        """Whether the order of the terms shows in the result."""
        return self.kind.endswith(("add", "mean", "multiply")) and self.near.kind == "float"

    @property
    def parts(self) -> int:
        """How many numbers a state has."""
        return 1 + (self.locates or self.kind == "scaled mean" or (self.kind.endswith("multiply") and self.rounds))

    @property
    def fallback(self) -> "Folding | None":
        """For a call in which this one finds that a result may have left the range. The others keep their bits."""
        may_leave = {"mean": may_overflow(self.source), "multiply": self.rounds}.get(self.kind)
        return self._replace(kind=f"scaled {self.kind}") if may_leave else None

    @property
    def locates(self) -> bool:
        return self.kind.startswith("first")

    def variant(self, strategy: str) -> Variant:
        return Variant("reductions.reduce_kernel.reduce", (*self, strategy))

    def tiled(self, source: Oriented, width: int) -> Sizes:
        far = self.result if self.result.is_integer else int64
        lanes = column_lanes(self.near, self.near if self.kind in ("truth", "greatest") else far)
        return tiled(source.view, self.source, lanes, width, parts=self.parts, grain=source.grain)


def phase_job(variant: Variant, sizes: Sizes, phase: Phase, cost: int, scratch: int) -> Job:
    """`cost` is that of an element, in bytes streamed. A worker's scratch follows its totals."""
    merges = phase == Phase.MERGE
    scratch = sizes.totals_bytes + (0 if merges else scratch)
    return job(
        variant,
        sizes._replace(phase=phase),
        blocks=sizes.tiles if merges else sizes.blocks,
        work=sizes.blocks * sizes.totals_bytes if merges else sizes.elements * cost,
        scratch=scratch if scratch > STACK_BYTES else 0,
    )


def in_phases(sizes: Sizes, *phases: Job) -> Job:
    """A step that runs these jobs on the source, the result and the totals of the segments."""
    new_totals = allocator_for((sizes.blocks * sizes.totals_bytes,), np.dtype(np.uint8))

    def step(source: Array, out: Array) -> int:
        totals = new_totals()
        return any(phase(source, out, totals) for phase in phases)

    return step


def sums_as_rows(given: View) -> bool:
    """Whether a float sum over this view of dense memory takes its terms in the order of a row, and not one by one."""
    return given.inner == 1 or given.length > LONGEST_PLAIN_COLUMN


def _segmented(folding: Folding, source: Oriented) -> Sizes:
    view = source.view
    sizes = folding.tiled(source, even_width(view.inner, _WIDEST_TILE))
    count = sizes.segments_worth(_BLOCKS, _LEAST_SEGMENT_TERMS, folding.source)
    if folding.rounds and view.strategy == "long" and 1 < sizes.tiles < _BLOCKS:
        # These rows may lie as columns, which make only one tile.
        count = min(_BLOCKS, sizes.terms >> (13 if sizes.tiles < 16 else 15), sizes.elements >> 14)
        count = count if sizes.tiles < 16 or count >= 8 else 1
    return sizes.in_segments(max(count, ceil_div(sizes.terms, _MOST_SEGMENT_TERMS[view.strategy])))


def _across(folding: Folding, source: Oriented, order: Sizes, strategy: str) -> Sizes:
    """For columns that are summed as the rows of `order` are. Tiles set no order, so they may follow the threads."""
    view, near = source.view, folding.near
    lanes = VECTOR_BYTES // near.size * (CHAINS if strategy == "long" else 1)
    threads, source = threads_for(view.elements * near.size), source._replace(grain=None)

    widest, chains = _ACROSS_BYTES[strategy] // near.size, ceil_div(view.length, lanes * LONGEST_CHAIN)
    sizes = folding.tiled(source, even_width(view.inner, widest, 32)).segmented_like(order)
    if sizes.blocks < 3 * threads and sizes.blocks % threads:
        narrow = view.inner < _LEAST_SHARED_COLUMNS * threads
        if strategy == "long" and sizes.segments == view.repeats == 1 and chains >= (2 if narrow else 4) * threads:
            # A total takes in its chains one by one, just as it would if each were a segment.
            sizes = sizes._replace(segments=chains, length_parts=chains, segment_length=lanes * LONGEST_CHAIN)
        else:
            widest = max(ceil_div(view.inner, sizes.column_tiles * threads), _LEAST_SHARED_COLUMNS // 4)
            sizes = folding.tiled(source, even_width(view.inner, widest, 32)).segmented_like(order)
    pitch = view.line_pitch * folding.source.size
    ahead = pitch if view.line_pitch != sizes.tile_width and sizes.tile_width * folding.source.size <= 4096 else _AHEAD
    return sizes._replace(
        band=_ACROSS_DEPTH // (1 + crowded(lanes * pitch)), work_elements=lanes * sizes.tile_width + SLACK, ahead=ahead
    )


def _with_half_patches(sizes: Sizes) -> Sizes:
    """A buffer must share the first cache with what it is filled from."""
    sizes = sizes._replace(ahead=0)
    if sizes.patch_length < sizes.length:
        return sizes._replace(patch_length=sizes.patch_length // 2)
    return sizes._replace(patch_rows=min(sizes.patch_rows, round_up(ceil_div(sizes.patch_rows, 2), ROWS_AT_ONCE)))


def fold_step(folding: Folding, source: Oriented, given: View, **words: int) -> Step:
    """`given` is the view that a dense input has. It alone sets the order of a float sum."""
    usual, fallback = _pass(folding, source, given, words), folding.fallback
    if fallback is None:
        return usual
    again = cache(lambda: _pass(fallback, source, given, words))
    return lambda array, out: usual(array, out) and again()(array, out)


def _pass(folding: Folding, source: Oriented, given: View, words: dict[str, int]) -> Job:
    view, cost = source.view, folding.near.size * folding.parts
    strategy: str = view.strategy
    if not folding.rounds or (view == given and source.grain is None and (view.inner == 1 or not sums_as_rows(view))):
        sizes = _segmented(folding, source)
    else:
        model = given.as_rows() if given.inner > 1 and sums_as_rows(given) else given
        order = _segmented(folding, Oriented(model, []))
        if model.inner == 1 < view.inner:
            sizes, strategy = _across(folding, source, order, model.strategy), f"{model.strategy} across"
        else:
            sizes = folding.tiled(source, even_width(view.inner, _WIDEST_TILE)).segmented_like(order)
    if source.layout is not None and source.grain is None and view.inner == 1:
        sizes = _with_half_patches(sizes)
    variant, sizes = folding.variant(strategy), sizes._replace(layout=source.layout, **words)
    scratch = sizes.patch_elements * folding.source.size
    if strategy.endswith("across"):
        gathered = (source.layout is not None) * _ACROSS_DEPTH * GATHERED_COLUMNS * folding.source.size
        scratch = sizes.work_elements * folding.near.size * folding.parts + gathered
    in_registers = strategy.startswith("short") or view.length <= min(BAND, sizes.band)
    if in_registers and view.repeats == 1 and view.length:
        return phase_job(variant, sizes._replace(totals_pitch=view.inner), Phase.DIRECT, cost, scratch)
    if sizes.segments == 1:
        return phase_job(variant, sizes, Phase.WHOLE, cost, scratch)
    return in_phases(sizes, *(phase_job(variant, sizes, each, cost, scratch) for each in (Phase.MEASURE, Phase.MERGE)))
