"""Training unchanged PyG models with `pyg.enable()` and without: on changing mini-batches, and on one large graph."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from copy import deepcopy
from functools import cache, partial
from itertools import product
from typing import Any

from opwright.bench.jobs import Program, Step

NEEDS = ("torch", "torch_geometric")
_MODELS = ("GCN", "GraphSAGE", "GIN", "GAT", "PNA")
_WIDTH, _LAYERS, _CLASSES = 64, 3, 10
# Of the losses. Sums in another order differ in their last bits, which Adam magnifies.
_TOLERANCE = 2e-3


def steps(small: bool, seed: int) -> Iterator[Step]:
    import torch

    torch.manual_seed(seed)
    count, graphs = (2, 4) if small else (20, 64)
    batches = {
        "molecules": [batch(2 * graphs, nodes=25, degree=2) for _ in range(count)],
        "superpixels": [batch(graphs, nodes=75, degree=8) for _ in range(count)],
    }
    large = {"large": [one_graph(300 if small else 40_000, degree=16)] * 2}
    for job, data, ways in [
        ("PyG, mini-batches", batches, ["plain", "CSR"]),
        ("PyG, one graph", large, ["plain", "CSR"] + ["compiled"] * (not small)),
    ]:
        for (kind, own), name in product(data.items(), _MODELS):
            model = model_named(name, own[0])
            # PyG has no product with a sparse matrix for PNA.
            peers = {f"{way} PyG": training(model, own, way) for way in ways if (name, way) != ("PNA", "CSR")}
            yield Step(job, f"{name} {kind}", training(model, own, "ours"), peers, _TOLERANCE, data is large)


def _undirected(sources: Any, targets: Any, nodes: int) -> Any:
    import torch
    from torch_geometric import utils

    return utils.to_undirected(utils.remove_self_loops(torch.stack([sources, targets]))[0], num_nodes=nodes)


def batch(graphs: int, nodes: int, degree: int, width: int = _WIDTH) -> Any:
    """Graphs of about so many nodes, each with a class."""
    import torch
    from torch_geometric.data import Data

    sizes = torch.randint(nodes // 2, 3 * nodes // 2, (graphs,))
    members = torch.arange(graphs).repeat_interleave(sizes)
    sources = torch.arange(len(members)).repeat(degree // 2)
    targets = (sizes.cumsum(0) - sizes)[members[sources]] + (torch.rand(len(sources)) * sizes[members[sources]]).long()
    edges, classes = _undirected(sources, targets, len(members)), torch.randint(_CLASSES, (graphs,))
    return Data(torch.randn(len(members), width), edges, y=classes, batch=members)


def one_graph(nodes: int, degree: int, width: int = _WIDTH) -> Any:
    """Its degrees are skewed, and each node has a class."""
    import torch
    from torch_geometric.data import Data

    count = nodes * degree // 2
    hubs = torch.randperm(nodes)[(torch.rand(count) ** 2 * nodes).long()]
    edges = _undirected(torch.randint(nodes, (count,)), hubs, nodes)
    return Data(torch.randn(nodes, width), edges, y=torch.randint(_CLASSES, (nodes,)))


def model_named(name: str, data: Any) -> Any:
    from torch_geometric import nn

    options: dict[str, Any] = {"heads": 4} if name == "GAT" else {}
    if name == "PNA":
        options = {
            "aggregators": ["mean", "min", "max", "std"],
            "scalers": ["identity", "amplification", "attenuation"],
            "deg": nn.PNAConv.get_degree_histogram([data]),
        }
    width = data.x.shape[1]
    return getattr(nn, name)(width, width, _LAYERS, **options)


def training(model: Any, batches: list[Any], way: str) -> Program:
    """A step of Adam for each batch, from the model's present weights. Ours starts with no graph sorted."""
    import torch
    from torch_geometric import nn, utils

    from opwright.compat import pyg

    @cache
    def prepared() -> tuple[Any, Callable[..., Any], list[Any]]:
        """The peers' conversions are not timed."""
        own, edges = deepcopy(model), [each.edge_index for each in batches]
        if way == "CSR":
            with warnings.catch_warnings(action="ignore"):
                edges = [utils.to_torch_csr_tensor(each.edge_index.flip(0), size=each.num_nodes) for each in batches]
        if way == "compiled":
            torch.compiler.reset()
        return own, torch.compile(own) if way == "compiled" else own, edges

    def run(block: Callable[[], Any]) -> list[float]:
        (own, forward, edges), losses = prepared(), []
        own.load_state_dict(model.state_dict())
        optimiser = torch.optim.Adam(own.parameters())
        with block():
            for data, edge_index in zip(batches, edges, strict=True):
                optimiser.zero_grad()
                out = forward(data.x, edge_index)
                out = out if data.batch is None else nn.global_mean_pool(out, data.batch)
                loss = torch.nn.functional.cross_entropy(out, data.y)
                loss.backward()
                optimiser.step()
                losses.append(loss.item())
        return losses

    return Program(partial(run, pyg.enable if way == "ours" else nullcontext))
