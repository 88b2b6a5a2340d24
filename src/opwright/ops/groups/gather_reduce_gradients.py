"""The gradients of `gather_reduce`. Those of sum, mean, min and max make nothing larger than x or the result."""

import math
from dataclasses import replace
from typing import Any

from opwright.core.groups import plain_ids
from opwright.core.open_sizes import is_known
from opwright.core.operator import Call, Rule
from opwright.core.registry import ow
from opwright.core.spec import Spec
from opwright.ops.gradients import Zeros, counting_dtype, flat
from opwright.ops.groups.group_reduce_gradients import Grouping, as_indices, of_entries


def _grouping(ids: Any, call: Call) -> Grouping:
    x, (count,) = call.arguments["x"], call.arguments["ids"].sizes
    entries = Spec(x.replacing(0, count), x.dtype)
    return Grouping(as_indices(ids, call), entries, call.outputs[0].dtype, call.arguments["size"], 0)


def _for_sums(groups: Grouping, grad: Any, other: Any, reduce: str) -> tuple[Any, Any]:
    """The gradient for the groups' sums, and the input that multiplies it, in one dtype."""
    if reduce == "sum" and groups.result == groups.entries.dtype:
        return grad, other
    grad = groups.widened(grad) if reduce == "sum" else groups.averaged(grad, groups.counts())
    return grad, None if other is None else groups.widened(other)


def _x_of_sum(grad: Any, sources: Any, ids: Any, weights: Any, reduce: str, call: Call) -> Any:
    groups, rows = _grouping(ids, call), call.arguments["x"].sizes[0]
    grad, weights = _for_sums(groups, grad, weights, reduce)
    return ow.gather_reduce(grad, groups.ids, sources, weights, size=rows, absorbing=weights is not None)


def _weights_of_sum(grad: Any, x: Any, sources: Any, ids: Any, reduce: str, call: Call) -> Any:
    groups, keep = _grouping(ids, call), len(call.arguments["weights"].sizes) - 1
    grad, x = _for_sums(groups, grad, x, reduce)
    return ow.gather_dot(x, sources, grad, groups.ids, keep=keep, absorbing=True)


def _of_extreme(name: str) -> Rule:
    def rule(grad: Any, x: Any, sources: Any, ids: Any, weights: Any, size: int, call: Call, zeros: Zeros) -> Any:
        """Each element of the result came from one element of x and one weight, which go by their flat places."""
        wanted, groups = call.arguments[name], _grouping(ids, call)
        if is_known(groups.entries.size == 0):
            return zeros(wanted)
        inner, reduce = math.prod(groups.entries.sizes[1:]), f"arg{call.arguments['reduce']}"
        found = ow.gather_reduce(
            x, sources, ids, weights, size=size, reduce=reduce, absorbing=call.arguments["absorbing"]
        )
        found = found.reshape((size, inner))
        edges, grad = ow.maximum(found, 0), groups.widened(grad).reshape((size, inner))
        columns = ow.cumsum(ow.add(zeros(Spec((inner,), "int32")), 1), axis=0, exclusive=True)
        rows = ow.gather(plain_ids(sources), edges)
        rows = ow.astype(rows, dtype=counting_dtype(call.arguments["x"].size))
        factors, places = {"x": x, "weights": weights}, {"x": ow.add(ow.multiply(rows, inner), columns)}
        if weights is not None:
            heads = math.prod(call.arguments["weights"].sizes[1:])
            places["weights"] = ow.add(ow.multiply(edges, heads), ow.floor_divide(columns, inner // heads))
            other = "x" if name == "weights" else "weights"
            slopes = ow.gather(factors[other].reshape((call.arguments[other].size,)), places[other])
            grad = ow.multiply_absorbing(grad, slopes)
        terms, line = ow.where(ow.less(found, 0), 0, grad), (size * inner,)
        return ow.group_reduce(terms.reshape(line), places[name].reshape(line), size=wanted.size).reshape(wanted.sizes)

    return rule


def _by_edges(name: str) -> Rule:
    def rule(grad: Any, x: Any, sources: Any, ids: Any, weights: Any, reduce: str, call: Call) -> Any:
        groups, wanted = _grouping(ids, call), call.arguments[name]
        wide = replace(groups, entries=Spec(groups.entries.shape, groups.compute), result=groups.compute)
        messages = rows = ow.gather(groups.widened(x), sources)
        if weights is not None:
            shape = call.arguments["weights"].sizes
            shape += (1,) * (len(groups.entries.sizes) - len(shape))
            weights = groups.widened(weights).reshape(shape)
            messages = (ow.multiply_absorbing if call.arguments["absorbing"] else ow.multiply)(rows, weights)
        terms = of_entries(wide, groups.widened(grad), messages, reduce)
        if name == "weights":
            return ow.sum_to(ow.multiply_absorbing(terms, rows), shape=shape).reshape(wanted.sizes)
        terms = terms if weights is None else ow.multiply_absorbing(terms, weights)
        return ow.group_reduce(terms, sources, size=wanted.sizes[0])

    return rule


_RULES: dict[str, dict[str, Rule]] = {
    name: {
        **dict.fromkeys(("sum", "mean"), of_sum),
        **dict.fromkeys(("min", "max"), _of_extreme(name)),
        **dict.fromkeys(("prod", "var", "std", "logsumexp", "first", "last"), _by_edges(name)),
        **dict.fromkeys(("count", "argmin", "argmax", "any", "all"), flat(name)),
    }
    for name, of_sum in (("x", _x_of_sum), ("weights", _weights_of_sum))
}


def rule_for(name: str, reduce: str, weighted: bool) -> Rule:
    """Without weights, a sum keeps no x for the backward pass."""
    return _RULES[name][reduce if weighted or name == "x" else "count"]
