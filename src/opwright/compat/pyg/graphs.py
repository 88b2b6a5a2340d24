"""What is worked out once for an `edge_index`: its sorts, its self-loops and GCN's weights.

A tensor can change without a trace, through `.data` or NumPy. So each use compares it with a kept copy.
"""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch_geometric import utils
from torch_geometric.nn.conv import gcn_conv

import opwright as ow
from opwright.compat.pyg.diverting import Function, is_floats, is_index, original

T = TypeVar("T")

_MOST_KEPT = 32
"""Results for one graph. Sizes are among their keys, and a program may use ever new ones."""


class Graph:
    """Edges that never change, and what follows from them. No tensor of it is handed to a user."""

    def __init__(self, edges: Tensor) -> None:
        self.edges = edges
        self._kept: dict[Hashable, Any] = {}

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        found: T | None = self._kept.get(key)
        if found is None:
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            found = self._kept[key] = _for_any_mode(make)
        return found

    def forget(self, key: Hashable) -> None:
        self._kept.pop(key, None)

    def groups(self, row: int, size: int) -> ow.Groups:
        return self.kept(("groups", row, size), lambda: ow.Groups(self.edges[row], size=size))

    def handed_out(self) -> Tensor:
        """A copy of the edges, by which a later call finds this graph."""
        return _remembered(self.edges.clone(), self)


_graphs: dict[int, tuple[Any, Graph]] = {}
"""By the id of a tensor, for as long as that lives: the graph that it held when it was last seen."""


def _for_any_mode(make: Callable[[], T]) -> T:
    """A backward pass could not keep a tensor that was made in inference mode."""
    if not torch.is_inference_mode_enabled():
        return make()
    with torch.inference_mode(False), torch.no_grad():
        return make()


def _remembered(edge_index: Tensor, graph: Graph) -> Tensor:
    key, forget = id(edge_index), _graphs.pop
    _graphs[key] = weakref.ref(edge_index, lambda _: forget(key, None)), graph
    return edge_index


def _same(a: Tensor | None, b: Tensor | None) -> bool:
    return a is b if a is None or b is None else a.dtype == b.dtype and torch.equal(a, b)


def is_edge_index(edge_index: Any) -> bool:
    return is_index(edge_index, rank=2) and edge_index.shape[0] == 2


def graph_of(edge_index: Tensor) -> Graph:
    _, graph = _graphs.get(id(edge_index), (None, None))
    if graph is None or not _same(graph.edges, edge_index):
        graph = Graph(_for_any_mode(lambda: edge_index.clone(memory_format=torch.contiguous_format)))
        _remembered(edge_index, graph)
    return graph


def forget_all() -> None:
    _graphs.clear()


def _remove_self_loops(edge_index: Any, edge_attr: Any) -> Any:
    if not is_edge_index(edge_index) or not (edge_attr is None or is_floats(edge_attr)):
        return None
    graph = graph_of(edge_index)
    if edge_attr is not None and edge_attr.shape[:1] != edge_index.shape[1:]:
        return None

    def without_loops() -> tuple[Any, ...]:
        """Nothing if there are none, since a graph that kept itself would outlive its tensor."""
        if (others := graph.edges[0] != graph.edges[1]).all():
            return ()
        return Graph(ow.compress(graph.edges, others, axis=1)), others.nonzero().view(-1)

    if not (found := graph.kept("without loops", without_loops)):
        return graph.handed_out(), None if edge_attr is None else edge_attr.clone()
    return found[0].handed_out(), None if edge_attr is None else edge_attr.index_select(0, found[1])


def _add_self_loops(edge_index: Any, edge_attr: Any, fill_value: Any, num_nodes: Any) -> Any:
    if not is_edge_index(edge_index) or type(num_nodes) is not int:
        return None
    add, graph = original(utils.add_self_loops), graph_of(edge_index)
    looped = graph.kept(("with loops", num_nodes), lambda: Graph(add(graph.edges, num_nodes=num_nodes)[0]))
    if edge_attr is not None:
        loop_attr = utils.loop.compute_loop_attr(edge_index, edge_attr, num_nodes, False, fill_value)
        edge_attr = torch.cat([edge_attr, loop_attr])
    return looped.handed_out(), edge_attr


def _add_remaining_self_loops(edge_index: Any, edge_attr: Any, fill_value: Any, num_nodes: Any) -> Any:
    if not is_edge_index(edge_index) or type(num_nodes) is not int:
        return None
    edges, _ = _add_self_loops(_remove_self_loops(edge_index, None)[0], None, None, num_nodes)
    if edge_attr is not None:
        _, edge_attr = original(utils.add_remaining_self_loops)(edge_index, edge_attr, fill_value, num_nodes)
    return edges, edge_attr


def _gcn_norm(edge_index: Any, edge_weight: Any, **options: Any) -> Any:
    is_constant = edge_weight is None or (is_floats(edge_weight) and not edge_weight.requires_grad)
    if not is_edge_index(edge_index) or not is_constant or type(options["num_nodes"]) is not int:
        return None
    graph, key = graph_of(edge_index), ("gcn_norm", torch.get_default_dtype(), *options.values())

    def normalised() -> tuple[Any, ...]:
        edges, weights = original(gcn_conv.gcn_norm)(edge_index, edge_weight, **options)
        given = None if edge_weight is None else edge_weight.clone()
        return given, None if edges is edge_index else graph_of(edges), weights

    if not _same(graph.kept(key, normalised)[0], edge_weight):
        graph.forget(key)
    _, looped, weights = graph.kept(key, normalised)
    return edge_index if looped is None else looped.handed_out(), weights.clone()


FASTER: dict[Function, Function] = {
    utils.remove_self_loops: _remove_self_loops,
    utils.add_self_loops: _add_self_loops,
    utils.add_remaining_self_loops: _add_remaining_self_loops,
    gcn_conv.gcn_norm: _gcn_norm,
}
