"""NumPy's idioms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.suites.reductions import MOST_GATHERED_BYTES
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array


def _method(name: str) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        method, axis = getattr(problem.inputs[0], name), problem.attributes["axis"]
        yield name, lambda: method(axis)

    return idioms


sum, mean, prod, min, max, any, all = map(_method, ("sum", "mean", "prod", "min", "max", "any", "all"))
argmin, argmax, cumsum, cumprod = map(_method, ("argmin", "argmax", "cumsum", "cumprod"))


def _statistic(function: Callable[..., Any]) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        (x,), axis = problem.inputs, problem.attributes["axis"]
        # A long sum of halves stalls far short of its value.
        if x.itemsize > 2:
            yield function.__name__, lambda: function(x, axis=axis)

    return idioms


def _running(extreme: np.ufunc) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        (x,), axis = problem.inputs, problem.attributes["axis"]
        yield "accumulate", lambda: extreme.accumulate(x, axis)

    return idioms


var, std, norm = _statistic(np.var), _statistic(np.std), _statistic(np.linalg.norm)
cummin, cummax = map(_running, (np.minimum, np.maximum))


def logsumexp(problem: Problem) -> Idioms:
    (x,), axis = problem.inputs, problem.attributes["axis"]

    def in_place() -> Any:
        y = x - (peak := x.max(axis, keepdims=True))
        return np.log(np.exp(y, out=y).sum(axis)) + peak.squeeze(axis)

    yield "exp, sum, log", in_place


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
    # NumPy gives the product of bfloat16s as float32.
    yield "matmul", (lambda: (x1 @ x2).astype(x1.dtype)) if x1.dtype.name == "bfloat16" else lambda: x1 @ x2


def group_matmul(problem: Problem) -> Idioms:
    x, weights, ids = problem.inputs

    def by_group() -> Array:
        order, y = ids.argsort(kind="stable"), np.empty((len(x), weights.shape[2]), x.dtype)
        ends = np.bincount(ids, minlength=len(weights)).cumsum()
        for matrix, rows in zip(weights, np.split(order, ends[:-1]), strict=True):
            y[rows] = x[rows] @ matrix
        return y

    yield "matmul for each group", by_group
    if len(x) * weights[0].nbytes <= MOST_GATHERED_BYTES:
        yield "gather, matmul", lambda: (x[:, None] @ weights[ids])[:, 0].astype(x.dtype, copy=False)


def sum_to(problem: Problem) -> Idioms:
    (x,), axis = problem.inputs, problem.attributes["shape"].index(1)
    yield "sum", lambda: x.sum(axis, keepdims=True)
