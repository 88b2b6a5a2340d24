"""The gradients of `gather_reduce`. Those of sum, mean, min and max make nothing larger than x or the result."""

import math
from typing import Any

from opwright.core.groups import plain_ids
from opwright.core.operator import Call, Rule
from opwright.core.spec import Spec
from opwright.ops._gradients import Zeros, counting_dtype, flat, ow
from opwright.ops._group_gradients import Grouping, of_entries


def _grouping(ids: Any, call: Call) -> Grouping:
    x, (count,) = call.arguments["x"], call.arguments["ids"].sizes
    return Grouping(ids, Spec(x.replacing(0, count), x.dtype), call.arguments["size"], 0)


def _of_sum(grad: Any, ids: Any, call: Call, zeros: Zeros) -> Any:
    """The gradient for the groups' sums."""
    groups = _grouping(ids, call)
    return grad if call.arguments["reduce"] == "sum" else groups.averaged(grad, groups.counts(zeros))


def _beside(tensor: Any, call: Call) -> Any:
    """An input in the dtype of `_of_sum`'s result."""
    return tensor if tensor is None or call.arguments["reduce"] == "sum" else _grouping(None, call).widened(tensor)


def _x_of_sum(grad: Any, sources: Any, ids: Any, weights: Any, call: Call, zeros: Zeros) -> Any:
    rows = call.arguments["x"].sizes[0]
    return ow.gather_reduce(_of_sum(grad, ids, call, zeros), ids, sources, _beside(weights, call), size=rows)


def _weights_of_sum(grad: Any, x: Any, sources: Any, ids: Any, call: Call, zeros: Zeros) -> Any:
    keep = len(call.arguments["weights"].sizes) - 1
    return ow.gather_dot(_beside(x, call), sources, _of_sum(grad, ids, call, zeros), ids, keep=keep)


def _of_extreme(name: str) -> Rule:
    def rule(grad: Any, x: Any, sources: Any, ids: Any, weights: Any, size: int, call: Call, zeros: Zeros) -> Any:
        """Each element of the result came from one element of x and one weight, which go by their flat places."""
        wanted, groups = call.arguments[name], _grouping(ids, call)
        if not groups.entries.size:
            return zeros(wanted)
        inner, reduce = math.prod(groups.entries.sizes[1:]), f"arg{call.arguments['reduce']}"
        found = ow.gather_reduce(x, sources, ids, weights, size=size, reduce=reduce).reshape((size, inner))
        edges, grad = ow.maximum(found, 0), groups.widened(grad).reshape((size, inner))
        columns = ow.cumsum(ow.add(zeros(Spec((inner,), "int32")), 1), axis=0, exclusive=True)
        rows = ow.gather(plain_ids(sources), edges)
        rows = ow.astype(rows, dtype=counting_dtype(call.arguments["x"].size))
        factors, places = {"x": x, "weights": weights}, {"x": ow.add(ow.multiply(rows, inner), columns)}
        if weights is not None:
            heads = math.prod(call.arguments["weights"].sizes[1:])
            places["weights"] = ow.add(ow.multiply(edges, heads), ow.floor_divide(columns, inner // heads))
            other = "x" if name == "weights" else "weights"
            grad = ow.multiply(grad, ow.gather(factors[other].reshape((call.arguments[other].size,)), places[other]))
        terms, line = ow.where(ow.less(found, 0), 0, grad), (size * inner,)
        return ow.group_reduce(terms.reshape(line), places[name].reshape(line), size=wanted.size).reshape(wanted.sizes)

    return rule


def _by_edges(name: str) -> Rule:
    def rule(grad: Any, x: Any, sources: Any, ids: Any, weights: Any, reduce: str, call: Call) -> Any:
        groups, wanted = _grouping(ids, call), call.arguments[name]
        wide = Grouping(ids, Spec(groups.entries.shape, wanted.dtype.compute), groups.size, 0)
        messages = rows = ow.gather(groups.widened(x), sources)
        if weights is not None:
            shape = call.arguments["weights"].sizes
            shape += (1,) * (len(groups.entries.sizes) - len(shape))
            messages = ow.multiply(rows, weights := weights.reshape(shape))
        terms = of_entries(wide, groups.widened(grad), messages, reduce)
        if name == "weights":
            return ow.sum_to(ow.multiply(terms, rows), shape=shape).reshape(wanted.sizes)
        return ow.group_reduce(terms if weights is None else ow.multiply(terms, weights), sources, size=wanted.sizes[0])

    return rule


_RULES: dict[str, dict[str, Rule]] = {
    name: {
        **dict.fromkeys(("sum", "mean"), of_sum),
        **dict.fromkeys(("min", "max"), _of_extreme(name)),
        **dict.fromkeys(("prod", "var", "logsumexp"), _by_edges(name)),
        **dict.fromkeys(("count", "argmin", "argmax"), flat(name)),
    }
    for name, of_sum in (("x", _x_of_sum), ("weights", _weights_of_sum))
}


def rule_for(name: str, reduce: str, weighted: bool) -> Rule:
    """Without weights, a sum keeps no x for the backward pass."""
    return _RULES[name][reduce if weighted or name == "x" else "count"]
