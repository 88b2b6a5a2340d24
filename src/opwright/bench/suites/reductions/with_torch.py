"""PyTorch's idioms."""

from collections.abc import Callable

import torch

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.suites.reductions import MOST_GATHERED_BYTES
from opwright.bench.workloads import Problem


def _function(name: str) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        function, x, axis = getattr(torch, name), as_tensor(problem.inputs[0]), problem.attributes["axis"]
        arguments = (x, axis) if axis is not None else (x, 0) if name == "cumsum" else (x,)
        yield name, lambda: function(*arguments)

    return idioms


sum, mean, prod, min, max, any, all = map(_function, ("sum", "mean", "prod", "amin", "amax", "any", "all"))
argmin, argmax, cumsum, softmax, log_softmax = map(_function, ("argmin", "argmax", "cumsum", "softmax", "log_softmax"))
cumprod, logsumexp = map(_function, ("cumprod", "logsumexp"))


def _along(name: str, function: Callable[[torch.Tensor, int], torch.Tensor]) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        x, axis = as_tensor(problem.inputs[0]), problem.attributes["axis"]
        yield name, lambda: function(x, axis)

    return idioms


var = _along("var", lambda x, axis: x.var(axis, correction=0))
std = _along("std", lambda x, axis: x.std(axis, correction=0))
norm = _along("vector_norm", lambda x, axis: torch.linalg.vector_norm(x, dim=axis))
cummin = _along("cummin", lambda x, axis: x.cummin(axis).values)
cummax = _along("cummax", lambda x, axis: x.cummax(axis).values)


def matmul(problem: Problem) -> Idioms:
    x1, x2 = as_tensor(problem.inputs)
    yield "matmul", lambda: x1 @ x2


def group_matmul(problem: Problem) -> Idioms:
    x, weights, ids = as_tensor(problem.inputs)

    def by_group() -> torch.Tensor:
        order = ids.argsort(stable=True)
        parts = x[order].split(ids.bincount(minlength=len(weights)).tolist())
        y = torch.cat([rows @ matrix for rows, matrix in zip(parts, weights, strict=True)])
        return torch.empty_like(y).index_copy_(0, order, y)

    yield "matmul for each group", by_group
    if len(x) * weights[0].nbytes <= MOST_GATHERED_BYTES:
        yield "gather, bmm", lambda: torch.bmm(x[:, None], weights[ids])[:, 0]


def sum_to(problem: Problem) -> Idioms:
    x, shape = as_tensor(problem.inputs[0]), problem.attributes["shape"]
    yield "sum_to_size", lambda: x.sum_to_size(shape)
