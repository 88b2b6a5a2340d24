"""The groups family: reduce, normalise and sort slices by the group or the slot that their ids name."""

import math
from dataclasses import dataclass, replace

from opwright.core.dtypes import DType, bool_, float64, int64, uint64
from opwright.core.groups import sorting_of
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.indexing import check_ids, check_indices
from opwright.scalar import Expr, constant
from opwright.scalar.folds import GIVE_FLOATS, GIVE_INTEGERS, NEED_COUNTS, Fold, Reduction, compute_type

_WHEN_EMPTY = {"prod": 1, "argmin": -1, "argmax": -1, "logsumexp": -math.inf}
_UNDEFINED_WHEN_EMPTY = ("mean", "min", "max", "var")


def reduced_dtype(values: Spec, reduce: Reduction) -> DType:
    """The result's, unless the call chooses one."""
    if reduce in GIVE_INTEGERS:
        return int64
    if values.dtype.kind == "float" or reduce in ("min", "max"):
        return values.dtype
    return float64 if reduce in GIVE_FLOATS else uint64 if values.dtype.kind == "uint" else int64


@dataclass(frozen=True)
class GroupReduce:
    """Slice g of the result reduces the entries j for which `ids[j]` is g.

    Entry j is slice j of `values`, or slice `sources[j]`, times `weights[j]`. Weights may have a slice's leading axes.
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

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.values, self.ids, *filter(None, (self.sources, self.weights)), *sorting_of(self.ids)

    @property
    def streamed(self) -> tuple[Spec, ...]:
        return () if self.sources else (self.values,)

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
            return Spec((outer, self.size, len(self.fold().start), inner), self.raw)
        return Spec(self.values.replacing(self.axis, self.size), self.finished_dtype)

    @property
    def skips(self) -> bool:
        return self.skip_nan and self.values.dtype.kind == "float"

    @property
    def filler(self) -> Expr:
        """The result for an empty group, as a constant of the fold's output type."""
        missing = self.skip_nan and self.reduce in _UNDEFINED_WHEN_EMPTY and self.finished_dtype.kind == "float"
        default = math.nan if missing else _WHEN_EMPTY.get(self.reduce, 0)
        number = constant(default if self.fill is None else self.fill, self.finished_dtype).payload
        return constant(number, self.fold().output)

    def fold(self, *, knows_counts: bool = False) -> Fold:
        """`knows_counts` says that the backend can tell how many entries each group has."""
        held = self.values.dtype if self.reduce in GIVE_INTEGERS else self.finished_dtype
        dtype = self.raw or compute_type(self.values.dtype, held, self.count)
        neutral = self.reduce in ("sum", "prod") and self.fill in (None, _WHEN_EMPTY.get(self.reduce, 0))
        neutral = neutral and (self.fill is None or math.copysign(1, self.fill) > 0)
        if neutral or self.reduce not in NEED_COUNTS:
            return Fold(self.reduce, dtype, self.skips, "unused", bool(self.raw))
        given = knows_counts and not self.skips and not self.raw and self.reduce != "count"
        return Fold(self.reduce, dtype, self.skips, "given" if given else "kept", bool(self.raw))

    def without_overflow(self) -> "GroupReduce":
        """For a backend that cannot start again: the same results before rounding, from sums that stay in range."""
        return replace(self, dtype=float64) if self.fold().averages else self

    def check_indices(self, ids: Array, sources: Array | None = None) -> None:
        check_ids(ids, self.ids, self.size)
        if self.sources and sources is not None:
            check_indices(sources, self.sources, self.values, self.axis)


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

    def check_indices(self, rows1: Array, rows2: Array) -> None:
        check_indices(rows1, self.rows1, self.x1, 0)
        check_indices(rows2, self.rows2, self.x2, 0)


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
