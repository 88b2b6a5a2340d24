"""PyTorch's idioms."""

from collections.abc import Callable

import torch

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.workloads import Problem


def _function(name: str) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        function, x, axis = getattr(torch, name), as_tensor(problem.inputs[0]), problem.attributes["axis"]
        arguments = (x, axis) if axis is not None else (x, 0) if name == "cumsum" else (x,)
        yield name, lambda: function(*arguments)

    return idioms


sum, mean, prod, min, max, any, all = map(_function, ("sum", "mean", "prod", "amin", "amax", "any", "all"))
argmin, argmax, cumsum, softmax, log_softmax = map(_function, ("argmin", "argmax", "cumsum", "softmax", "log_softmax"))


def matmul(problem: Problem) -> Idioms:
    x1, x2 = as_tensor(problem.inputs)
    yield "matmul", lambda: x1 @ x2


def sum_to(problem: Problem) -> Idioms:
    x, shape = as_tensor(problem.inputs[0]), problem.attributes["shape"]
    yield "sum_to_size", lambda: x.sum_to_size(shape)
