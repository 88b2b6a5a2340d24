"""NumPy's idioms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.workloads import Problem


def _method(name: str) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        method, axis = getattr(problem.inputs[0], name), problem.attributes["axis"]
        yield name, lambda: method(axis)

    return idioms


sum, mean, prod, min, max, any, all = map(_method, ("sum", "mean", "prod", "min", "max", "any", "all"))
argmin, argmax, cumsum = map(_method, ("argmin", "argmax", "cumsum"))


def softmax(problem: Problem) -> Idioms:
    (x,), axis = problem.inputs, problem.attributes["axis"]

    def in_place() -> Any:
        y = x - x.max(axis, keepdims=True)
        np.exp(y, out=y)
        return np.divide(y, y.sum(axis, keepdims=True), out=y)

    # A long sum of halves stalls far short of its value.
    if x.itemsize > 2:
        yield "exp, sum", in_place


def log_softmax(problem: Problem) -> Idioms:
    (x,), axis = problem.inputs, problem.attributes["axis"]

    def in_place() -> Any:
        y = x - x.max(axis, keepdims=True)
        return np.subtract(y, np.log(np.exp(y).sum(axis, keepdims=True)), out=y)

    yield "exp, sum, log", in_place


def matmul(problem: Problem) -> Idioms:
    x1, x2 = problem.inputs
    yield "matmul", lambda: x1 @ x2


def sum_to(problem: Problem) -> Idioms:
    (x,), axis = problem.inputs, problem.attributes["shape"].index(1)
    yield "sum", lambda: x.sum(axis, keepdims=True)
