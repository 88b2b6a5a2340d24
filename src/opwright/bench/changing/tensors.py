"""Graph mini-batches and tokens, on PyTorch's tensors, beside PyTorch's idioms. Those for groups are PyG's."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch.nn import functional

import opwright as ow
from opwright.bench.changing import Case, Job, typical
from opwright.bench.suites.layers.with_torch import rotated
from opwright.compat import torch_scatter

_HEADS = 8


def _values(pool: Any, *shape: int, differentiated: bool = False) -> Any:
    """A fresh copy of a random part of the pool, since drawing so many numbers would take longer than the calls."""
    count = shape[0] * shape[1]
    start = int(torch.randint(len(pool) - count, ()))
    return pool[start : start + count].clone().view(shape).requires_grad_(differentiated)


def _summed(rows: Any, ids: Any, size: int) -> Any:
    return rows.new_zeros(size, rows.shape[1]).index_add_(0, ids, rows)


def _scatter_added(rows: Any, ids: Any, size: int) -> Any:
    return rows.new_zeros(size, rows.shape[1]).scatter_add_(0, ids[:, None].expand_as(rows), rows)


def _mean(total: Job, rows: Any, ids: Any, size: int) -> Any:
    counts = rows.new_zeros(size).scatter_add_(0, ids, rows.new_ones(len(ids))).clamp_(min=1)
    return total(rows, ids, size) / counts[:, None]


def _greatest(rows: Any, ids: Any, size: int) -> Any:
    start = rows.new_zeros(size, rows.shape[1])
    return start.scatter_reduce_(0, ids[:, None].expand_as(rows), rows, "amax", include_self=False)


def _softmax(scores: Any, ids: Any, size: int) -> Any:
    powers = (scores - _greatest(scores.detach(), ids, size).index_select(0, ids)).exp()
    return powers / _scatter_added(powers, ids, size).index_select(0, ids)


def _by_csr(x: Any, sources: Any, ids: Any, size: int) -> Any:
    """The edges are new, so making the matrix is part of the job."""
    ids, order = ids.sort()
    offsets = torch._convert_indices_from_coo_to_csr(ids, size)
    with warnings.catch_warnings(action="ignore"):  # CSR tensors are in beta.
        matrix = torch.sparse_csr_tensor(
            offsets, sources[order], x.new_ones(len(ids)), (size, size), check_invariants=False
        )
    return matrix @ x


def _by_bags(x: Any, sources: Any, ids: Any, size: int) -> Any:
    ids, order = ids.sort()
    return functional.embedding_bag(
        sources[order], x, torch._convert_indices_from_coo_to_csr(ids, size)[:-1], mode="sum"
    )


def _gathered(total: Job, x: Any, sources: Any, ids: Any, size: int) -> Any:
    return total(x.index_select(0, sources), ids, size)


def _reduced(reduce: Any) -> Job:
    return lambda rows, ids, size: ow.group_reduce(rows, ids, size=size, reduce=reduce)


_SUMS: dict[str, Job] = {"index_add_": _summed, "scatter_add_": _scatter_added}
_GRAPH_CALLS: dict[str, tuple[str, Job, dict[str, Job]]] = {
    "gather": (
        "nodes",
        lambda x, ids, _: ow.gather(x, ids),
        {"index_select": lambda x, ids, _: x.index_select(0, ids)},
    ),
    "group sum": ("edges", _reduced("sum"), _SUMS),
    "group mean": ("edges", _reduced("mean"), {name: partial(_mean, total) for name, total in _SUMS.items()}),
    "group max": ("edges", _reduced("max"), {"scatter_reduce_": _greatest}),
    "group softmax": ("scores", lambda x, ids, size: ow.group_softmax(x, ids, size=size), {"scatters": _softmax}),
    "gather_reduce": (
        "neighbours",
        lambda x, sources, ids, size: ow.gather_reduce(x, sources, ids, size=size),
        {name: partial(_gathered, total) for name, total in _SUMS.items()}
        | {"CSR": _by_csr, "embedding_bag": _by_bags},
    ),
}
"""What each takes, our call, and PyTorch's."""


def _scatter_calls(module: Any) -> dict[str, tuple[str, Job]]:
    """What each takes, and the call as a user of torch_scatter writes it."""

    def scatter(reduce: str) -> Job:
        return lambda rows, ids, size: module.scatter(rows, ids, 0, dim_size=size, reduce=reduce)

    return {
        **{f"group {reduce}": ("edges", scatter(reduce)) for reduce in ("sum", "mean", "max")},
        "group softmax": ("scores", lambda x, ids, size: module.scatter_softmax(x, ids, 0, size)),
        "sum of inferred size": ("edges", lambda rows, ids, _: module.scatter_add(rows, ids, 0)),
        "log softmax": ("scores", lambda x, ids, size: module.scatter_log_softmax(x, ids, 0, dim_size=size)),
        "segment_coo": ("sorted", lambda rows, ids, _, size: module.segment_coo(rows, ids, None, size, "mean")),
        "segment_csr": ("sorted", lambda rows, _, offsets, size: module.segment_csr(rows, offsets)),
        "gather_csr": ("sorted", lambda rows, _, offsets, size: module.gather_csr(rows[:size], offsets)),
    }


def _with_backward(job: Job) -> Job:
    def both_ways(x: Any, *rest: Any) -> Any:
        result = job(x, *rest)
        return torch.autograd.grad(result, x, result.detach())

    return both_ways


def _graph(pool: Any, takes: str, degree: float, width: int, differentiated: bool, nodes: int) -> tuple[Any, ...]:
    edges = round(nodes * degree * (0.9 + 0.2 * float(torch.rand(()))))
    shape = nodes if takes in ("nodes", "neighbours") else edges, _HEADS if takes == "scores" else width
    ends = torch.randint(nodes, (1 + (takes == "neighbours"), edges), device=pool.device)
    if takes == "sorted":
        ends = (ids := ends[0].sort().values), torch._convert_indices_from_coo_to_csr(ids, nodes)
    return _values(pool, *shape, differentiated=differentiated), *ends, nodes


def _pool(count: int, device: Any) -> Any:
    """No two are equal, since peers share out the gradient of a tied maximum each in their own way."""
    bits = torch.randperm(count, dtype=torch.int32, device=device) + (0x4040_0000 - count)
    return bits.view(torch.float32) * (torch.randint(2, (count,), dtype=torch.int8, device=device) * 2 - 1)


def _graph_calls(drop_in: bool) -> dict[str, tuple[str, Job, dict[str, Job]]]:
    """torch_scatter is a peer where it is installed. With `drop_in`, it is the only one, of its own drop-in."""
    original = _scatter_calls(import_module("torch_scatter")) if find_spec("torch_scatter") else {}
    peer = {name: {"torch_scatter": job} for name, (_, job) in original.items()}
    if drop_in:
        calls = _scatter_calls(torch_scatter)
        return {name: (*calls[name], peer[name]) for name in peer}
    return {
        name: (takes, ours, {f"PyTorch {idiom}": job for idiom, job in idioms.items()} | peer.get(name, {}))
        for name, (takes, ours, idioms) in _GRAPH_CALLS.items()
    }


def graph_cases(seed: int, device: Any = "cpu", *, drop_in: bool = False) -> Iterator[Case]:
    for regime, nodes, degree, width in [
        ("molecules", (900, 750, 3000), (22, 22, 22), (80, 64, 300)),
        ("sampled neighbours", (8000, 3000, 30_000), (100, 50, 150), (96, 32, 256)),
    ]:
        sizes = [typical(seed, f"{regime} {place}", *each) for place, each in enumerate((nodes, degree, width))]
        shape = sizes[1] / 10, sizes[2]
        pool = _pool(round(1.7 * sizes[0] * shape[0] * shape[1]), device)
        for name, (takes, ours, peers) in _graph_calls(drop_in).items():
            title = f"drop-in: {name}, {regime}" if drop_in else f"{regime}: {name}"
            draw = partial(_graph, pool, takes, *shape)
            yield Case(title, sizes[0], partial(draw, False), ours, peers)
            peers = {idiom: _with_backward(peer) for idiom, peer in peers.items()}
            yield Case(f"{title}, with backward", sizes[0], partial(draw, True), _with_backward(ours), peers)


def _layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - ow.mean(x, axis=-1, keepdims=True)
    return centred * ow.rsqrt(ow.mean(centred * centred, axis=-1, keepdims=True) + 1e-5) * weight + bias


def _rms_norm(x: Any, weight: Any, _: Any) -> Any:
    return x * ow.rsqrt(ow.mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight


def _token_cases(name: str, rows: int, width: int) -> Iterator[Case]:
    pool, weight, bias = _pool(4 * rows * width, "cpu"), torch.randn(width), torch.randn(width)
    matrix: Callable[[int], Any] = lambda rows: _values(pool, rows, width)  # noqa: E731

    def case(title: str, draw: Callable[[int], Any], ours: Job, theirs: Job) -> Case:
        return Case(f"tokens: {title}, {name}", rows, draw, ours, {"PyTorch": theirs})

    yield case(
        "index_add",
        lambda rows: (matrix(rows), torch.randint(rows, (2 * rows,)), matrix(2 * rows)),
        ow.index_add,
        lambda x, ids, updates: x.index_add(0, ids, updates),
    )
    yield case("top_k", lambda rows: (matrix(rows),), partial(ow.top_k, k=8), partial(torch.topk, k=8))
    yield case("softmax", lambda rows: (matrix(rows),), ow.softmax, partial(torch.softmax, dim=-1))
    for title, ours, theirs in [
        ("layer norm", _layer_norm, lambda x, weight, bias: functional.layer_norm(x, (width,), weight, bias)),
        ("RMS norm", _rms_norm, lambda x, weight, _: functional.rms_norm(x, (width,), weight, 1e-6)),
        ("bias and GELU", lambda x, _, bias: ow.gelu(x + bias), lambda x, _, bias: functional.gelu(x + bias)),
    ]:
        yield case(title, lambda rows: (matrix(rows), weight, bias), ow.fuse(ours), theirs)
    swiglu = ow.fuse(lambda gate, up: ow.silu(gate) * up)
    yield case("SwiGLU", lambda rows: (matrix(rows), matrix(rows)), swiglu, lambda gate, up: functional.silu(gate) * up)


def _trained(job: Job) -> Job:
    def both_ways(*inputs: Any) -> Any:
        leaves = [each for each in inputs if each.requires_grad]
        return torch.autograd.grad(
            result := job(*inputs), leaves, inputs[0].detach() if result.dim() > 1 else result.detach()
        )

    return both_ways


def _layer_cases(name: str, rows: int, width: int) -> Iterator[Case]:
    pool, (weight, bias) = torch.randn(4 * rows * width), (torch.randn(width, requires_grad=True) for _ in range(2))
    matrix: Callable[[int], Any] = lambda rows: _values(pool, rows, width, differentiated=True)  # noqa: E731

    def heads(rows: int) -> tuple[Any, ...]:
        cos, sin = (_values(pool, rows, 32)[:, None] for _ in range(2))
        return _values(pool, rows, width).view(rows, -1, 64).requires_grad_(), cos, sin

    calls: dict[str, tuple[Callable[[int], Any], Job]] = {
        "rms_norm": (lambda rows: (matrix(rows), weight), lambda x, w: functional.rms_norm(x, (width,), w, 1e-6)),
        "layer_norm": (
            lambda rows: (matrix(rows), weight, bias),
            lambda x, w, b: functional.layer_norm(x, (width,), w, b),
        ),
        "swiglu": (lambda rows: (matrix(rows), matrix(rows)), lambda gate, up: functional.silu(gate) * up),
        "rotary_embedding": (heads, rotated),
        "cross_entropy": (
            lambda rows: (matrix(rows), torch.randint(width, (rows,))),
            partial(functional.cross_entropy, reduction="none"),
        ),
        "softmax": (lambda rows: (matrix(rows),), partial(torch.softmax, dim=-1)),
    }
    for title, (draw, theirs) in calls.items():
        ours = _trained(getattr(ow, title))
        yield Case(f"layers: {title} with backward, {name}", rows, draw, ours, {"PyTorch": _trained(theirs)})


def cases(seed: int) -> Iterator[Case]:
    torch.manual_seed(seed)
    yield from graph_cases(seed)
    yield from graph_cases(seed, drop_in=True)
    for name, rows in [("few rows", (100, 30, 300)), ("many rows", (1500, 300, 2800))]:
        sizes = typical(seed, name, *rows), typical(seed, f"{name} wide", 12, 6, 64) * 64
        yield from _token_cases(name, *sizes)
        yield from _layer_cases(name, *sizes)
