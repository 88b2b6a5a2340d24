"""The groups family: reduce, normalise and sort slices by the group or the slot that their ids name."""

import math
from dataclasses import dataclass, replace
from functools import cache

from opwright.core.dtypes import NOT_A_TIME, DType, bool_, float64, int64, uint64
from opwright.core.groups import sorting_of
from opwright.core.parameters import Array
from opwright.core.promotion import promoted
from opwright.core.spec import Spec
from opwright.loops.indexing import check_ids, check_indices
from opwright.scalar import Expr, constant
from opwright.scalar.compound_folds import Dated, Joint
from opwright.scalar.folds import (
    GIVE_BOOLS,
    GIVE_FLOATS,
    GIVE_INTEGERS,
    NEED_COUNTS,
    Counts,
    Fold,
    Reduction,
    compute_type,
)

_WHEN_EMPTY = {"prod": 1, "all": 1, "argmin": -1, "argmax": -1, "logsumexp": -math.inf}
_UNDEFINED_WHEN_EMPTY = ("mean", "min", "max", "var", "std", "first", "last")

FOR_DATES = ("mean", "min", "max", "first", "last", "count", "argmin", "argmax")
FOR_DURATIONS = (*FOR_DATES, "sum", "std")


def reduced_dtype(values: Spec, reduce: Reduction) -> DType:
    """The result's, unless the call chooses one."""
    if reduce in GIVE_INTEGERS:
        return int64
    if reduce in GIVE_BOOLS:
        return bool_
    if values.dtype.kind in ("float", "complex") or values.dtype.is_time or reduce in ("min", "max", "first", "last"):
        return values.dtype
    return float64 if reduce in GIVE_FLOATS else uint64 if values.dtype.kind == "uint" else int64


@dataclass(frozen=True)
class GroupReduce:
    """Slice g of the result reduces the entries j for which `ids[j]` is g.

    Entry j is slice j of `values`, or slice `sources[j]`, times `weights[j]`. Weights may have a slice's leading axes.
    The parts of complex values are reduced each by itself. Among dates and durations, NaT stands for NaN.
    """

    values: Spec
    ids: Spec
    size: int
    axis: int
    reduce: Reduction
    fill: float | None = None
    skip_nan: bool = False
    ddof: int = 0
    sources: Spec | None = None
    weights: Spec | None = None
    raw: DType | None = None
    """If given, the result is (outer, size, fields, inner): the bits of the states of a fold in this dtype."""
    dtype: DType | None = None
    """The finished result's, if the call chooses it. That is cast once from the fold's output type."""
    absorbing: bool = False
    """Whether a product with a factor of 0 is 0, even if the other is NaN or infinite."""
    joint: tuple[Reduction, ...] = ()
    """If given, the raw states are those of all these reductions together."""

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.values, self.ids, *filter(None, (self.sources, self.weights)), *sorting_of(self.ids)

    @property
    def streamed(self) -> tuple[Spec, ...]:
        return () if self.sources or self.values.dtype.kind in ("complex", "opaque") else (self.values,)

    @property
    def count(self) -> int:
        return self.ids.sizes[0]

    @property
    def heads(self) -> int:
        """The number of weights for each entry."""
        return math.prod(self.weights.sizes[1:]) if self.weights else 1

    @property
    def finished_dtype(self) -> DType:
        return self.dtype or reduced_dtype(self.values, self.reduce)

    @property
    def result(self) -> Spec:
        if self.raw:
            outer, _, inner = self.values.around(self.axis)
            parts = 2 if self.values.dtype.kind == "complex" else 1
            return Spec((outer, self.size, len(self.fold().start), inner * parts), self.raw)
        return Spec(self.values.replacing(self.axis, self.size), self.finished_dtype)

    @property
    def skips(self) -> bool:
        return self.skip_nan and (self.values.dtype.kind == "float" or self.values.dtype.is_time)

    @property
    def filler(self) -> Expr:
        """The result for an empty group, as a constant of the fold's output type."""
        if self.joint:
            return constant(0, self.fold().output)
        dtype, default = self.finished_dtype.part, _WHEN_EMPTY.get(self.reduce, 0.0)
        if self.reduce in _UNDEFINED_WHEN_EMPTY:
            default = NOT_A_TIME if dtype.is_time else math.nan if self.skip_nan and dtype.kind == "float" else 0
        number = constant(default if self.fill is None else self.fill, dtype.as_number).payload
        return constant(number, self.fold().output)

    def fold(self, *, knows_counts: bool = False) -> Fold:
        """`knows_counts` says that the backend can tell how many entries each group has."""
        if self.joint:
            return _joint(self.values.dtype, tuple(map(self.fold_within_joint, self.joint)))
        if self.values.dtype.is_time:
            counts: Counts = "kept" if self.reduce in ("min", "max", "count") else "unused"
            return Dated(self.reduce, int64, self.skips, counts, bool(self.raw))
        values = self.values.dtype.part
        held = values if self.reduce in (*GIVE_INTEGERS, *GIVE_BOOLS) else self.finished_dtype.part
        dtype = self.raw or compute_type(values, held, self.count)
        neutral = self.reduce in ("sum", "prod", *GIVE_BOOLS) and self.fill in (None, _WHEN_EMPTY.get(self.reduce, 0))
        neutral = neutral and (self.fill is None or math.copysign(1, self.fill) > 0)
        if neutral or self.reduce not in NEED_COUNTS:
            return Fold(self.reduce, dtype, self.skips, "unused", bool(self.raw))
        given = knows_counts and not self.skips and not self.raw and self.reduce != "count"
        return Fold(self.reduce, dtype, self.skips, "given" if given else "kept", bool(self.raw))

    def fold_within_joint(self, reduce: Reduction) -> Fold:
        """It has 8-byte fields, so that no sum drifts."""
        fold = replace(self, reduce=reduce, raw=None, dtype=None, joint=()).fold()
        counts = "given" if fold.counts == "kept" and reduce != "count" else fold.counts
        return replace(fold, dtype=_widest(fold.dtype), counts=counts)

    def without_overflow(self) -> "GroupReduce":
        """For a backend that cannot start again: the same results before rounding, from sums that stay in range."""
        return replace(self, dtype=float64) if self.fold().averages else self

    def check_indices(self, ids: Array, sources: Array | None = None) -> None:
        check_ids(ids, self.ids, self.size)
        if self.sources and sources is not None:
            check_indices(sources, self.sources, self.values, self.axis)


def _widest(dtype: DType) -> DType:
    return float64 if dtype.kind == "float" else uint64 if dtype == uint64 else int64


@cache
def _joint(values: DType, parts: tuple[Fold, ...]) -> Joint:
    """One object for equal folds, since building its expressions would take most of a plan's time."""
    if any(part.counts == "given" for part in parts):
        parts += (replace(parts[0], reduce="count", dtype=_widest(values), counts="kept"),)
    return Joint("joint", _widest(values), False, "unused", True, parts=parts)


@dataclass(frozen=True)
class GroupStatistics:
    """Several reductions of the same values by the same ids, which differ in nothing else."""

    parts: tuple[GroupReduce, ...]

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.parts[0].inputs

    @property
    def streamed(self) -> tuple[Spec, ...]:
        return ()

    @property
    def states(self) -> GroupReduce:
        """The loop that finds the states of them all in one pass."""
        first = self.parts[0]
        names = tuple(part.reduce for part in self.parts)
        return replace(first, raw=_widest(first.values.dtype), dtype=None, joint=names)

    def finishing(self, part: GroupReduce) -> tuple[Joint, Fold]:
        """The fold of those states, and the one within it that gives a part's result."""
        joint = self.states.fold()
        assert isinstance(joint, Joint)
        return joint, part.fold_within_joint(part.reduce)


@dataclass(frozen=True)
class GroupSoftmax:
    """The softmax of each group of slices along `axis`."""

    values: Spec
    ids: Spec
    size: int
    axis: int

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.normalisers.inputs

    @property
    def streamed(self) -> tuple[Spec, ...]:
        return (self.values,)

    @property
    def normalisers(self) -> GroupReduce:
        """The loop for each group's greatest value and sum of exponentials."""
        return GroupReduce(self.values, self.ids, self.size, self.axis, "logsumexp", raw=self.values.dtype.compute)


@dataclass(frozen=True)
class GroupOrder:
    """The positions that sort the ids stably, and where each group starts among them, both in `dtype`."""

    ids: Spec
    size: int
    dtype: DType

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.ids,)

    def check_indices(self, ids: Array) -> None:
        check_ids(ids, self.ids, self.size)


@dataclass(frozen=True)
class GatherDot:
    """Entry j is the product of rows `rows1[j]` of x1 and `rows2[j]` of x2, summed over all but `keep` leading axes."""

    x1: Spec
    rows1: Spec
    x2: Spec
    rows2: Spec
    keep: int
    absorbing: bool = False
    """As for `GroupReduce`."""

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.x1, self.rows1, self.x2, self.rows2

    @property
    def heads(self) -> int:
        return math.prod(self.x1.sizes[1 : 1 + self.keep])

    @property
    def width(self) -> int:
        """The terms of one sum."""
        return math.prod(self.x1.sizes[1 + self.keep :])

    @property
    def dtype(self) -> DType:
        return dot_dtype(self.x1, self.x2)

    def check_indices(self, rows1: Array, rows2: Array) -> None:
        check_indices(rows1, self.rows1, self.x1, 0)
        check_indices(rows2, self.rows2, self.x2, 0)


def dot_dtype(x1: Spec, x2: Spec) -> DType:
    """That of a sum of products. Integers are summed exactly."""
    dtype = promoted(x1, x2)
    return dtype if dtype.kind == "float" else int64


def term_type(target: DType, count: int) -> DType:
    return compute_type(bool_, bool_, count) if target == bool_ else target.compute


@dataclass(frozen=True)
class Scatter:
    """The result is `target`, with `scale` times slice j of `updates` added to its slice `indices[j]`.

    It may be written over `target`, and then only the slices named are touched.
    Bools are added as integers, with a scale of 0 or 1, and a sum is true unless it is 0.
    """

    target: Spec
    indices: Spec
    updates: Spec
    axis: int
    scale: float = 1

    @property
    def inputs(self) -> tuple[Spec, ...]:
        """After these three, the sorting of indices that come with one."""
        return self.target, self.indices, self.updates, *sorting_of(self.indices)

    @property
    def streamed(self) -> tuple[Spec, ...]:
        return (self.updates,)

    @property
    def compute(self) -> DType:
        """The type of the terms."""
        return term_type(self.target.dtype, self.indices.size)

    def check_indices(self, indices: Array) -> None:
        check_indices(indices, self.indices, self.target, self.axis)
