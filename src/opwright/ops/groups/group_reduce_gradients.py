"""The gradients of `group_reduce`. Halves are widened first, so that each gradient is rounded once.

Products are absorbing: a cotangent or a slope of 0 must not carry a NaN or an infinity along.
"""

import math
from dataclasses import dataclass
from typing import Any

from opwright.core.dtypes import DType, bool_, float64
from opwright.core.groups import SortedIds, plain_ids
from opwright.core.operator import Call, Rule
from opwright.core.registry import ow
from opwright.core.spec import Spec
from opwright.ops.gradients import Zeros, counting_dtype, flat, products_of_others
from opwright.scalar.folds import GIVE_BOOLS, GIVE_INTEGERS


def as_indices(ids: Any, call: Call) -> Any:
    """Ids may be bools, which indices may not."""
    is_bool = call.arguments["ids"].dtype == bool_ and not isinstance(ids, SortedIds)
    return ow.astype(ids, dtype="int32") if is_bool else ids


@dataclass(frozen=True)
class Grouping:
    """A call's groups, for moving between its entries and its results."""

    ids: Any
    entries: Spec
    result: DType
    size: int
    axis: int

    @staticmethod
    def of(ids: Any, call: Call) -> "Grouping":
        values, size, axis = (call.arguments[name] for name in ("values", "size", "axis"))
        return Grouping(as_indices(ids, call), values, call.outputs[0].dtype, size, axis)

    @property
    def compute(self) -> DType:
        return float64 if self.result == float64 else self.entries.dtype.compute

    def reduce(self, values: Any, reduce: Any = "sum", skip_nan: bool = False) -> Any:
        return ow.group_reduce(values, self.ids, size=self.size, reduce=reduce, axis=self.axis, skip_nan=skip_nan)

    def spread(self, results: Any) -> Any:
        return ow.gather(results, self.ids, axis=self.axis)

    def over_all(self, values: Any, reduce: str) -> Any:
        return self.spread(self.reduce(values, reduce))

    def centred(self, values: Any, skip_nan: bool) -> Any:
        return ow.subtract(values, self.spread(self.reduce(values, "mean", skip_nan)))

    def widened(self, tensor: Any) -> Any:
        """For one like the entries or the result."""
        return tensor if self.entries.dtype == self.result == self.compute else self.as_float(tensor)

    def narrowed(self, tensor: Any) -> Any:
        dtype = self.entries.dtype
        return tensor if dtype == self.compute else ow.astype(tensor, dtype=dtype.name)

    def as_float(self, tensor: Any) -> Any:
        return ow.astype(tensor, dtype=self.compute.name)

    def lined_up(self, tensor: Any) -> Any:
        """One with an element for each entry, shaped to broadcast over the entries."""
        sizes = self.entries.sizes
        return tensor.reshape(
            tuple([length if axis == self.axis % len(sizes) else 1 for axis, length in enumerate(sizes)])
        )

    def counts(self) -> Any:
        """Each group's number of entries, shaped to broadcast over the results."""
        return self.as_float(self.reduce(self.lined_up(plain_ids(self.ids)), "count"))

    def ends(self, reduce: str, missing: Any = None) -> Any:
        """Which entries are the "first" or the "last" of their groups, among those that are not missing."""
        ids = plain_ids(self.ids)
        ranks = self.lined_up(ow.cumsum(ow.equal(ids, ids), axis=0, reverse=reduce == "first"))
        present = ranks if missing is None else ow.where(missing, 0, ranks)
        return ow.equal(ranks, self.over_all(present, "max"))

    def averaged(self, grad: Any, counts: Any) -> Any:
        return ow.divide(self.widened(grad), ow.maximum(counts, 1))


def _sum(grad: Any, ids: Any, call: Call) -> Any:
    return Grouping.of(ids, call).spread(grad)


def _mean(grad: Any, ids: Any, call: Call) -> Any:
    groups = Grouping.of(ids, call)
    return groups.spread(groups.narrowed(groups.averaged(grad, groups.counts())))


def _complex_mean(grad: Any, ids: Any, call: Call, zeros: Zeros) -> Any:
    """No operator divides complex numbers. But the mean of one cotangent among zeros is its share."""
    groups = Grouping.of(ids, call)
    entries, axis, ids = groups.entries, groups.axis, plain_ids(groups.ids)
    # An empty group's cotangent goes to a slice before the first.
    places = ow.add(ow.group_reduce(ids, groups.ids, size=groups.size, reduce="argmax"), 1)
    room = Spec(entries.replacing(axis, entries.sizes[axis] + 1), groups.result)
    held = ow.slice(ow.index_add(zeros(room), places, grad, axis=axis), starts=1, stops=room.sizes[axis], axes=axis)
    return groups.spread(
        ow.group_reduce(held, groups.ids, size=groups.size, reduce="mean", axis=axis, dtype=entries.dtype.name)
    )


def _end(grad: Any, ids: Any, reduce: str, call: Call) -> Any:
    groups = Grouping.of(ids, call)
    return ow.where(groups.ends(reduce), groups.spread(grad), 0)


def _extreme(
    grad: Any, values: Any, ids: Any, y: Any, reduce: str, skip_nan: bool, dtype: DType | None, call: Call
) -> Any:
    groups = Grouping.of(ids, call)
    # In another dtype, the result may equal none of the values.
    y = y if dtype is None else groups.reduce(values, reduce, skip_nan)
    ties = ow.equal(values, groups.spread(y))
    ties = ties if skip_nan else ow.logical_or(ties, ow.isnan(values))
    whole = counting_dtype(groups.entries.sizes[groups.axis])
    counts = ow.group_reduce(ties, groups.ids, size=groups.size, axis=groups.axis, dtype=whole)
    shares = groups.averaged(grad, groups.as_float(counts))
    return ow.where(ties, groups.spread(groups.narrowed(shares)), 0)


def _from_values(grad: Any, values: Any, ids: Any, reduce: str, skip_nan: bool, ddof: int, call: Call) -> Any:
    return of_entries(Grouping.of(ids, call), grad, values, reduce, skip_nan, ddof)


def of_entries(groups: Grouping, grad: Any, values: Any, reduce: str, skip_nan: bool = False, ddof: int = 0) -> Any:
    """The gradient for the reductions that are smooth."""
    values, grad = groups.widened(values), groups.widened(grad)

    def cleaned(tensor: Any, neutral: float) -> Any:
        return ow.where(ow.isnan(values), neutral, tensor) if skip_nan else tensor

    if reduce == "std":
        # Where all the values agree, the slope is taken to be 0.
        roots = ow.group_reduce(
            values, groups.ids, size=groups.size, reduce="std", axis=groups.axis, skip_nan=skip_nan, ddof=ddof
        )
        agree = ow.equal(roots, 0)
        grad = ow.where(agree, 0, ow.divide_absorbing(grad, ow.where(agree, 1, ow.multiply(roots, 2))))
        reduce = "var"
    if reduce in ("mean", "var"):
        counts = groups.as_float(groups.reduce(values, "count", skip_nan))
        freedom = ow.subtract(counts, ddof if reduce == "var" else 0)
        grad = ow.where(ow.greater(freedom, 0), ow.divide(grad, ow.maximum(freedom, 1)), 0)
    spread = groups.spread(grad)
    if reduce in ("first", "last"):
        spread = ow.where(groups.ends(reduce, ow.isnan(values) if skip_nan else None), spread, 0)
    elif reduce == "var":
        # Twice, since the rounding of a large mean may be as large as the deviations.
        deviations = groups.centred(groups.centred(values, skip_nan), skip_nan)
        spread = ow.multiply_absorbing(spread, ow.multiply(cleaned(deviations, 0), 2))
    elif reduce == "prod":
        spread = ow.multiply_absorbing(spread, products_of_others(cleaned(values, 1), groups.compute, groups.over_all))
    elif reduce == "logsumexp":
        shares = ow.group_softmax(cleaned(values, -math.inf), groups.ids, size=groups.size, axis=groups.axis)
        spread = ow.multiply_absorbing(spread, cleaned(shares, 0))
    return groups.narrowed(cleaned(spread, 0))


_NONE = flat("values")


def rule_for(values: Spec, reduce: str, skip_nan: bool) -> Rule:
    """Sums, means and ends keep no values for the backward pass, unless they must find the NaNs."""
    rules: dict[str, Rule] = {"min": _extreme, "max": _extreme, **dict.fromkeys((*GIVE_INTEGERS, *GIVE_BOOLS), _NONE)}
    if not skip_nan:
        rules |= {
            "sum": _sum,
            "mean": _complex_mean if values.dtype.kind == "complex" else _mean,
            "first": _end,
            "last": _end,
        }
    return rules.get(reduce, _from_values)
