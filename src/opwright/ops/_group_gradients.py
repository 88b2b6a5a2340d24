"""The gradients of `group_reduce`. Halves are widened first, so that each gradient is rounded once."""

import math
from dataclasses import dataclass
from typing import Any

from opwright.core.operator import Call, Rule
from opwright.core.spec import Spec
from opwright.ops._gradients import Zeros, flat, ow, products_of_others
from opwright.scalar.folds import GIVE_INTEGERS


@dataclass(frozen=True)
class Grouping:
    """A call's groups, for moving between its entries and its results."""

    ids: Any
    entries: Spec
    size: int
    axis: int

    @staticmethod
    def of(ids: Any, call: Call) -> "Grouping":
        return Grouping(ids, *(call.arguments[name] for name in ("values", "size", "axis")))

    def reduce(self, values: Any, reduce: Any = "sum", skip_nan: bool = False) -> Any:
        return ow.group_reduce(values, self.ids, size=self.size, reduce=reduce, axis=self.axis, skip_nan=skip_nan)

    def spread(self, results: Any) -> Any:
        return ow.gather(results, self.ids, axis=self.axis)

    def over_all(self, values: Any, reduce: str) -> Any:
        return self.spread(self.reduce(values, reduce))

    def widened(self, tensor: Any) -> Any:
        dtype = self.entries.dtype
        return tensor if dtype == dtype.compute else ow.astype(tensor, dtype=dtype.compute.name)

    def narrowed(self, tensor: Any) -> Any:
        dtype = self.entries.dtype
        return tensor if dtype == dtype.compute else ow.astype(tensor, dtype=dtype.name)

    def as_float(self, tensor: Any) -> Any:
        return ow.astype(tensor, dtype=self.entries.dtype.compute.name)

    def counts(self, zeros: Zeros) -> Any:
        """Each group's number of entries, shaped to broadcast over the results."""
        sizes = self.entries.sizes
        line = [length if axis == self.axis % len(sizes) else 1 for axis, length in enumerate(sizes)]
        return self.as_float(self.reduce(zeros(Spec(tuple(line), self.entries.dtype)), "count"))

    def averaged(self, grad: Any, counts: Any) -> Any:
        return ow.divide(self.widened(grad), ow.maximum(counts, 1))


def _sum(grad: Any, ids: Any, call: Call) -> Any:
    return Grouping.of(ids, call).spread(grad)


def _mean(grad: Any, ids: Any, call: Call, zeros: Zeros) -> Any:
    groups = Grouping.of(ids, call)
    return groups.spread(groups.narrowed(groups.averaged(grad, groups.counts(zeros))))


def _extreme(grad: Any, values: Any, ids: Any, y: Any, skip_nan: bool, call: Call) -> Any:
    groups = Grouping.of(ids, call)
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
        deviations = ow.subtract(values, groups.spread(groups.reduce(values, "mean", skip_nan)))
        spread = ow.multiply(spread, ow.multiply(cleaned(deviations, 0), 2))
    elif reduce == "prod":
        spread = ow.multiply(
            spread, products_of_others(cleaned(values, 1), groups.entries.dtype.compute, groups.over_all)
        )
    elif reduce == "logsumexp":
        shares = ow.group_softmax(cleaned(values, -math.inf), groups.ids, size=groups.size, axis=groups.axis)
        spread = ow.multiply(spread, cleaned(shares, 0))
    return groups.narrowed(cleaned(spread, 0))


_NONE = flat("values")


def rule_for(reduce: str, skip_nan: bool) -> Rule:
    """Sums and means keep no values for the backward pass, unless they must find the NaNs."""
    rules: dict[str, Rule] = {"min": _extreme, "max": _extreme, **dict.fromkeys(GIVE_INTEGERS, _NONE)}
    if not skip_nan:
        rules |= {"sum": _sum, "mean": _mean}
    return rules.get(reduce, _from_values)
