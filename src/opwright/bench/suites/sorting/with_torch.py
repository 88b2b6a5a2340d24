"""PyTorch's idioms."""

import torch

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.workloads import Problem

_MOST_FOR_QUANTILE = 1 << 24


def sort(problem: Problem) -> Idioms:
    x, axis = as_tensor(problem.inputs[0]), problem.attributes["axis"]
    yield "sort", lambda: x.sort(axis).values


def argsort(problem: Problem) -> Idioms:
    x, axis = as_tensor(problem.inputs[0]), problem.attributes["axis"]
    yield "stable argsort", lambda: x.argsort(dim=axis, stable=True)


def searchsorted(problem: Problem) -> Idioms:
    edges, x = as_tensor(problem.inputs)
    yield "searchsorted", lambda: torch.searchsorted(edges.contiguous(), x.contiguous())


def quantile(problem: Problem) -> Idioms:
    x, attributes = as_tensor(problem.inputs[0]), problem.attributes
    function = torch.nanquantile if attributes.get("skip_nan") else torch.quantile
    if x.is_floating_point() and x.numel() <= _MOST_FOR_QUANTILE:
        q = torch.tensor(attributes.get("q", 0.5), dtype=x.dtype)
        yield function.__name__, lambda: function(x, q, attributes["axis"])


def median(problem: Problem) -> Idioms:
    x, axis = as_tensor(problem.inputs[0]), problem.attributes["axis"]
    # Of an even number, its own median is the lower one.
    if x.shape[axis] % 2 and x.is_floating_point() and not problem.attributes.get("skip_nan"):
        yield "median", lambda: x.median(axis).values
    yield from quantile(problem)
