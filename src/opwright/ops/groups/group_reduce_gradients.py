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
from opwright.ops.gradients import flat, products_of_others
from opwright.scalar.folds import GIVE_INTEGERS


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

    def counts(self) -> Any:
        """Each group's number of entries, shaped to broadcast over the results."""
        sizes = self.entries.sizes
        line = [length if axis == self.axis % len(sizes) else 1 for axis, length in enumerate(sizes)]
        return self.as_float(self.reduce(plain_ids(self.ids).reshape(tuple(line)), "count"))

    def averaged(self, grad: Any, counts: Any) -> Any:
        return ow.divide(self.widened(grad), ow.maximum(counts, 1))


def _sum(grad: Any, ids: Any, call: Call) -> Any:
    return Grouping.of(ids, call).spread(grad)


def _mean(grad: Any, ids: Any, call: Call) -> Any:
    groups = Grouping.of(ids, call)
    return groups.spread(groups.narrowed(groups.averaged(grad, groups.counts())))


def _extreme(
    grad: Any, values: Any, ids: Any, y: Any, reduce: str, skip_nan: bool, dtype: DType | None, call: Call
) -> Any:
    groups = Grouping.of(ids, call)
    # In another dtype, the result may equal none of the values.
    y = y if dtype is None else groups.reduce(values, reduce, skip_nan)
    ties = ow.equal(values, groups.spread(y))
    ties = ties if skip_nan else ow.logical_or(ties, ow.isnan(values))
    shares = groups.averaged(grad, groups.reduce(groups.as_float(ties)))
    return ow.where(ties, groups.spread(groups.narrowed(shares)), 0)


def _from_values(grad: Any, values: Any, ids: Any, reduce: str, skip_nan: bool, ddof: int, call: Call) -> Any:
    return of_entries(Grouping.of(ids, call), grad, values, reduce, skip_nan, ddof)


def of_entries(groups: Grouping, grad: Any, values: Any, reduce: str, skip_nan: bool = False, ddof: int = 0) -> Any:
    """The gradient for the reductions that are smooth."""
    values, grad = groups.widened(values), groups.widened(grad)

    def cleaned(tensor: Any, neutral: float) -> Any:
        return ow.where(ow.isnan(values), neutral, tensor) if skip_nan else tensor

    if reduce in ("mean", "var"):
        counts = groups.as_float(groups.reduce(values, "count", skip_nan))
        freedom = ow.subtract(counts, ddof if reduce == "var" else 0)
        grad = ow.where(ow.greater(freedom, 0), ow.divide(grad, ow.maximum(freedom, 1)), 0)
    spread = groups.spread(grad)
    if reduce == "var":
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


def rule_for(reduce: str, skip_nan: bool) -> Rule:
    """Sums and means keep no values for the backward pass, unless they must find the NaNs."""
    rules: dict[str, Rule] = {"min": _extreme, "max": _extreme, **dict.fromkeys(GIVE_INTEGERS, _NONE)}
    if not skip_nan:
        rules |= {"sum": _sum, "mean": _mean}
    return rules.get(reduce, _from_values)
