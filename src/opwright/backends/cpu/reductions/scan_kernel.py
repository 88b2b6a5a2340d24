"""The kernel of running totals. Its arrays are the source, the result and, if there are segments, their totals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from opwright.backends.cpu.jit.control import both_ways, rarely
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.expressions import applied
from opwright.backends.cpu.jit.folds import State, evaluated, merge
from opwright.backends.cpu.jit.frame import sizes, tensor
from opwright.backends.cpu.jit.simd import divide, finish_streams, least, load, prefetch, stream
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, literal, select
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.backends.cpu.reductions.folds_kernel import Described, Fold, arithmetic, first_lanes
from opwright.backends.cpu.reductions.scan import Sizes
from opwright.backends.cpu.reductions.tiling_kernel import (
    Patch,
    Totals,
    block_at,
    read_patch,
    segment_totals,
    store_first,
    workspace,
)
from opwright.core.dtypes import DType, float32, float64, int32
from opwright.scalar import folds, products

# The lanes of a vector, and of those for what is left.
_MANY, _FEW = 16, 4


def scan(
    fold: folds.Fold | None, source: DType, result: DType, along_rows: bool, exclusive: bool, reverse: bool
) -> Callable[..., None]:
    """Without a fold it adds."""

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size, x, y = sizes(call, Sizes), tensor(call, 0, source), tensor(call, 1, result)
        tiling, memory = size.tiling, workspace(call, worker)
        scanner = _scanner(fold, size, result, exclusive, reverse)
        slabs, patches, segments = tiling.view, tiling.patches, tiling.segments
        totals, buffer = Totals.at(scanner.fold, memory, tiling), memory + tiling.totals.bytes
        overread = -slabs.length & scanner.widths[-1] - 1 if along_rows else -slabs.inner & _FEW - 1
        for number in range(first, last):
            block = block_at(tiling, number)
            totals.fill(block.rows, scanner.start)
            for turn in range(scanner.in_order(block.segment, segments.total)):
                earlier = segment_totals(call, tiling, block.tile, scanner.in_order(turn, segments.total))
                totals.include_rows(Totals.at(scanner.fold, earlier, tiling), block.rows, _FEW)
            start = block.segment * segments.length
            stop = least(start + segments.length, slabs.length)
            count = divide(stop - start + patches.length - 1, patches.length)[0]
            for row in range(0, block.rows, patches.rows):
                for turn in range(count):
                    at = start + scanner.in_order(turn, count) * patches.length
                    rows, length = least(patches.rows, block.rows - row), least(patches.length, stop - at)
                    position = block.origin + (row * slabs.length + at) * slabs.inner
                    patch = read_patch(x, tiling, position, rows, length, block.width, buffer, overread)
                    (scanner.rows if along_rows else scanner.columns)(patch, y + position, totals.from_row(row))
        finish_streams(size.streaming)

    return kernel


class _Scanner(ABC):
    """The ways through a patch. A carry is a state with one value in all its lanes."""

    start: State
    short_start: State
    """The carries that a line starts with, and a short row."""
    longest_short: int
    widths: tuple[int, ...]
    """The lanes of the whole vectors along a longer row, and last those of its ragged end."""

    def __init__(self, fold: Fold, size: Sizes, exclusive: bool, reverse: bool) -> None:
        self.slabs, self.ahead, self.streaming = size.tiling.view, size.tiling.reading.ahead, size.streaming
        self.fold, self.exclusive, self.reverse = fold, exclusive, reverse

    @abstractmethod
    def _along(self, place: Pointer, lanes: int, count: Word, carry: State, result: DType) -> tuple[State, Vector]:
        """The next carry, and the running totals of these elements."""

    @abstractmethod
    def _short_widths(self) -> Iterator[tuple[int, ...]]:
        """A branch for each `widths` that a short row may need."""

    def in_order(self, turn: Word, count: Word) -> Word:
        """Which of `count` things to take in this turn."""
        return count - 1 - turn if self.reverse else turn

    def _picked(self, values: Vector, nothing: Vector, picks: list[int | None]) -> Vector:
        """A shuffle in which lanes count in the direction of the scan, and None stands for nothing."""
        mirror = (values.lanes - 1) * self.reverse
        ordered = picks[::-1] if self.reverse else picks
        return values.shuffle([values.lanes if pick is None else pick ^ mirror for pick in ordered], nothing)

    @staged
    def _vectors(self, length: Word, widths: tuple[int, ...]) -> Iterator[tuple[Word, int, Word]]:
        """In the order of the scan: each vector's place and lanes, and for the ragged end how many are elements."""
        borders = 0, *[length & -lanes for lanes in widths[:-1]]
        runs = tuple(zip(borders, borders[1:], widths, strict=False))
        if self.reverse and borders[-1] < length:
            yield borders[-1], widths[-1], length - borders[-1]
        for start, stop, lanes in reversed(runs) if self.reverse else runs:
            for at in range(start, stop, lanes):
                yield start + stop - lanes - at if self.reverse else at, lanes, None
        if not self.reverse and borders[-1] < length:
            yield borders[-1], widths[-1], length - borders[-1]

    @staged
    def _row(self, patch: Patch, target: Pointer, row: Word, carry: State, *widths: int) -> State:
        place, results = patch.place + row * patch.row_pitch, target + row * self.slabs.length
        rows_left = 1 if patch.length < self.slabs.length else patch.rows - row
        for at, lanes, count in self._vectors(patch.length, widths):
            carry, sums = self._along(place + at, lanes, count, carry, target.dtype)
            prefetch(place + at, PREFETCH_BYTES // (-2 if self.reverse else 2), lanes * place.dtype.size)
            if count is None:
                stream(results + at, sums, self.streaming if lanes == _MANY else 0)
            else:
                # What spills past the end of a row is written over by the next.
                store_first(results + at, sums, rows_left * patch.length - at)
        return carry

    @staged
    def rows(self, patch: Patch, target: Pointer, totals: Totals) -> None:
        if self.slabs.length <= self.longest_short:
            for widths in self._short_widths():
                for row in range(patch.rows):
                    self._row(patch, target, row, self.short_start, *widths)
        else:
            for row in range(patch.rows):
                carry = self._row(patch, target, row, _repeated((totals + row).get(1), _FEW), *self.widths)
                (totals + row).set(_repeated(carry, 1))

    def _added(self, place: Pointer, before: State) -> tuple[State, Vector]:
        """The new totals, and the results."""
        after = self._step(place, before)
        return after, self._result(before if self.exclusive else after)

    def _step(self, place: Pointer, before: State) -> State:
        return self.fold.step(before, place, 0)

    def _result(self, state: State) -> Vector:
        return self.fold.result(state)

    @staged
    def columns(self, patch: Patch, target: Pointer, totals: Totals) -> None:
        """Most columns go a line at a time. The last few go down the patch, with their sums in a register."""
        inner, whole = self.slabs.inner, patch.width & -_MANY
        for row in range(patch.rows):
            own, terms = totals.from_row(row), patch.place + row * patch.row_pitch
            results = target + row * self.slabs.row_pitch
            for turn in range(patch.length if whole else 0):
                line = self.in_order(turn, patch.length)
                for column in range(0, whole, _MANY):
                    place = terms + (line * patch.pitch + column)
                    prefetch(place, self.ahead, _MANY * place.dtype.size)
                    after, sums = self._added(place, (own + column).get(_MANY))
                    (own + column).set(after)
                    stream(results + (line * inner + column), sums, self.streaming)
            for column in range(whole, patch.width, _FEW):
                carry = (own + column).get(_FEW)
                for turn in range(patch.length):
                    line = self.in_order(turn, patch.length)
                    carry, sums = self._added(terms + (line * patch.pitch + column), carry)
                    store_first(results + (line * inner + column), sums, patch.width - column)
                (own + column).set(carry)


class _Folds(_Scanner):
    """A product or an extreme. A vector with no NaN, whose products are moderate, is scanned by bare instructions."""

    widths, longest_short = (_MANY, _MANY), 2 * _MANY

    def __init__(self, fold: folds.Fold, size: Sizes, result: DType, exclusive: bool, reverse: bool) -> None:
        super().__init__(Described(fold, fold, result), size, exclusive, reverse)
        self.start = self.short_start = self.fold.nothing(_FEW)
        self.described = fold

    @staged
    def _short_widths(self) -> Iterator[tuple[int, ...]]:
        if self.slabs.length <= _FEW:
            yield (_FEW,)
        elif self.slabs.length <= 2 * _FEW:
            yield (2 * _FEW,)
        elif self.slabs.length <= _MANY:
            yield (_MANY,)
        else:
            yield (2 * _MANY,)

    def _bare(self, a: State, b: State) -> State:
        """`combine`, where b is one field that needs no care. A product is not scaled, which changes no bit."""
        if self.described.scales:
            return a[0] * b[0], *a[1:]
        return merge(replace(self.described, counts="inferred"), a, b)

    @staged
    def _needs_care(self, values: Vector, totals: Vector) -> Word:
        if not self.described.scales:
            return values.dtype.kind == "float" and any_lane(values != values)
        # Zeros need none. But a product may also be 0 for a factor that is far too small.
        return rarely(any_lane(applied(products.is_immoderate, totals))) and any_lane(
            applied(products.is_immoderate, totals) & (totals != 0)
            | applied(products.is_immoderate, values) & (values != 0)
        )

    @staged
    def _step(self, place: Pointer, before: State) -> State:
        if self.described.scales:
            values = convert(load(place, before[0].lanes), self.fold.near)
            after = self._bare(before, (values,))
            if not rarely(self._needs_care(values, after[0])):
                return after
        return self.fold.step(before, place, 0)

    def _shuffled(self, state: State, picks: list[int | None]) -> State:
        return tuple(map(partial(self._picked, picks=picks), state, self.fold.nothing(state[0].lanes)))

    def _running(self, combine: Callable[[State, State], State], state: State) -> State:
        for picks in _tree(state[0].lanes):
            state = combine(self._shuffled(state, picks), state)
        return state

    def _after(self, combine: Callable[[State, State], State], carry: State, totals: State) -> tuple[State, Vector]:
        lanes = totals[0].lanes
        last = *self._shuffled(totals, [lanes - 1] * _FEW), *self.start[len(totals) :]
        if self.exclusive:
            totals = self._shuffled(totals, [None, *range(lanes - 1)])
        return self.fold.combine(carry, last), self._result(combine(_repeated(_repeated(carry, 1), lanes), totals))

    @staged
    def _along(self, place: Pointer, lanes: int, count: Word, carry: State, result: DType) -> tuple[State, Vector]:
        values = convert(load(place, lanes), self.fold.near)
        if count is not None:
            values = select(first_lanes(count, values), values, self.fold.nothing(lanes)[0])
        totals = self._running(self._bare, (values,))
        if rarely(self._needs_care(values, totals[0])):
            states = evaluated(self.described.single, [values], value=values)
            return self._after(self.fold.combine, carry, self._running(self.fold.combine, states))
        return self._after(self._bare, carry, totals)


class _Sums(_Scanner):
    """A shortcut, which adds within a vector in a narrower type than its carry's."""

    widths, longest_short = (_MANY, _FEW, _FEW), _MANY - 1

    def __init__(self, size: Sizes, result: DType, exclusive: bool, reverse: bool) -> None:
        wide, self.target = float64 if result.kind == "float" else result, result.compute
        super().__init__(arithmetic("sum", wide, result), size, exclusive, reverse)
        # A short row has too few terms to drift, and so needs no wider type.
        self.start, self.short_start = (
            (literal(0 if exclusive else -0.0, each, _FEW),) for each in (wide, self.target)
        )

    @staged
    def _short_widths(self) -> Iterator[tuple[int, ...]]:
        for has_vectors in both_ways(self.slabs.length >= _FEW):
            yield (_FEW,) * (1 + has_vectors)

    def _result(self, state: State) -> Vector:
        return convert(state[0], self.target)

    def _along(self, place: Pointer, lanes: int, count: Word, carry: State, result: DType) -> tuple[State, Vector]:
        (total,), values = carry, load(place, lanes)
        # The sums of a few narrow elements are as good in 32 bits, where twice as many fit a vector.
        sums = convert(values, total.dtype if place.dtype.size > 2 else float32 if result.kind == "float" else int32)
        nothing = sums.like(-0.0)
        if count is not None:
            sums = select(first_lanes(count, sums), sums, nothing)
        for picks in _tree(lanes):
            sums += self._picked(sums, nothing, picks)
        after = total + convert(self._picked(sums, nothing, [lanes - 1] * _FEW), total.dtype)
        if self.exclusive:
            sums = self._picked(sums, nothing, [None, *range(lanes - 1)])
        added = sums.dtype if result.kind == "float" else result
        (before,) = _repeated([convert(total, added)], lanes)
        return (after,), convert(convert(sums, added) + before, self.target)


def _scanner(fold: folds.Fold | None, size: Sizes, result: DType, exclusive: bool, reverse: bool) -> _Scanner:
    return _Folds(fold, size, result, exclusive, reverse) if fold else _Sums(size, result, exclusive, reverse)


def _tree(lanes: int) -> list[list[int | None]]:
    """For each level of a scan within a vector, the earlier lane that each lane takes in."""
    distances = (1 << level for level in range(lanes.bit_length() - 1))
    return [[(lane & -distance) - 1 if lane & distance else None for lane in range(lanes)] for distance in distances]


def _repeated(state: State, lanes: int) -> State:
    return tuple(field.shuffle([lane % field.lanes for lane in range(lanes)]) for field in state)
