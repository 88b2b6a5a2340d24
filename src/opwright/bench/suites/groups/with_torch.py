"""PyTorch's idioms."""

import warnings
from typing import Any

import torch
from torch.nn import functional

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.suites.groups import Presorted, Statistic, in_order, sorting
from opwright.bench.workloads import Problem

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


class _Scatters:
    def __init__(self, ids: Any, size: int, axis: int = 0) -> None:
        self.ids, self.size, self.axis = ids, size, axis

    def _zeros(self, values: Any) -> Any:
        return values.new_zeros([self.size if axis == self.axis else n for axis, n in enumerate(values.shape)])

    def scatter(self, values: Any, reduce: str = "sum") -> Any:
        spread = self.ids.view(-1, *[1] * (values.dim() - self.axis - 1)).expand_as(values)
        if reduce == "sum":
            return self._zeros(values).scatter_add_(self.axis, spread, values)
        name = {"min": "amin", "max": "amax"}.get(reduce, reduce)
        return self._zeros(values).scatter_reduce_(self.axis, spread, values, name, include_self=False)

    def index_add(self, values: Any) -> Any:
        return self._zeros(values).index_add_(self.axis, self.ids, values)

    def spread(self, results: Any) -> Any:
        return results.index_select(self.axis, self.ids)

    def mean(self, values: Any) -> Any:
        counts = torch.bincount(self.ids, minlength=self.size)
        return self.scatter(values) / counts.view(-1, *[1] * (values.dim() - self.axis - 1))

    def powers(self, values: Any) -> tuple[Any, Any]:
        peaks = self.scatter(values.detach(), "max")
        return peaks, (values - self.spread(peaks)).exp_()

    def idioms(self, entries: Any, reduce: str) -> Idioms:
        """`entries` is a function that gives the values."""

        def logsumexp() -> Any:
            peaks, powers = self.powers(entries())
            return self.scatter(powers).log() + peaks

        def argmax() -> Any:
            values = entries()
            places = torch.arange(len(values), device=values.device)
            return self.scatter(places.where(values == self.spread(self.scatter(values, "max")), len(values)), "min")

        if reduce in ("sum", "mean", "min", "max"):
            yield "scatter_reduce", lambda: self.scatter(entries(), reduce)
        yield from {
            "sum": [("index_add", lambda: self.index_add(entries()))],
            "mean": [("scatter_add", lambda: self.mean(entries()))],
            "var": [("scatter_add", lambda: self.mean((entries() - self.spread(self.mean(entries()))).square()))],
            "logsumexp": [("scatter_reduce", logsumexp)],
            "argmax": [("scatter_reduce", argmax)],
        }.get(reduce, [])


def _by_rows(x: Any, columns: Any, offsets: Any, weights: Any, reduce: str) -> Idioms:
    """With the entries sorted by group. Sparse matrices have no gradient for halves, or for their values."""
    columns, offsets, table = columns.int(), offsets.int(), x if x.dim() == 2 else x[:, None]
    shape = len(offsets) - 1, *x.shape[1:]
    if reduce != "min" and (weights is None or reduce == "sum"):
        options = {"mode": reduce, "per_sample_weights": weights, "include_last_offset": True}
        yield "embedding_bag", lambda: functional.embedding_bag(columns, table, offsets, **options).view(shape)
    if weights is not None and weights.requires_grad:
        return
    factors = x.new_ones(len(columns)) if weights is None else weights
    matrix = torch.sparse_csr_tensor(offsets, columns, factors, (shape[0], len(x)), check_invariants=False)
    if reduce == "sum" and x.dtype == torch.float32:
        yield "CSR matmul", lambda: matrix @ x
    if x.is_cpu and x.dim() == 2 and not x.requires_grad:
        yield "sparse.mm", lambda: torch.sparse.mm(matrix, x, {"min": "amin", "max": "amax"}.get(reduce, reduce))


def _sorting(ids: Any, size: int) -> tuple[Any, Any]:
    order, offsets = (torch.tensor(each, device=ids.device) for each in sorting(ids, size))
    return order, offsets


def group_reduce(problem: Problem) -> Idioms:
    if isinstance(problem, Statistic):
        return
    (values, ids), size, reduce = as_tensor(problem.inputs), problem.attributes["size"], problem.attributes["reduce"]
    yield from _Scatters(ids, size, problem.attributes.get("axis", 0)).idioms(lambda: values, reduce)
    if isinstance(problem, Presorted):
        order, offsets = _sorting(ids, size)
        yield from _by_rows(values, order, offsets, None, reduce)
        if in_order(ids):
            yield "segment_reduce", lambda: torch.segment_reduce(values, reduce, offsets=offsets, unsafe=True)


def group_softmax(problem: Problem) -> Idioms:
    values, ids = as_tensor(problem.inputs)
    groups = _Scatters(ids, problem.attributes["size"], problem.attributes.get("axis", 0))

    def by_scatters() -> Any:
        _, powers = groups.powers(values)
        return powers / groups.spread(groups.scatter(powers))

    yield "scatter_reduce", by_scatters
    if isinstance(problem, Presorted) and in_order(ids):
        _, offsets = _sorting(ids, groups.size)

        def by_segments() -> Any:
            peaks = torch.segment_reduce(values.detach(), "max", offsets=offsets, unsafe=True)
            powers = (values - groups.spread(peaks)).exp_()
            return powers / groups.spread(torch.segment_reduce(powers, "sum", offsets=offsets, unsafe=True))

        yield "segment_reduce", by_segments


def gather_reduce(problem: Problem) -> Idioms:
    x, sources, ids, weights = as_tensor(problem.inputs)
    size, reduce = problem.attributes["size"], problem.attributes["reduce"]

    def messages() -> Any:
        rows = x.index_select(0, sources)
        return rows if weights is None else rows.mul_(weights[..., None] if x.dim() > 1 else weights)

    if x.requires_grad or not isinstance(problem, Presorted) or x.dim() > 2:
        yield from _Scatters(ids, size).idioms(messages, reduce)
    if isinstance(problem, Presorted) and x.dim() <= 2:
        order, offsets = _sorting(ids, size)
        factors = weights if weights is None or in_order(ids) else weights[order]
        yield from _by_rows(x, sources[order], offsets, factors, reduce)
    elif isinstance(problem, Presorted) and not x.requires_grad:
        # Each head of each node is a row of its own.
        heads, (order, offsets) = (
            x.shape[1],
            _sorting(
                (ids[:, None] * x.shape[1] + torch.arange(x.shape[1], device=x.device)).ravel(), size * x.shape[1]
            ),
        )
        columns = (sources[:, None] * heads + torch.arange(heads, device=x.device)).ravel()[order]
        for name, call in _by_rows(x.flatten(0, 1), columns, offsets, weights.ravel()[order], reduce):
            yield name, lambda call=call: call().view(size, *x.shape[1:])  # type: ignore[misc]
