"""The arithmetic of each reduction, by groups, along axes or running, for every backend.

A fold keeps a state of a few fields, all of one width. States merge, so a group may be reduced in pieces, in one pass
over its values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeVar

from opwright.core.dtypes import DType, float16, float32, float64, int32, int64, uint32, uint64
from opwright.scalar import Expr, apply, bitcast, cast, constant, products, where
from opwright.scalar.exponential import exp
from opwright.scalar.expression import together
from opwright.scalar.floats import at_least, at_most, bits_of, differs, equal, isnan, small_float, sqrt
from opwright.scalar.logarithm import log

Reduction = Literal[
    "sum",
    "mean",
    "min",
    "max",
    "prod",
    "var",
    "count",
    "argmin",
    "argmax",
    "logsumexp",
    "std",
    "first",
    "last",
    "any",
    "all",
]
"""Those that groups offer."""
Kind = Literal[Reduction, "norm", "joint"]
Counts = Literal["kept", "given", "unused", "inferred"]
State = tuple[Expr, ...]
Field = TypeVar("Field")

GIVE_INTEGERS = ("count", "argmin", "argmax")
GIVE_FLOATS = ("mean", "var", "std", "logsumexp")
GIVE_BOOLS = ("any", "all")
NEED_COUNTS = ("sum", "mean", "min", "max", "prod", "count", *GIVE_BOOLS)
"""The others can tell an empty group by their own fields."""

MOST_FLOAT32_TERMS = 100
"""That are added one after another. An error of 1e-5 of their magnitudes is 167 roundings, and merges need the rest."""


def variable(name: str, dtype: DType) -> Expr:
    """A leaf that the backend binds."""
    return Expr("variable", dtype, payload=name)


def bindings(a: Sequence[Field], b: Sequence[Field] = ()) -> dict[str, Field]:
    """The fields of the states "a" and "b", by the names of their variables."""
    return {f"{name}{place}": field for name, state in (("a", a), ("b", b)) for place, field in enumerate(state)}


def given(roots: Sequence[Expr], **variables: Expr) -> State:
    """The expressions with some variables replaced."""

    def replaced(node: Expr) -> Expr:
        return variables.get(node.payload, node) if node.kind == "variable" else node

    return together(roots).rewritten(replaced).operands


def may_overflow(source: DType) -> bool:
    """Whether a sum of such terms may leave the range of the type that it is added in."""
    return source.kind == "float" and source != float16


def compute_type(values: DType, result: DType, count: int) -> DType:
    """Wide enough for the values and the result, and for an integer of the same width to hold any count or position."""
    widest = max(values.size, result.size)
    long = widest == 8 or count >= (1 << 31) - 1
    if result.kind == "float":
        return float64 if long or values.kind != "float" else float32
    if values.kind == "uint" and widest >= 4:
        return uint64 if long else uint32
    return int64 if long else int32


@dataclass(frozen=True)
class Fold:
    """Its expressions have the variables "value", "position", "count", "fill", "ddof" and the states' fields."""

    reduce: Kind
    dtype: DType
    skip_nan: bool
    counts: Counts
    """Whether a group's count is the last field, comes from the backend at the end, or changes no result.

    For min and max it may be "inferred" from the extreme, if every value is `ordinary`.
    """
    raw: bool = False
    """Whether the results are the fields themselves."""
    order: float = 2
    """Of a norm: 1, 2 or infinity."""

    @property
    def tally(self) -> DType:
        return int64 if self.dtype.size == 8 else int32

    @property
    def output(self) -> DType:
        return int64 if self.reduce in GIVE_INTEGERS else self.tally if self.reduce in GIVE_BOOLS else self.dtype

    @property
    def drifts(self) -> bool:
        """Whether it holds a float32 sum, whose error grows with its length."""
        return self.reduce in ("sum", "mean", "var", "std", "logsumexp") and self.dtype == float32

    @property
    def averages(self) -> bool:
        """Whether it divides a float32 sum, which may overflow though the quotient would not."""
        return self.drifts and self.reduce in ("mean", "var", "std")

    @property
    def scales(self) -> bool:
        """Whether it holds a float product, as a significand and a power of 2."""
        return self.reduce == "prod" and self.dtype.kind == "float"

    @cached_property
    def wide(self) -> "Fold":
        return replace(self, dtype=float64)

    @property
    def locates(self) -> bool:
        return self.reduce in ("argmin", "argmax")

    @property
    def has_moments(self) -> bool:
        """Whether its fields are a count, an origin, a mean and a sum of squares."""
        return self.reduce in ("var", "std")

    @property
    def position_fields(self) -> tuple[int, ...]:
        """The places of those that hold a position. With any, it must be stepped through its values in order."""
        return (1,) if self.locates or self.reduce in ("first", "last") else ()

    @property
    def carried(self) -> "Fold":
        """The fold in which the states of long pieces meet. Where nothing rounds, that is this one."""
        return self.wide if self.dtype == float32 and not self.reduce.endswith(("min", "max")) else self

    @cached_property
    def start(self) -> State:
        """The state of an empty group."""
        low, high = (-math.inf, math.inf) if self.dtype.kind == "float" else self.dtype.limits
        zero, none = constant(0, self.dtype), constant(0, self.tally)
        extreme = constant(high if self.reduce.endswith("min") else low, self.dtype)
        fields = {
            "prod": (constant(1, self.dtype), *[none] * self.scales),
            "count": (),
            "logsumexp": (extreme, zero),
            **dict.fromkeys(("var", "std"), (none, zero, zero, zero)),
            **dict.fromkeys(("sum", "mean", "norm"), (zero,)),
            **dict.fromkeys(("min", "max"), (extreme,)),
            **dict.fromkeys(("argmin", "argmax"), (extreme, self.nowhere)),
            **dict.fromkeys(("first", "last"), (zero, self.nowhere)),
            **dict.fromkeys(GIVE_BOOLS, (constant(self.reduce == "all", self.tally),)),
        }[self.reduce]
        return (*fields, *[none] * self._counting_fields)

    @property
    def _counting_fields(self) -> int:
        """Backends take a power of 2 of fields, so a float product keeps its count twice."""
        return (self.counts == "kept") * (1 + self.scales)

    @property
    def nowhere(self) -> Expr:
        return constant(-1 if self.reduce == "last" else self.tally.limits[1], self.tally)

    def state(self, name: str) -> State:
        return tuple(variable(f"{name}{place}", field.dtype) for place, field in enumerate(self.start))

    def _of_value(self) -> State:
        value, one = variable("value", self.dtype), constant(1, self.tally)
        fields = {
            "count": (),
            "logsumexp": (value, constant(1, self.dtype)),
            "norm": (value * value if self.order == 2 else abs(value),),
            **dict.fromkeys(("var", "std"), (one, value, value - value, constant(0, self.dtype))),
            **dict.fromkeys(("argmin", "argmax", "first", "last"), (value, variable("position", self.tally))),
            **dict.fromkeys(GIVE_BOOLS, (cast(differs(value, 0), self.tally),)),
        }.get(self.reduce, products.split(value) if self.scales else (value,))
        return (*fields, *[one] * self._counting_fields)

    def _is_present(self) -> Expr:
        return _is_number(variable("value", self.dtype))

    def _unless_skipped(self, taken: State, skipped: State) -> State:
        return _chosen(self._is_present(), taken, skipped) if self.skip_nan else taken

    @cached_property
    def single(self) -> State:
        """The state of one value."""
        return self._unless_skipped(self._of_value(), self.start)

    @cached_property
    def stepped(self) -> State:
        """State "a" after one more value, whose position follows all that it has seen."""
        state = self.state("a")
        return self._unless_skipped(self._merge(state, self._of_value(), single=True), state)

    @cached_property
    def merged(self) -> State:
        """The states "a" and "b" as one."""
        return self._merge(self.state("a"), self.state("b"), single=False)

    def _merge(self, a: State, b: State, *, single: bool) -> State:
        """With `single`, b holds one value, which comes after all of a's."""
        fields: Sequence[Expr]
        match self.reduce:
            case "sum" | "mean":
                fields = [a[0] + b[0]]
            case "norm":
                # Magnitudes are in the order of their bits, with NaN last.
                greatest = bitcast(apply("maximum", bits_of(a[0]), bits_of(b[0])), self.dtype)
                fields = [greatest if self.order == math.inf else a[0] + b[0]]
            case "prod":
                fields = products.multiplied((a[0], a[1]), (b[0], b[1])) if self.scales else [a[0] * b[0]]
            case "count":
                fields = []
            case "min" | "max":
                extreme = where(self._beats(b[0], a[0]), b[0], a[0])
                fields = [where(isnan(b[0]), b[0], extreme) if self._meets_nan else extreme]
            case "argmin" | "argmax":
                wins = self._wins(b[0], a[0])
                if single:
                    fields = _chosen(wins | equal(a[1], self.nowhere), b, a)
                else:
                    fields = _chosen(wins | where(self._wins(a[0], b[0]), False, b[1] < a[1]), b, a)
            case "first":
                fields = _chosen(b[1] < a[1], b, a)
            case "last":
                fields = b if single else _chosen(b[1] > a[1], b, a)
            case "any" | "all":
                fields = [a[0] | b[0] if self.reduce == "any" else a[0] & b[0]]
            case "var" | "std":
                fields = _merge_moments(a, b, single)
            case "logsumexp":
                fields = _merge_exponentials(a, b)
        return (*fields, *(a[-1] + b[-1] for _ in range(self._counting_fields)))

    @property
    def _meets_nan(self) -> bool:
        return self.dtype.kind == "float" and not self.skip_nan and self.counts != "inferred"

    @property
    def ordinary(self) -> Expr:
        """Whether "value" beats an empty group's extreme, as NaN does not."""
        return self._beats(variable("value", self.dtype), self.start[0])

    def _beats(self, a: Expr, b: Expr) -> Expr:
        return a < b if self.reduce.endswith("min") else a > b

    def _wins(self, a: Expr, b: Expr) -> Expr:
        """NaN beats every number."""
        return self._beats(a, b) | (isnan(a) & _is_number(b)) if self._meets_nan else self._beats(a, b)

    @cached_property
    def finished(self) -> State:
        """The results for state "a"."""
        state = self.state("a")
        if self.raw:
            return state
        count = state[-1] if self.counts == "kept" else variable("count", self.tally)
        result, filled = products.joined(state[0], state[1]) if self.scales else state[0], count > 0
        match self.reduce:
            case "mean":
                result = state[0] / cast(count, self.dtype)
            case "count":
                result = cast(count, int64)
            case "argmin" | "argmax":
                result, filled = cast(state[1], int64), state[1] < self.nowhere
            case "first" | "last":
                filled = differs(state[1], self.nowhere)
            case "var" | "std":
                freedom = _as_float(state[0]) - variable("ddof", self.dtype)
                # An infinite value makes the result NaN, even if it came last.
                squares = state[3] + (state[2] - state[2])
                result, filled = where(freedom > 0, squares / freedom, math.nan), state[0] > 0
                result = sqrt(result) if self.reduce == "std" else result
            case "norm":
                return (sqrt(result) if self.order == 2 else result,)
            case "logsumexp":
                result, filled = state[0] + log(state[1]), differs(state[1], 0)
            case _ if self.counts == "inferred":
                filled = self._beats(state[0], self.start[0])
            case _ if self.counts == "unused":
                return (result,)
        return (where(filled, result, variable("fill", self.output)),)

    @cached_property
    def results(self) -> State:
        """`finished`, with a fill that stands for no value."""
        fill = -1 if self.output.is_integer else -math.inf if self.reduce == "logsumexp" else math.nan
        return given(self.finished, fill=constant(fill, self.output))


@dataclass(frozen=True)
class Rescaled(Fold):
    """A float64 mean, spread or 2-norm whose sums cannot leave the range, though it has no wider type to turn to.

    It folds the values in a unit, its last field: the power of 2 of the largest so far. Dividing by that is exact.
    """

    # The squares of the least numbers are normal in this unit.
    _LEAST_UNIT = 2.0**-600

    @cached_property
    def plain(self) -> Fold:
        return Fold(self.reduce, self.dtype, False, self.counts)

    @cached_property
    def start(self) -> State:
        return *self.plain.start, constant(self._LEAST_UNIT, self.dtype)

    def _in_unit(self, state: State, unit: Expr) -> State:
        *fields, own = state
        degrees = {"mean": (1, 0), "norm": (2,)}.get(self.reduce, (0, 1, 1, 2))
        ratio = own * _inverse(unit)
        return tuple(math.prod([ratio] * degree, start=field) for field, degree in zip(fields, degrees, strict=False))

    def _of_value(self) -> State:
        value = variable("value", self.dtype)
        unit = at_least(_unit_of(value), self._LEAST_UNIT)
        return *given(self.plain.single, value=value * _inverse(unit)), unit

    @cached_property
    def stepped(self) -> State:
        state, value = self.state("a"), variable("value", self.dtype)
        unit = at_least(_unit_of(value), state[-1])
        fields = given(self.plain.stepped, value=value * _inverse(unit), **bindings(self._in_unit(state, unit)))
        return self._unless_skipped((*fields, unit), state)

    def _merge(self, a: State, b: State, *, single: bool) -> State:
        unit = at_least(a[-1], b[-1])
        return *given(self.plain.merged, **bindings(self._in_unit(a, unit), self._in_unit(b, unit))), unit

    @cached_property
    def finished(self) -> State:
        state, (result,) = self.state("a"), self.plain.finished
        return state if self.raw else (math.prod([state[-1]] * (1 + (self.reduce == "var")), start=result),)


@dataclass(frozen=True)
class Unscaled(Fold):
    """A quick first try at a mean or a float64 2-norm, whose result is as good as a scaled one unless `suspect`."""

    def _of_value(self) -> State:
        (term, *count), size = super()._of_value(), abs(variable("value", self.dtype))
        # A square that would underflow leaves a trace, so a sum of 0 is one of zeros.
        return at_least(term, at_most(size, 2.0**-1000)) if self.reduce == "norm" else term, *count

    @property
    def suspect(self) -> Expr:
        """Of state "a"."""
        total = self.state("a")[0]
        return equal(total, math.inf) | (total > 0) & (total < 2.0**-800) if self.reduce == "norm" else isnan(total * 0)


def _unit_of(value: Expr) -> Expr:
    """The power of 2 of a float64, short of the last, whose inverse is not normal."""
    return at_most(bitcast(bits_of(value) & 0x7FF << 52, float64), 2.0**1022)


def _inverse(unit: Expr) -> Expr:
    return bitcast((0x7FE << 52) - bits_of(unit), float64)


def _as_float(count: Expr) -> Expr:
    """Most CPUs cast 64-bit integers one lane at a time."""
    return small_float(count, float64) if count.dtype == int64 else cast(count, float32)


def _is_number(value: Expr) -> Expr:
    return equal(value, value)


def _chosen(condition: Expr, chosen: State, otherwise: State) -> State:
    return tuple(where(condition, *pair) for pair in zip(chosen, otherwise, strict=True))


def _merge_moments(a: State, b: State, single: bool) -> State:
    """Welford's update. Means are kept relative to the group's first value, so a large offset costs no precision."""
    (a_count, a_origin, a_mean, a_squares), (b_count, b_origin, b_mean, b_squares) = a, b
    count, origin = a_count + b_count, where(a_count > 0, a_origin, b_origin)
    gap = (b_origin - origin if single else b_origin - origin + b_mean) - a_mean
    move = gap * (_as_float(b_count) / _as_float(count if single else apply("maximum", count, 1)))
    squares = (a_squares if single else a_squares + b_squares) + move * _as_float(a_count) * gap
    return count, origin, a_mean + move, squares


def _merge_exponentials(a: State, b: State) -> State:
    """The greatest value, and the sum of the exponentials of the values less that one."""
    (a_peak, a_sum), (b_peak, b_sum) = a, b
    rises = b_peak > a_peak
    peak, lower = where(rises, b_peak, a_peak), where(rises, a_peak, b_peak)
    # Equal infinities must not make a NaN. A sum is at least 1, so the floor is lost in it, and spares exp's slow path.
    scale = exp(at_least(where(equal(a_peak, b_peak), 0, lower - peak), -80))
    return peak, where(rises, a_sum, b_sum) * scale + where(rises, b_sum, a_sum)


def share_of(dtype: DType) -> Expr:
    """The softmax of "value", given the raw "logsumexp" state "a" of its group."""
    value, peak, total = (variable(name, dtype) for name in ("value", "a0", "a1"))
    # An infinite peak makes the whole group NaN.
    return exp(value - peak) / (total + (peak - peak))
