"""Folds that are made of others: of dates and durations, and of several statistics at once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from opwright.core.dtypes import NOT_A_TIME, float64, int64, uint64
from opwright.scalar import Expr, cast, constant, where
from opwright.scalar.division import floor_divide
from opwright.scalar.floats import differs, equal, isnan
from opwright.scalar.folds import Fold, State, bindings, given, variable

_LOW_HALF = (1 << 32) - 1


@dataclass(frozen=True)
class Dated(Fold):
    """A fold of int64 ticks, whose least value is NaT and behaves as NaN does.

    Sums are exact: a state has the sums of the ticks' high and low halves, the number of NaTs, and the count.
    """

    @property
    def _adds(self) -> bool:
        return self.reduce in ("sum", "mean")

    @property
    def _shift(self) -> int:
        """Less 1, NaT wraps around to the greatest integer, and so wins a maximum as it does a minimum."""
        return int(self.reduce.endswith("max") and not self.skip_nan)

    @cached_property
    def plain(self) -> Fold:
        return Fold(self.reduce, float64 if self.reduce == "std" else int64, False, self.counts)

    @cached_property
    def start(self) -> State:
        return (constant(0, int64),) * 4 if self._adds else self.plain.start

    def _is_present(self) -> Expr:
        return differs(variable("value", int64), NOT_A_TIME)

    def _for_plain(self) -> Expr:
        ticks = variable("value", int64)
        return (
            where(self._is_present(), cast(ticks, float64), math.nan) if self.reduce == "std" else ticks - self._shift
        )

    def _of_value(self) -> State:
        if not self._adds:
            return given(self.plain.single, value=self._for_plain())
        ticks = variable("value", int64)
        return ticks >> 32, ticks & _LOW_HALF, cast(equal(ticks, NOT_A_TIME), int64), constant(1, int64)

    def _merge(self, a: State, b: State, *, single: bool) -> State:
        if self._adds:
            return tuple(first + second for first, second in zip(a, b, strict=True))
        return given(self.plain.stepped, value=self._for_plain()) if single else self.plain.merged

    @cached_property
    def finished(self) -> State:
        state, fill = self.state("a"), variable("fill", int64)
        if self.raw:
            return state
        if self._adds:
            high, low, missing, count = state
            total = (high << 32) + low if self.reduce == "sum" else _quotient(high, low, where(count > 0, count, 1))
            return (where(count > 0, where(missing > 0, NOT_A_TIME, total), fill),)
        if self.reduce == "std":
            ddof = cast(variable("ddof", int64), float64)
            (spread,) = given(self.plain.finished, ddof=ddof, fill=constant(0, float64))
            return (where(state[0] > 0, where(isnan(spread), NOT_A_TIME, cast(spread, int64)), fill),)
        return given(self.plain.finished, a0=state[0] + self._shift)


def _quotient(high: Expr, low: Expr, count: Expr) -> Expr:
    """Of `high * 2**32 + low` by the count, towards 0 as in NumPy, by long division. `low` is unsigned."""
    high, divisor = high + cast(cast(low, uint64) >> 32, int64), cast(count, uint64)
    upper = floor_divide(high, count)
    rest = cast((high - upper * count << 32) + (low & _LOW_HALF), uint64)
    lower = floor_divide(rest, divisor)
    return (upper << 32) + cast(lower, int64) + cast((high < 0) & differs(lower * divisor, rest), int64)


_SHARED_STATES = {"mean": "sum", "std": "var"}


@dataclass(frozen=True)
class Joint(Fold):
    """Several folds of the same values in one state, which has 8-byte fields and is stored raw.

    Parts with equal states share them. Those that are "given" their counts get that of a part that counts.
    """

    parts: tuple[Fold, ...] = ()

    @cached_property
    def _places(self) -> dict[tuple[object, ...], tuple[Fold, int]]:
        """The distinct states, and the first field of each."""
        places: dict[tuple[object, ...], tuple[Fold, int]] = {}
        for part in self.parts:
            places.setdefault(_state_key(part), (part, sum(len(each.start) for each, _ in places.values())))
        return places

    def fields_of(self, part: Fold) -> range:
        first = self._places[_state_key(part)][1]
        return range(first, first + len(part.start))

    @property
    def position_fields(self) -> tuple[int, ...]:
        return tuple(first + field for part, first in self._places.values() for field in part.position_fields)

    @cached_property
    def start(self) -> State:
        fields = [field for part, _ in self._places.values() for field in part.start]
        return *fields, *[constant(0, int64)] * ((1 << (len(fields) - 1).bit_length()) - len(fields))

    def _own(self, part: Fold, name: str) -> State:
        return tuple(self.state(name)[place] for place in self.fields_of(part))

    def _joined(self, expressions: str) -> State:
        def fields() -> Iterator[Expr]:
            for part, _ in self._places.values():
                value = cast(variable("value", self.dtype), part.dtype)
                states = bindings(self._own(part, "a"), self._own(part, "b"))
                yield from given(getattr(part, expressions), value=value, **states)

        found = tuple(fields())
        return *found, *self.start[len(found) :]

    @cached_property
    def single(self) -> State:
        return self._joined("single")

    @cached_property
    def stepped(self) -> State:
        return self._joined("stepped")

    @cached_property
    def merged(self) -> State:
        return self._joined("merged")

    @cached_property
    def finished(self) -> State:
        return self.state("a")

    def result_of(self, part: Fold) -> Expr:
        """A part's result for state "a". It has the variables "fill" and "ddof" of the part."""
        variables = bindings(self._own(part, "a"))
        if part.counts == "given":
            variables["count"] = self._own(next(each for each in self.parts if each.reduce == "count"), "a")[0]
        return given(part.finished, **variables)[0]


def _state_key(fold: Fold) -> tuple[object, ...]:
    return _SHARED_STATES.get(fold.reduce, fold.reduce), fold.dtype, len(fold.start)
