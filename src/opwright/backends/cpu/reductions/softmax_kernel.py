"""The softmax kernel. A block is one patch, which it sweeps several times while that is in the cache."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.expressions import applied
from opwright.backends.cpu.jit.frame import sizes, tensor
from opwright.backends.cpu.jit.simd import least, load, prefetch, splat, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, apply_primitive, literal, select
from opwright.backends.cpu.reductions.folds_kernel import Greatest, arithmetic
from opwright.backends.cpu.reductions.softmax import Sizes
from opwright.backends.cpu.reductions.tiling import Phase, Tiling
from opwright.backends.cpu.reductions.tiling_kernel import (
    Patch,
    Totals,
    block_at,
    fold_patch,
    overread_by,
    pieces,
    read_patch,
    segment_totals,
    store_first,
    workspace,
)
from opwright.backends.cpu.reductions.views import Strategy
from opwright.backends.cpu.sum_order import CHAINS
from opwright.core.dtypes import DType, float64, int64
from opwright.scalar import constant, exponential, folds, logarithm, where

# Where the sums and the scales lie among the parts of the totals, after the maxima.
_SUMS, _SCALES = 1, 3


def softmax(dtype: DType, log: bool, strategy: Strategy) -> Callable[..., None]:
    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        (tiling, phase), x, y = sizes(call, Sizes), tensor(call, 0, dtype), tensor(call, 1, dtype)
        memory, compute = workspace(call, worker), dtype.compute
        work, scales = view(memory + tiling.totals.bytes, compute), view(_part(memory, tiling, _SCALES), compute)
        buffer, overread = work + tiling.patches.room, overread_by(strategy, tiling)
        for number in range(first, last):
            block = block_at(tiling, number)
            stored = segment_totals(call, tiling, block.tile, block.segment if phase == Phase.MEASURE else 0)
            measures = _Measures.at(memory if phase == Phase.WHOLE else stored, tiling, compute, log)
            if phase == Phase.MERGE:
                for segment in range(1, tiling.segments.total):
                    later = _Measures.at(segment_totals(call, tiling, block.tile, segment), tiling, compute, log)
                    for at in range(0, block.rows * tiling.totals.pitch, 4):
                        measures.include(later, at, 4)
                continue
            start = block.segment * tiling.segments.length
            position = block.origin + start * tiling.view.inner
            length = least(tiling.segments.length, tiling.view.length - start)
            patch = read_patch(x, tiling, position, block.rows, length, block.width, buffer, overread)
            sweeper, measuring = _Sweeper(tiling, patch, measures, work, strategy), phase != Phase.APPLY
            if measuring:
                sweeper.find_maxima()
            if not log or measuring:
                sweeper.exponentiate(x + position, y + position)
            if measuring:
                sweeper.find_sums()
            if phase != Phase.MEASURE:
                sweeper.write(y + position, scales, log)

    return kernel


def _part(totals: Pointer, tiling: Tiling, part: int) -> Pointer:
    return view(totals, int64) + part * tiling.totals.capacity


class _SumBesideOnes(folds.Fold):
    """The terms of 1 are counted apart, since they would swamp the others. A logarithm near 0 needs those."""

    @cached_property
    def start(self) -> folds.State:
        return (constant(0, self.dtype),) * 2

    def _of_value(self) -> folds.State:
        (value,) = super()._of_value()
        return where(value >= 1, 0, value), where(value >= 1, value, 0)

    def _merge(self, a: folds.State, b: folds.State, *, single: bool) -> folds.State:
        return a[0] + b[0], a[1] + b[1]


class _Measures(NamedTuple):
    """For each line of a tile."""

    maxima: Totals
    sums: Totals
    """Of exp(x - maximum)."""

    @classmethod
    def at(cls, memory: Pointer, tiling: Tiling, compute: DType, log: bool) -> "_Measures":
        adding = arithmetic("sum", compute, compute, form=_SumBesideOnes if log else folds.Fold)
        sums = Totals.at(adding, _part(memory, tiling, _SUMS), tiling)
        return cls(Totals.at(Greatest(compute, 0), memory, tiling), sums)

    def include(self, other: "_Measures", at: Word, lanes: int) -> None:
        (first,), (second,) = ((part.maxima + at).get(lanes) for part in (self, other))
        top, rescaled = apply_primitive("maximum", first, second), []
        for own, part in (first, self), (second, other):
            scale = convert(applied(exponential.exp, own - top), float64)
            total, *ones = (part.sums + at).get(lanes)
            kept = [select(scale >= 1, count, count.like(0)) for count in ones]
            rescaled.append(((total + (ones[0] - kept[0]) if ones else total) * scale, *kept))
        (self.maxima + at).set((top,))
        (self.sums + at).set(self.sums.fold.combine(*rescaled))

    def scale(self, at: Word, lanes: int) -> Vector:
        """The logarithm of the sum if its ones were counted apart, and otherwise its reciprocal."""
        (total, *ones), compute = (self.sums + at).get(lanes), self.sums.fold.near
        if ones:
            return applied(logarithm.log1p, convert(total + (ones[0] - 1), compute))
        return literal(1, compute, lanes) / convert(total, compute)


class _Sweeper:
    """The sweeps over one patch. Its exponentials go to `work`, which has the same shape."""

    def __init__(self, tiling: Tiling, patch: Patch, measures: _Measures, work: Pointer, strategy: Strategy) -> None:
        self.tiling, self.patch, self.measures, self.strategy = tiling, patch, measures, strategy
        self.work = patch._replace(place=work, pitch=tiling.tiles.width, row_pitch=patch.length * tiling.tiles.width)
        self.lanes = measures.sums.lanes

    @staged
    def _vectors(self, *tables: Pointer) -> Iterator[tuple[Word, Word, int, list[Vector]]]:
        """For each vector: its line, column and lanes, and its values in these tables. The last of a line spills."""
        patch, widths = self.patch, (self.lanes,) if self.strategy == "short" else (CHAINS * self.lanes, self.lanes)
        for row in range(patch.rows):
            if self.strategy == "columns":
                for line in range(row * patch.length, (row + 1) * patch.length):
                    for column, lanes in pieces(patch.width, *widths, padded=True):
                        place = row * self.tiling.totals.pitch + column
                        yield line, column, lanes, [load(table + place, lanes) for table in tables]
            else:
                values = [load(table + row, 1) for table in tables]
                for at, lanes in pieces(patch.length, *widths, padded=True):
                    yield 0, row * patch.length + at, lanes, [splat(value, value.dtype, lanes) for value in values]

    @staged
    def _runs(self) -> tuple[Word, Word, Word]:
        """The patch's contiguous runs in the result: how many, how long, and from one line to the next within one."""
        patch, inner = self.patch, self.tiling.view.inner
        return (patch.length, patch.width, 0) if patch.width < inner else (1, patch.rows * patch.length * inner, inner)

    def find_maxima(self) -> None:
        """They start out finite, so that a segment with nothing but -inf sums to 0."""
        compute = self.work.place.dtype
        self.measures.maxima.fill(self.patch.rows, (literal(np.finfo(compute.numpy).min, compute, 8),))
        fold_patch(self.strategy, self.patch, self.measures.maxima, 0, self.tiling)

    def find_sums(self) -> None:
        self.measures.sums.fill(self.patch.rows)
        fold_patch(self.strategy, self.work, self.measures.sums, 0, self.tiling)

    @staged
    def exponentiate(self, source: Pointer, target: Pointer) -> None:
        """This takes long enough to fetch the next patch of the source meanwhile, and this one of the target."""
        patch, work, lanes = self.patch, self.work, CHAINS * self.lanes
        for line, column, width, (top,) in self._vectors(*self.measures.maxima.parts):
            terms = load(patch.place + (line * patch.pitch + column), width)
            store(work.place + (line * work.pitch + column), terms - top)
        runs, count, _ = self._runs()
        for run in range(runs):
            for at in range(0, count, lanes):
                for wanted in (source + count, target):
                    prefetch(wanted + (run * self.tiling.view.inner + at), 0, lanes * wanted.dtype.size)
                place = work.place + (run * work.pitch + at)
                store(place, applied(exponential.exp, load(place, lanes)))

    @staged
    def write(self, target: Pointer, scales: Pointer, log: bool) -> None:
        patch, work = self.patch, self.work
        for at in range(0, patch.rows * self.tiling.totals.pitch, self.lanes):
            store(scales + at, self.measures.scale(at, self.lanes))
        _, count, line_step = self._runs()
        for line, column, lanes, (top, scale) in self._vectors(*self.measures.maxima.parts, scales):
            if log:
                values = load(patch.place + (line * patch.pitch + column), lanes) - top - scale
            else:
                values = load(work.place + (line * work.pitch + column), lanes) * scale
            place = target + (line * self.tiling.view.inner + column)
            if lanes > self.lanes:
                store(place, values)
            else:
                store_first(place, values, count - column - line * line_step)
