"""The softmax kernel. A block is one patch, which it sweeps several times while that is in the cache."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.expressions import applied
from opwright.backends.cpu.jit.flow import Word, each, when
from opwright.backends.cpu.jit.frame import sizes, tensor
from opwright.backends.cpu.jit.simd import least, load, prefetch, splat, store, view
from opwright.backends.cpu.jit.values import Pointer, Vector, apply_primitive, literal, select, word
from opwright.backends.cpu.reductions.fold_strategies_kernel import FOLD_PATCH, lanes_of
from opwright.backends.cpu.reductions.folds_kernel import Arithmetic, Greatest, State
from opwright.backends.cpu.reductions.tiles_kernel import (
    Patch,
    Totals,
    block_at,
    chosen,
    in_phase,
    lines_of,
    partials_of,
    pieces,
    read_patch,
    store_first,
    workspace,
)
from opwright.backends.cpu.reductions.tiling import CHAINS, Phase, Sizes
from opwright.backends.cpu.reductions.views import Strategy
from opwright.core.dtypes import DType, float64
from opwright.scalar import exponential, logarithm


class _SumBesideOnes(Arithmetic):
    """The terms of 1 are counted apart, since they would swamp the others. A logarithm near 0 needs those."""

    def __init__(self, compute: DType) -> None:
        super().__init__("add", compute, compute)
        self.far *= 2

    def term(self, place: Pointer, lanes: int, index: Word) -> State:
        values = load(place, lanes)
        return select(values >= 1, values.like(0), values), select(values >= 1, values, values.like(0))


class _Measures(NamedTuple):
    """For each line of a tile."""

    tops: Totals
    sums: Totals
    """Of exp(x - top)."""

    @classmethod
    def at(cls, memory: Pointer, size: Sizes, compute: DType, log: bool) -> "_Measures":
        adding = _SumBesideOnes(compute) if log else Arithmetic("add", compute, compute)
        return cls(Totals.at(Greatest(compute, 0), memory, size), Totals.at(adding, memory + 8 * size.capacity, size))

    def include(self, other: "_Measures", count: Word) -> None:
        with each(0, count, 4) as at:
            (first,), (second,) = ((part.tops + at).get(4) for part in (self, other))
            top, rescaled = apply_primitive("maximum", first, second), []
            for own, part in (first, self), (second, other):
                scale = convert(applied(exponential.exp, own - top), float64)
                total, *ones = (part.sums + at).get(4)
                kept = [select(scale >= 1, count, count.like(0)) for count in ones]
                rescaled.append(((total + (ones[0] - kept[0]) if ones else total) * scale, *kept))
            (self.tops + at).set((top,))
            (self.sums + at).set(self.sums.fold.combine(*rescaled))

    def scale(self, at: Word, lanes: int) -> Vector:
        """The logarithm of the sum if its ones were counted apart, and otherwise its reciprocal."""
        (total, *ones), compute = (self.sums + at).get(lanes), self.sums.fold.near
        if ones:
            return applied(logarithm.log1p, convert(total + (ones[0] - 1), compute))
        return literal(1, compute, lanes) / convert(total, compute)


class _Sweeper:
    def __init__(self, size: Sizes, patch: Patch, measures: _Measures, work: Pointer, strategy: Strategy) -> None:
        self.size, self.patch, self.measures, self.strategy = size, patch, measures, strategy
        self.work, self.lanes = (
            patch._replace(place=work, pitch=size.tile_width, row_pitch=patch.length * size.tile_width),
            lanes_of(measures.sums),
        )
        self.count = patch.rows * size.totals_pitch

    def _vectors(self, *tables: Pointer) -> Iterator[tuple[Word, Word, int, list[Vector]]]:
        """For each vector: its line, column and lanes, and its values in these tables. The last of a line spills."""
        patch, many = self.patch, [CHAINS * self.lanes] * (self.strategy != "short")
        with each(0, patch.rows) as row:
            if self.strategy == "columns":
                with each(row * patch.length, (row + 1) * patch.length) as line:
                    for column, lanes in pieces(patch.width, *many, self.lanes, padded=True):
                        place = row * self.size.totals_pitch + column
                        yield line, column, lanes, [load(table + place, lanes) for table in tables]
            else:
                values = [load(table + row, 1) for table in tables]
                for at, lanes in pieces(patch.length, *many, self.lanes, padded=True):
                    yield 0, row * patch.length + at, lanes, [splat(value, value.dtype, lanes) for value in values]

    def find_tops(self) -> None:
        """They start out finite, so that a segment with nothing but -inf sums to 0."""
        compute = self.work.place.dtype
        self.measures.tops.fill(self.count, (literal(np.finfo(compute.numpy).min, compute, 8),))
        FOLD_PATCH[self.strategy](self.patch, self.measures.tops, 0, self.size)

    def find_sums(self) -> None:
        self.measures.sums.fill(self.count)
        FOLD_PATCH[self.strategy](self.work, self.measures.sums, 0, self.size)

    def exponentiate(self, source: Pointer, target: Pointer) -> None:
        """This takes long enough to fetch the next patch of the source meanwhile, and this one of the target."""
        patch, work, lanes = self.patch, self.work, CHAINS * self.lanes
        for line, column, width, (top,) in self._vectors(*self.measures.tops.parts):
            store(
                work.place + (line * work.pitch + column),
                load(patch.place + (line * patch.pitch + column), width) - top,
            )
        lines, count = lines_of(self.size, patch.rows, patch.length, patch.width)
        with each(0, lines) as line, each(0, count, lanes) as at:
            for place in (source + count, target):
                prefetch(place + (line * self.size.inner + at), 0, lanes * place.dtype.size)
            place = work.place + (line * work.pitch + at)
            store(place, applied(exponential.exp, load(place, lanes)))

    def write(self, target: Pointer, scales: Pointer, log: bool) -> None:
        patch, work, size = self.patch, self.work, self.size
        with each(0, self.count, self.lanes) as at:
            store(scales + at, self.measures.scale(at, self.lanes))
        _, count = lines_of(size, patch.rows, patch.length, patch.width)
        for line, column, lanes, (top, scale) in self._vectors(*self.measures.tops.parts, scales):
            if log:
                values = load(patch.place + (line * patch.pitch + column), lanes) - top - scale
            else:
                values = load(work.place + (line * work.pitch + column), lanes) * scale
            place = target + (line * size.inner + column)
            if lanes > self.lanes:
                store(place, values)
            else:
                store_first(
                    place, values, count - column - line * select(patch.width < size.inner, word(0), word(size.inner))
                )


def softmax(dtype: DType, log: bool, strategy: Strategy) -> Callable[..., None]:
    def emit(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, x, y = sizes(call, Sizes), tensor(call, 0, dtype), tensor(call, 1, dtype)
        memory, compute = workspace(call, worker), dtype.compute
        work, scales = view(memory + size.totals_bytes, compute), view(memory + 24 * size.capacity, compute)
        measuring = in_phase(size, Phase.WHOLE, Phase.MEASURE)
        with each(first, last) as number:
            block = block_at(size, number)
            partial = partials_of(call, size, block.tile)
            own = chosen(in_phase(size, Phase.WHOLE), memory, partial(select(measuring, block.segment, word(0))))
            measures = _Measures.at(own, size, compute, log)
            with when(in_phase(size, Phase.MERGE)), each(1, size.segments) as segment:
                measures.include(_Measures.at(partial(segment), size, compute, log), block.rows * size.totals_pitch)
            with when(~in_phase(size, Phase.MERGE)):
                start = block.segment * size.segment_length
                position, length = block.origin + start * size.inner, least(size.segment_length, size.length - start)
                patch = read_patch(x, size, position, block.rows, length, block.width, work + size.work_elements)
                sweeper = _Sweeper(size, patch, measures, work, strategy)
                with when(measuring):
                    sweeper.find_tops()
                with when(measuring | (not log)):
                    sweeper.exponentiate(x + position, y + position)
                with when(measuring):
                    sweeper.find_sums()
                with when(in_phase(size, Phase.WHOLE, Phase.APPLY)):
                    sweeper.write(y + position, scales, log)

    return emit
