"""PyTorch's idioms."""

from typing import Any

import torch
from torch.nn import functional

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.workloads import Problem


def _method(name: str) -> Any:
    def idioms(problem: Problem) -> Idioms:
        (x, *rest), axis = as_tensor(problem.inputs), problem.attributes["axis"]
        method = getattr(x, name)
        yield name, lambda: method(axis, *rest)

    return idioms


index_copy, take_along_axis, put_along_axis = map(_method, ("index_copy", "gather", "scatter"))


def group_order(problem: Problem) -> Idioms:
    ids, size = as_tensor(problem.inputs[0]), problem.attributes["size"]

    def argsort() -> Any:
        offsets = functional.pad(ids.bincount(minlength=size), (1, 0)).cumsum(0, dtype=torch.int32)
        return ids.argsort(stable=True).int(), offsets

    yield "argsort", argsort


def gather_dot(problem: Problem) -> Idioms:
    x1, rows1, x2, rows2 = as_tensor(problem.inputs)
    yield "multiply, sum", lambda: (x1.index_select(0, rows1) * x2.index_select(0, rows2)).sum(1)
