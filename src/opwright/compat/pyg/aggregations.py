"""PyG's `scatter`, `segment`, `softmax` and `MultiAggregation`. Its other aggregations and its pooling call those."""

import math
from typing import Any

from torch import Tensor
from torch_geometric import utils
from torch_geometric.nn import aggr
from torch_geometric.utils.num_nodes import maybe_num_nodes

import opwright as ow
from opwright.compat.pyg.diverting import Function, is_floats, is_hooked, is_index

_SPELLINGS: dict[str, Any] = {"add": "sum", "amin": "min", "amax": "max", "mul": "prod"}
_SPELLINGS |= {name: name for name in ("sum", "mean", "min", "max")}
_REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MinAggregation: "min",
    aggr.MaxAggregation: "max",
    aggr.VarAggregation: "var",
    aggr.StdAggregation: "std",
}
_LEAST_VARIANCE = 1e-5


def reductions_of(module: Any) -> list[str] | None:
    """What an aggregation or each member of a `MultiAggregation` computes, if we can do all that in its place."""
    members = list(module.aggrs) if type(module) is aggr.MultiAggregation else [module]
    if not all(type(each) in _REDUCTIONS for each in members):
        return None
    parts = [*members, *(each.var_aggr for each in members if type(each) is aggr.StdAggregation)]
    if is_hooked(module, *parts) or any(vars(each).get("semi_grad") for each in parts):
        return None
    return [_REDUCTIONS[type(each)] for each in members]


def needed_for(names: list[str]) -> list[str]:
    return list(dict.fromkeys("var" if name == "std" else name for name in names))


def is_linear(names: list[str]) -> bool:
    """Whether the gradients of these reductions need no values."""
    return {"sum", "mean"}.issuperset(names)


def finished(module: Any, names: list[str], found: dict[str, Tensor]) -> Tensor:
    """The module's result, from the reductions that are `needed_for` its names."""
    results = [_std(found["var"]) if name == "std" else found[name] for name in names]
    return module.combine(results) if type(module) is aggr.MultiAggregation else results[0]


def _std(variance: Tensor) -> Tensor:
    root = variance.clamp(min=_LEAST_VARIANCE).sqrt()
    return root.masked_fill(root <= math.sqrt(_LEAST_VARIANCE), 0.0)


def _scatter(src: Any, index: Any, dim: Any, dim_size: Any, reduce: Any) -> Any:
    if not is_floats(src) or not is_index(index) or reduce not in _SPELLINGS:
        return None
    return ow.group_reduce(src, index, size=maybe_num_nodes(index, dim_size), reduce=_SPELLINGS[reduce], axis=dim)


def _segment(src: Any, ptr: Any, reduce: Any) -> Any:
    # Its min and max treat infinities and ties in ways that depend on the packages installed.
    if not is_floats(src) or not is_index(ptr) or reduce not in ("sum", "mean"):
        return None
    return ow.group_reduce(src, ow.Groups.from_offsets(ptr), reduce=reduce)


def _softmax(src: Any, index: Any, ptr: Any, num_nodes: Any, dim: Any) -> Any:
    if not is_floats(src) or not is_index(index if ptr is None else ptr):
        return None
    if ptr is not None and dim not in (0, -src.dim()):
        return None  # PyG may refuse that.
    ids, size = (index, maybe_num_nodes(index, num_nodes)) if ptr is None else (ow.Groups.from_offsets(ptr), None)
    shares: Tensor = ow.group_softmax(src, ids, size=size, axis=dim)
    # Our backward pass keeps the result, which PyG's callers are free to overwrite.
    return shares.clone() if shares.requires_grad else shares


def _several(self: Any, x: Any, index: Any, ptr: Any, dim_size: Any, dim: Any) -> Any:
    if not is_floats(x) or not is_index(index) or ptr is not None or not (names := reductions_of(self)):
        return None
    if x.dim() == 2 and dim not in (0, -2):
        return None  # PyG refuses that.
    if is_linear(names):
        return None  # PyG derives both from one sum, and keeps no x for the backward pass.
    needed: Any = needed_for(names)
    results = ow.group_reduce(x, index, size=dim_size, reduce=tuple(needed), axis=dim)
    return finished(self, names, dict(zip(needed, results, strict=True)))


FASTER: dict[Function, Function] = {
    utils.scatter: _scatter,
    utils.segment: _segment,
    utils.softmax: _softmax,
    aggr.MultiAggregation.forward: _several,
}
