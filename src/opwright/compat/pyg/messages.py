"""Message passing. A layer is known by its `message` function, so a subclass that inherits one is served too."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

import opwright as ow
from opwright.compat.pyg.aggregations import finished, is_linear, needed_for, reductions_of
from opwright.compat.pyg.diverting import Function, is_floats, is_index
from opwright.compat.pyg.edges import Edges
from opwright.compat.pyg.graphs import is_edge_index

Arguments = dict[str, Any]

_PROJECTING = (nn.GCNConv, nn.GATConv, nn.GATv2Conv, nn.TransformerConv)
"""They propagate tensors of their own making, which no caller can overwrite."""


def _function_of(method: Any) -> Any:
    return getattr(method, "__func__", None)


def is_generated(function: Any) -> bool:
    """Whether it is a `propagate` or an `edge_updater` that PyG made from its templates."""
    return "CollectArgs" in getattr(function, "__globals__", ())


def edges_between(layer: Any, edge_index: Any, size: Any, source: Any, target: Any) -> Edges | None:
    """Between the nodes of these tensors, or None if PyG would find fault. The target's may be None."""
    axis, row = layer.node_dim, int(layer.flow != "source_to_target")
    if not is_edge_index(edge_index) or not is_floats(source) or not -source.dim() <= axis < source.dim():
        return None
    if target is not None and not (is_floats(target) and target.dim() == source.dim()):
        return None
    given_sources, given_targets = (None, None) if size is None else (size[row], size[1 - row])
    sources = source.shape[axis]
    targets = target.shape[axis] if target is not None else sources if given_targets is None else given_targets
    if type(targets) is not int or given_sources not in (None, sources) or given_targets not in (None, targets):
        return None
    return Edges(edge_index, row, sources, targets)


def _ends(layer: Any, x: Any) -> tuple[Any, Any]:
    """The sources' and the targets' tensors. With the flow reversed, PyG's two implementations read a pair apart."""
    if not isinstance(x, tuple | list):
        return x, None
    is_clear = len(x) == 2 and (layer.flow == "source_to_target" or x[0] is x[1])
    return (x[0], x[1]) if is_clear else (None, None)


def _promoted(*tensors: Tensor) -> list[Tensor]:
    """Under autocast, rows may be halves while their weights are not."""
    dtype = torch.promote_types(tensors[0].dtype, tensors[1].dtype)
    return [each if each.dtype == dtype else each.to(dtype) for each in tensors]


def _aggregated(layer: Any, names: list[str], edges: Edges, x: Tensor, weights: Tensor | None) -> Tensor | None:
    needed, axis = needed_for(names), layer.node_dim % x.dim()
    if weights is not None:
        if "var" in needed:
            return None
        x, weights = _promoted(x, weights)
    keeps_x = (weights is not None and weights.requires_grad) or (x.requires_grad and not is_linear(needed))
    if keeps_x and torch.is_grad_enabled() and type(layer) not in _PROJECTING:
        x = x.clone()  # Our backward pass keeps x where PyG's keeps rows, so its callers may write `x += layer(x)`.
    found = edges.reduced(x.movedim(axis, 0) if axis else x, weights, needed)
    if axis:
        found = {name: each.movedim(0, axis).contiguous() for name, each in found.items()}
    return finished(layer.aggr_module, names, found)


def _rows(
    layer: Any, edge_index: Any, size: Any, arguments: Arguments, weight: str | None = None, optional: bool = False
) -> Tensor | None:
    """For the message `x_j`, or that times a weight for each edge or, if it is called alpha, for each head."""
    x, target = _ends(layer, arguments.get("x"))
    if not (names := reductions_of(layer.aggr_module)) or not (
        edges := edges_between(layer, edge_index, size, x, target)
    ):
        return None
    if weight is None or (optional and arguments.get(weight, ...) is None):
        return _aggregated(layer, names, edges, x, None)
    weights, axis = arguments.get(weight), layer.node_dim % x.dim()
    if weights is None or not is_floats(weights):
        return None
    if weight == "alpha":
        fits = axis == 0 and x.dim() > 1 and weights.shape == (edges.length, *x.shape[1:-1])
    else:
        fits = axis == x.dim() - 2 and weights.shape in ((edges.length,), (edges.length, 1))
        weights = weights if weights.dim() == 1 else weights.reshape(-1)
    return _aggregated(layer, names, edges, x, weights) if fits else None


def _transformer(layer: Any, edge_index: Any, size: Any, arguments: Arguments) -> Tensor | None:
    query, key, value = (arguments.get(name, ...) for name in ("query", "key", "value"))
    if layer.lin_edge is not None or arguments.get("edge_attr", ...) is not None or layer.node_dim != 0:
        return None
    names, edges = reductions_of(layer.aggr_module), edges_between(layer, edge_index, size, key, query)
    if not names or "var" in needed_for(names) or not edges or not is_floats(value):
        return None
    if value.shape != key.shape or key.shape[1:-1] != (layer.heads,):
        return None
    scores: Tensor = ow.gather_dot(key, edges.sources_for(key), query, edges.targets, keep=1)
    layer._alpha = edges.softmax(scores / math.sqrt(layer.out_channels))
    return _aggregated(layer, names, edges, value, functional.dropout(layer._alpha, layer.dropout, layer.training))


_LAYERS: dict[str, Function] = {
    "MessagePassing GINConv MFConv SAGEConv SignedConv": _rows,
    "APPNP GatedGraphConv GCN2Conv GCNConv GraphConv LabelPropagation LGConv MixHopConv SimpleConv TAGConv"
    " WLConvContinuous": partial(_rows, weight="edge_weight", optional=True),
    "ARMAConv ClusterGCNConv PANConv PDNConv SGConv SSGConv": partial(_rows, weight="edge_weight"),
    "ChebConv": partial(_rows, weight="norm"),
    "GATConv GATv2Conv": partial(_rows, weight="alpha"),
    "TransformerConv": _transformer,
}
_MESSAGES = {getattr(nn, name).message: faster for names, faster in _LAYERS.items() for name in names.split()}


def message_of(layer: Any) -> Any:
    """Its `message` function, or None if anything but a plain aggregation sees the messages."""
    if (
        _function_of(layer.aggregate) is not nn.MessagePassing.aggregate
        or _function_of(layer.update) is not nn.MessagePassing.update
        or layer.explain
        or layer.decomposed_layers != 1
        or layer._propagate_forward_pre_hooks
        or layer._propagate_forward_hooks
        or layer._message_forward_pre_hooks
        or layer._message_forward_hooks
        or layer._aggregate_forward_pre_hooks
        or layer._aggregate_forward_hooks
    ):
        return None
    return _function_of(layer.message)


def _propagate(self: Any, edge_index: Any, size: Any, **arguments: Any) -> Any:
    faster = _MESSAGES.get(message_of(self))
    return faster and faster(self, edge_index, size, arguments)


def _gatv2_scores(self: Any, edge_index: Any, size: Any, **arguments: Any) -> Any:
    if (
        _function_of(self.edge_update) is not nn.GATv2Conv.edge_update
        or self._edge_update_forward_pre_hooks
        or self._edge_update_forward_hooks
        or arguments.get("edge_attr", ...) is not None
        or self.node_dim != 0
    ):
        return None
    source, target = _ends(self, arguments.get("x"))
    if target is None or not (edges := edges_between(self, edge_index, size, source, target)):
        return None
    if source.dim() != 3 or not is_floats(attention := self.att):
        return None
    (scores,) = edges.mapped(partial(_gatv2_score, slope=self.negative_slope), source, target, attention)
    return functional.dropout(edges.softmax(scores), self.dropout, self.training)


def _gatv2_score(sources: Tensor, targets: Tensor, attention: Tensor, slope: float) -> tuple[Tensor]:
    return ((functional.leaky_relu(sources + targets, slope) * attention).sum(-1),)


def _index_select(self: Any, src: Any, index: Any) -> Any:
    return ow.gather(src, index, axis=self.node_dim) if is_floats(src) and is_index(index) else None


GENERATED: dict[str, Function] = {"propagate": _propagate, "edge_updater": _gatv2_scores}
FASTER: dict[Function, Function] = {getattr(nn.MessagePassing, name): faster for name, faster in GENERATED.items()}
FASTER[nn.MessagePassing._index_select] = _index_select
