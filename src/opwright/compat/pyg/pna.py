"""`PNAConv`, whose linear layers act on long concatenations. Each is applied to the parts instead."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn

import opwright as ow
from opwright.compat.pyg.aggregations import finished, needed_for, reductions_of
from opwright.compat.pyg.diverting import Function, is_floats, is_hooked
from opwright.compat.pyg.edges import Edges
from opwright.compat.pyg.linear import linear
from opwright.compat.pyg.messages import edges_between, is_generated, message_of


def _forward(self: Any, x: Any, edge_index: Any, edge_attr: Any) -> Any:
    scaler = self.aggr_module
    if message_of(self) is not nn.PNAConv.message or type(scaler) is not nn.DegreeScalerAggregation:
        return None
    if not _is_as_built(self) or not (names := reductions_of(scaler.aggr)):
        return None
    if not (edges := edges_between(self, edge_index, None, x, x)):
        return None
    if x.shape[1:] != (self.in_channels,) or (edge_attr is None) != (not self.edge_dim):
        return None
    if edge_attr is not None and not (is_floats(edge_attr) and edge_attr.shape[:-1] == (edges.length,)):
        return None
    if torch.is_grad_enabled():
        x = x.clone()  # PyG's linear layers keep only copies, so its callers may write `x += layer(x)`.
    inputs = x.chunk(self.towers, 1) if self.divide_input and self.towers > 1 else [x] * self.towers
    encoded = None if edge_attr is None else self.edge_encoder(edge_attr)
    found = _aggregates([each[0] for each in self.pre_nns], inputs, encoded, edges, needed_for(names))
    aggregates = finished(scaler.aggr, names, found)
    factors = _factors(scaler, edges, aggregates.dtype)
    by_tower = aggregates.unbind(1) if self.towers > 1 else [aggregates.squeeze(1)]
    outs = [_updated(*each, factors) for each in zip(self.post_nns, inputs, by_tower, strict=True)]
    return self.lin(_side_by_side(outs))


def _is_as_built(layer: Any) -> bool:
    """And with one linear layer for a message."""
    stacks = [*layer.pre_nns, *layer.post_nns]
    if not all(type(each) is torch.nn.Sequential and type(each[0]) is nn.Linear for each in stacks):
        return False
    return (
        all(len(each) == 1 for each in layer.pre_nns)
        and is_generated(layer.propagate)
        and not is_hooked(layer.aggr_module, *stacks, *(each[0] for each in stacks))
    )


def _side_by_side(towers: Sequence[Tensor]) -> Tensor:
    return towers[0] if len(towers) == 1 else torch.cat(towers, 1)


def _aggregates(
    linears: Sequence[Any], inputs: Sequence[Tensor], encoded: Tensor | None, edges: Edges, names: Any
) -> dict[str, Tensor]:
    """A message is a sum of terms of its target, its source and its edge. The first is the same throughout a group."""
    weights = [each.weight.split(inputs[0].shape[1], 1) for each in linears]

    def term(place: int, operands: Sequence[Tensor]) -> Tensor:
        towers = zip(operands, weights, linears, strict=True)
        terms = [linear(x, weight[place], None if place else each.bias) for x, weight, each in towers]
        return _side_by_side(terms).unflatten(1, (len(terms), -1))

    sources = term(1, inputs)
    if encoded is None:
        found = edges.reduced(sources, None, names)
    else:
        rows = ow.gather(sources, edges.sources_for(sources)) + term(2, [encoded] * len(linears))
        results = ow.group_reduce(rows, edges.targets, size=edges.target_count, reduce=tuple(names))
        found = dict(zip(names, results, strict=True))
    degrees = edges.degrees().view(-1, 1, 1)
    own = torch.where(degrees > 0, term(0, inputs), 0)
    return {
        name: each if name == "var" else each + (own * degrees if name == "sum" else own)
        for name, each in found.items()
    }


def _factors(scaler: Any, edges: Edges, dtype: Any) -> Tensor:
    """For each node and scaler: what PyG's code makes of an aggregate of 1."""
    ones = torch.ones(edges.target_count, 1, dtype=dtype)
    own = {name: getattr(scaler, name) for name in ("assert_index_present", "scaler", "avg_deg_lin", "avg_deg_log")}
    done = SimpleNamespace(aggr=lambda *_: ones, **own)
    return nn.DegreeScalerAggregation.forward(done, ones, edges.target_ids, None, edges.target_count, 0)


def _updated(layers: Any, x: Tensor, aggregates: Tensor, factors: Tensor) -> Tensor:
    """The layers, on x beside the aggregates times each factor. The factors go on the narrower products instead."""
    first, *others = layers
    own, *scaled = first.weight.split([x.shape[1], *[aggregates.shape[1]] * factors.shape[1]], 1)
    out = linear(x, own, first.bias)
    for weight, factor in zip(scaled, factors.split(1, 1), strict=True):
        out = torch.addcmul(out, linear(aggregates, weight), factor)
    for each in others:
        out = each(out)
    return out


FASTER: dict[Function, Function] = {nn.PNAConv.forward: _forward}
