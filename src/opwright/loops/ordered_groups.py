"""Of the groups family, the loops that take a group's entries in order: of their values, or of their positions."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from opwright.core.dtypes import NOT_A_TIME, DType, float64, int64
from opwright.core.groups import sorting_of
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import fixed
from opwright.loops.elementwise import Map
from opwright.loops.indexing import check_ids
from opwright.scalar import Expr, cast, constant, element, where
from opwright.scalar.floats import equal, isnan
from opwright.scalar.folds import Fold, given
from opwright.scalar.quantiles import interpolated, interpolated_time

Statistic = Literal["quantiles", "distinct", "first k", "ranks"]
Ties = Literal["average", "min", "max", "dense", "first"]

RANK_WEIGHTS: dict[Ties, tuple[int, int, int, int]] = {
    "average": (1, 1, 0, 0),
    "min": (2, 0, 0, 0),
    "max": (0, 2, 0, 0),
    "dense": (0, 0, 2, 0),
    "first": (0, 0, 0, 2),
}
"""Twice a rank, in terms of the first and the last place of its ties, the number of that run, and its own place."""


def may_be_missing(dtype: DType) -> bool:
    return dtype.kind == "float" or dtype.is_time


@dataclass(frozen=True)
class InGroups:
    """Slice j of `values` along `axis` is in group `ids[j]`. Each column of a group is taken by itself."""

    values: Spec
    ids: Spec
    size: int
    axis: int
    dtype: DType
    """The result's."""
    skip_nan: bool = False
    """Whether NaN and NaT are left out."""
    fill: float | None = None
    """For a result that no entry gives. By default it is NaN, NaT or else 0."""

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.values, self.ids, *sorting_of(self.ids)

    @property
    def skips(self) -> bool:
        return self.skip_nan and may_be_missing(self.values.dtype)

    @property
    def fill_number(self) -> float:
        default = NOT_A_TIME if self.dtype.is_time else math.nan if self.dtype.kind == "float" else 0
        number: float = constant(default if self.fill is None else fixed(self.fill), self.dtype.as_number).payload
        return number

    @property
    def filler(self) -> Array:
        """As the result stores it."""
        return np.array(self.fill_number, self.dtype.as_number.numpy).view(self.dtype.numpy)

    @property
    def fill_bits(self) -> int:
        return int(self.filler.view(f"i{self.dtype.size}"))

    def check_indices(self, ids: Array) -> None:
        check_ids(ids, self.ids, self.size)


@dataclass(frozen=True)
class GroupSort(InGroups):
    """A statistic of each group's entries in stable order. Zeros tie, and so do NaNs, which are greater than numbers.

    | `statistic` | Gives | Along `axis` |
    |---|---|---|
    | "quantiles" | Each of `q` by the linear rule, or NaN if an entry is | A slice for each group |
    | "distinct" | The number of values that differ | The same |
    | "first k" | `k` entries, and their int64 positions or -1 | Two axes: the groups, and `k` |
    | "ranks" | Each entry's place from 1, by the rule for `ties` | A slice for each entry |

    Quantiles have any float `dtype`, or for times their own, and distinct values int32 or int64. `group_reduce` gets
    its median from the operator `group_quantile` with `q=0.5`, and its nunique from `_group_nunique`.
    """

    statistic: Statistic = "quantiles"
    q: float | tuple[float, ...] = 0.5
    """A tuple gives the result a leading axis."""
    k: int = 1
    ties: Ties = "average"
    descending: bool = False
    """For "first k" and "ranks"."""

    @property
    def levels(self) -> tuple[float, ...]:
        return self.q if isinstance(self.q, tuple) else (self.q,)

    @property
    def interpolation(self) -> Map:
        """The quantiles, flat, from the entries "lower" and "upper", and the "fraction" of the way: -1 for `fill`."""
        dtype, shape = self.values.dtype, (self.results[0].size,)
        lower, upper = (element(Spec(shape, dtype.as_number, name)) for name in ("lower", "upper"))
        fraction = element(Spec(shape, float64, "fraction"))
        value = (interpolated_time if dtype.is_time else interpolated)(lower, upper, fraction)
        return Map(
            where(fraction < 0, constant(self.fill_number, value.dtype), value), Spec(shape, self.dtype.as_number)
        )

    @property
    def results(self) -> tuple[Spec, ...]:
        if self.statistic == "ranks":
            return (Spec(self.values.shape, self.dtype),)
        if self.statistic == "first k":
            shape = self.values.replacing(self.axis, self.size, self.k)
            return Spec(shape, self.dtype), Spec(shape, int64)
        leading = (len(self.q),) if isinstance(self.q, tuple) else ()
        return (Spec((*leading, *(self.values.replacing(self.axis, self.size) or ())), self.dtype),)


@dataclass(frozen=True)
class RunningSum:
    """The arithmetic of a `GroupScan`. Floats are carried in float64, and integers wrap."""

    dtype: DType
    is_time: bool
    skips: bool

    def is_missing(self, value: Expr) -> Expr:
        return equal(value, NOT_A_TIME) if self.is_time else isnan(value)

    def merged(self, a: Expr, b: Expr) -> Expr:
        (total,) = given(Fold("sum", self.dtype, False, "unused").merged, a0=a, b0=b)
        return where(self.is_missing(a) | self.is_missing(b), NOT_A_TIME, total) if self.is_time else total

    def stepped(self, total: Expr, value: Expr) -> Expr:
        term = cast(value, self.dtype)
        return self.merged(total, where(self.is_missing(term), 0, term) if self.skips else term)

    def finished(self, total: Expr, value: Expr, fill: Expr) -> Expr:
        return where(self.is_missing(cast(value, self.dtype)), cast(fill, self.dtype), total) if self.skips else total


@dataclass(frozen=True)
class GroupScan(InGroups):
    """Each entry plus those before it in its group, or with `reverse` those after. A skipped one gives `fill`."""

    reverse: bool = False

    @property
    def results(self) -> tuple[Spec, ...]:
        return (Spec(self.values.shape, self.dtype),)

    @property
    def running(self) -> RunningSum:
        return RunningSum(float64 if self.dtype.kind == "float" else int64, self.dtype.is_time, self.skips)
