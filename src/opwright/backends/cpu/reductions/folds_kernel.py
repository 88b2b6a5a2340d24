"""The ways of combining elements, which every strategy of the reduce family takes.

A fold works on two levels. At most 255 terms meet in a "near" state, in registers and in a narrow type. That is then
widened and joins a "far" state, so a long sum neither overflows nor drifts.

`Described` runs any fold of `scalar/folds.py`, and so all sums and products. The others are shortcuts for plain
extremes, which keep narrow integers narrow, stop early, and share one kernel between minima and maxima.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from opwright.backends.cpu.jit import folds
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.folds import State
from opwright.backends.cpu.jit.simd import counting, from_bits, load, splat
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, apply_primitive, literal, select
from opwright.backends.cpu.reductions.reduce import Kind, Operands
from opwright.backends.cpu.sum_order import CHAINS, LONGEST_CHAIN
from opwright.core.dtypes import BY_NAME, UNSIGNED_BY_SIZE, DType, float64, int64, uint16
from opwright.scalar import Expr, cast, constant, where
from opwright.scalar import folds as scalar
from opwright.scalar.floats import at_most, isnan
from opwright.scalar.folds import Unscaled


class Fold(ABC):
    near: DType
    far: tuple[DType, ...]
    identity: float
    longest_chain = 128
    """How many terms may meet in each lane, with `CHAINS` vectors side by side."""
    commutes = True
    """Whether `merge` gives the same bits with its operands swapped."""
    locates = False

    @abstractmethod
    def term(self, place: Pointer, lanes: int, index: Word) -> State:
        """The elements there as a near state. `index` is a word or a vector."""

    @abstractmethod
    def combine(self, earlier: State, later: State) -> State: ...

    @abstractmethod
    def result(self, state: State) -> Vector: ...

    def merge(self, a: State, b: State) -> State:
        """`combine`, for states whose terms are interleaved."""
        return self.combine(a, b)

    def nothing(self, lanes: int) -> State:
        return (literal(self.identity, self.near, lanes),) * len(self.far)

    def widened(self, state: State, start: Word) -> State:
        """As a far state. Its indices count from `start`."""
        return tuple(map(convert, state, self.far))

    def settled(self, state: State) -> Any:
        """Whether no later term can change the result."""
        return False

    def suspect(self, state: State) -> Vector | None:
        """The lanes of a far state that may have left the range on the way, if another fold could then do better."""
        return None

    def first_terms(self, place: Pointer, lanes: int, index: Word, count: Word) -> State:
        """`term`, with all but `count` lanes left out, unless that is None."""
        terms = self.term(place, lanes, index)
        if count is None:
            return terms
        return tuple(map(partial(select, first_lanes(count, terms[0])), terms, self.nothing(lanes)))

    def step(self, near: State, place: Pointer, index: Word, count: Word = None) -> State:
        """`near` with one more term in each lane, or in the first `count`."""
        return self.combine(near, self.first_terms(place, near[0].lanes, index, count))

    def results(self, state: State) -> Sequence[Vector]:
        return (self.result(state),)

    def halved(self, state: State, lanes: int) -> State:
        while (half := state[0].lanes // 2) >= lanes:
            low, high = (tuple(part.shuffle(range(at, at + half)) for part in state) for at in (0, half))
            state = self.merge(low, high)
        return state

    def collapsed(self, state: State, start: Word) -> State:
        """All the lanes as one far lane. Each term's index counted whole vectors."""
        return self.widened(self.halved(state, 1), start)

    def each_collapsed(self, states: Sequence[State], start: Word) -> State:
        """A far state with one lane for each of these, whose number is a power of two."""
        count, lanes, distance = len(states), states[0][0].lanes, 1
        while len(states) > 1:
            straight = [lane + lanes * bool(lane & distance) for lane in range(lanes)]
            crossed = [pick ^ distance for pick in straight]
            if not self.commutes:
                straight, crossed = [pick & ~distance for pick in straight], [pick | distance for pick in straight]
            states = [
                self.merge(
                    *(tuple(x.shuffle(picks, y) for x, y in zip(a, b, strict=True)) for picks in (straight, crossed))
                )
                for a, b in zip(states[::2], states[1::2], strict=True)
            ]
            distance *= 2
        return self.widened(self.halved(states[0], count), start)


class Described(Fold):
    """Near and far states are those of two folds that differ at most in width.

    The order of the terms may show in the result. `reduce_kernel.collapsed_lanes` repeats that order.
    """

    longest_chain = LONGEST_CHAIN

    def __init__(self, near: scalar.Fold, far: scalar.Fold, result: DType, operands: Operands | None = None) -> None:
        self.inner, self.outer, self.target, self.locates = near, far, result.compute, near.locates
        self.near, self.far = near.dtype, tuple(field.dtype for field in far.start)
        self.operands, self.commutes = operands or Operands(), near.reduce in ("sum", "mean", "prod", "norm")

    def nothing(self, lanes: int) -> State:
        return folds.start(self.inner, lanes)

    def term(self, place: Pointer, lanes: int, index: Word) -> State:
        value = convert(load(place, lanes), self.near)
        return folds.evaluated(self.inner.single, [value], value=value, position=self._places(index, lanes))

    def _places(self, index: Word, lanes: int) -> Vector:
        tally = self.inner.tally
        return convert(index, tally) if getattr(index, "lanes", 0) else splat(index, tally, lanes)

    def step(self, near: State, place: Pointer, index: Word, count: Word = None) -> State:
        if self.commutes and not (self.inner.skip_nan or isinstance(self.inner, scalar.Rescaled)):
            return super().step(near, place, index, count)
        lanes = near[0].lanes
        stepped = folds.step(self.inner, near, load(place, lanes), self._places(index, lanes))
        return stepped if count is None else tuple(map(partial(select, first_lanes(count, near[0])), stepped, near))

    def combine(self, earlier: State, later: State) -> State:
        fold = self.outer if tuple(field.dtype for field in earlier) == self.far else self.inner
        return folds.merge(fold, earlier, later)

    def _moved(self, state: State, places: Vector) -> State:
        return state[0], select(state[1] < self.inner.nowhere.payload, places, state[1])

    def widened(self, state: State, start: Word) -> State:
        if self.locates:
            return self._moved(state, state[1] + self._places(start, state[1].lanes))
        return super().widened(state, start)

    def collapsed(self, state: State, start: Word) -> State:
        if not self.locates:
            return self.halved(self.widened(self.halved(state, state[0].lanes // CHAINS), start), 1)
        places = state[1] * state[1].lanes + counting(state[1].lanes, state[1].dtype)
        return self.widened(self.halved(self._moved(state, places), 1), start)

    def suspect(self, state: State) -> Vector | None:
        if not isinstance(self.outer, Unscaled):
            return None
        least_normal = state[0].like(2.0 ** (1 - self.near.max_exponent))
        return folds.evaluated([self.outer.suspect], state, least_normal=least_normal)[0]

    def result(self, state: State) -> Vector:
        lanes = state[0].lanes
        count, ddof = splat(self.operands.divisor, int64, lanes), from_bits(self.operands.ddof, float64, lanes)
        value = convert(folds.evaluated(self.outer.results, state, count=count, ddof=ddof)[0], self.target)
        # Which of two NaNs an addition passes on rests on the order of its operands.
        return select(_is_nan(value), value.like(math.nan), value) if self.target.kind == "float" else value

    def results(self, state: State) -> Sequence[Vector]:
        return [field.bitcast(self.target) for field in state] if self.outer.raw else super().results(state)


class _ScaledMean(scalar.Fold):
    """Beside the plain sum it keeps one of the terms scaled down, which serves where the first is not finite."""

    _SCALE = 2.0**64

    @cached_property
    def start(self) -> scalar.State:
        return (constant(0, self.dtype),) * 2

    def _of_value(self) -> scalar.State:
        (value,) = super()._of_value()
        # Small terms are lost in such a sum in any case, and would be slow as subnormals.
        return value, where(abs(value) < 1, 0, value) * (1 / self._SCALE)

    def _merge(self, a: scalar.State, b: scalar.State, *, single: bool) -> scalar.State:
        return a[0] + b[0], a[1] + b[1]

    @cached_property
    def finished(self) -> scalar.State:
        plain, shrunk = (total / cast(scalar.variable("count", self.tally), self.dtype) for total in self.state("a"))
        return (where(isnan(plain - plain), shrunk * self._SCALE, plain),)


class _UnscaledProduct(Unscaled):
    """An overflow shows in the result. A subnormal part need not, so a state also has the least part."""

    scales = False

    @cached_property
    def start(self) -> scalar.State:
        return constant(1, self.dtype), constant(math.inf, self.dtype)

    def _of_value(self) -> scalar.State:
        return scalar.variable("value", self.dtype), self.start[1]

    def _merge(self, a: scalar.State, b: scalar.State, *, single: bool) -> scalar.State:
        return (product := a[0] * b[0]), at_most(at_most(a[1], b[1]), abs(product))

    @property
    def suspect(self) -> Expr:
        product, least = self.state("a")
        return isnan(product - product) | (least < scalar.variable("least_normal", self.dtype))


def arithmetic(
    kind: scalar.Kind, near: DType, result: DType, operands: Operands | None = None, form: type = scalar.Fold
) -> Described:
    """A sum, a mean or a product of every element."""
    fold = form(kind, near, False, "given" if kind == "mean" else "unused")
    return Described(fold, replace(fold, dtype=float64 if result.kind == "float" else result), result, operands)


class Greatest(Fold):
    """The maximum of floats or signed integers, with the bits of `flip` inverted. That serves every order."""

    def __init__(self, source: DType, flip: Word) -> None:
        self.near, self.far, self.flip = source.compute, (source.compute,), flip
        self.identity = float("-inf") if source.kind == "float" else source.limits[0]
        self.bits = UNSIGNED_BY_SIZE[self.near.size]

    def flipped(self, values: Vector) -> Vector:
        return (values.bitcast(self.bits) ^ from_bits(self.flip, self.bits, values.lanes)).bitcast(self.near)

    def term(self, place: Pointer, lanes: int, index: Word) -> State:
        return (self.flipped(load(place, lanes)),)

    def combine(self, earlier: State, later: State) -> State:
        (old,), (new,) = earlier, later
        greater = select(new > old, new, old)
        if self.near.kind != "float":
            return (greater,)
        # A NaN sets every bit, and then stays. LLVM's own maximum takes twice the instructions.
        return ((greater.bitcast(self.bits) | _spread(_is_nan(new), self.bits)).bitcast(self.near),)

    def result(self, state: State) -> Vector:
        return self.flipped(state[0])


class GreatestInAnyOrder(Greatest):
    """For floats. 0.0 beats -0.0, and every NaN gives the same one."""

    def combine(self, earlier: State, later: State) -> State:
        (old,), (new,) = earlier, later
        signs = new.bitcast(self.bits) | (1 << 8 * self.bits.size - 1) - 1
        greater = select(new > old, new, old).bitcast(self.bits) & signs
        return ((greater | _spread(_is_nan(new), self.bits)).bitcast(self.near),)

    def result(self, state: State) -> Vector:
        return select(_is_nan(state[0]), state[0].like(math.nan), super().result(state))


class Truth(Greatest):
    """The maximum of truth values, carried as -1 and 0. An element is true if it has a bit of `mask`."""

    def __init__(self, source: DType, flip: Word, mask: Word) -> None:
        super().__init__(source, flip)
        self.mask, self.identity = mask, -1

    def term(self, place: Pointer, lanes: int, index: Word) -> State:
        bits = load(place, lanes) & from_bits(self.mask, self.near, lanes)
        return (self.flipped(_spread(apply_primitive("equal", bits, bits.like(0)), self.near)),)

    def combine(self, earlier: State, later: State) -> State:
        return (earlier[0] & later[0],)

    def result(self, state: State) -> Vector:
        return self.flipped(state[0]) + 1

    def settled(self, state: State) -> Vector:
        return any_lane(state[0] >= 0)


class FirstPlace(Fold):
    """Where the maximum first occurs. A state is that maximum and its index."""

    locates = True

    def __init__(self, greatest: Greatest) -> None:
        self.greatest, self.near, self.far = greatest, greatest.near, (greatest.near, int64)
        self.identity, self.bits = greatest.identity, greatest.bits

    def term(self, place: Pointer, lanes: int, index: Word) -> State:
        indices = convert(index, self.bits) if getattr(index, "lanes", 0) else splat(index, self.bits, lanes)
        return *self.greatest.term(place, lanes, index), indices

    def nothing(self, lanes: int) -> State:
        return *self.greatest.nothing(lanes), literal(0, self.bits, lanes)

    def combine(self, earlier: State, later: State) -> State:
        (top,) = self.greatest.combine(earlier[:1], later[:1])
        unchanged = apply_primitive("equal", top.bitcast(self.bits), earlier[0].bitcast(self.bits))
        return top, select(unchanged, earlier[1], later[1])

    def merge(self, a: State, b: State) -> State:
        (top,) = self.greatest.combine(a[:1], b[:1])
        first, second = ((values >= top) | _is_nan(values) for values, _ in (a, b))
        return top, select(first & second, apply_primitive("minimum", a[1], b[1]), select(first, a[1], b[1]))

    def widened(self, state: State, start: Word) -> State:
        return state[0], convert(state[1], int64) + splat(start, int64, state[0].lanes)

    def collapsed(self, state: State, start: Word) -> State:
        values, vectors = state
        kind = uint16 if self.bits.size == 1 else self.bits
        return super().collapsed((values, convert(vectors, kind) * values.lanes + counting(values.lanes, kind)), start)

    def result(self, state: State) -> Vector:
        return state[1]

    def settled(self, state: State) -> Any:
        return self.greatest.settled(state)


def fold_for(kind: Kind, source: DType, near: DType, result: DType, operands: Operands) -> Fold:
    """The fold that a `Folding` names."""
    if not isinstance(kind, str):
        return Described(*kind, result, operands)
    match kind:
        case "add":
            return arithmetic("sum", near, result)
        case "multiply":
            return arithmetic("prod", near, result, form=_UnscaledProduct if near.kind == "float" else scalar.Fold)
        case "mean":
            return arithmetic("mean", near, result, operands, Unscaled if scalar.may_overflow(source) else scalar.Fold)
        case "scaled mean":
            return arithmetic("mean", near, result, operands, _ScaledMean)
        case "greatest" if near.kind == "float":
            return GreatestInAnyOrder(source, operands.flip)
    is_truth = kind.endswith("truth")
    greatest = Truth(source, operands.flip, operands.mask) if is_truth else Greatest(source, operands.flip)
    return FirstPlace(greatest) if kind.startswith("first") else greatest


def first_lanes(count: Word, model: Vector) -> Vector:
    kind = BY_NAME[f"int{8 * model.dtype.size}"]
    return counting(model.lanes, kind) < splat(count, kind, model.lanes)


def _is_nan(values: Vector) -> Vector:
    return apply_primitive("not_equal", values, values)


def _spread(flags: Vector, dtype: DType) -> Vector:
    """All bits set in each lane that is true."""
    return 0 - convert(flags, dtype)
