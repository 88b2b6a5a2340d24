"""PyTorch's idioms."""

import torch

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.workloads import Problem

# Along an axis it makes a tensor of each slice, which takes microseconds.
_MOST_SLICES = 100_000


def unique(problem: Problem) -> Idioms:
    x, axis = as_tensor(problem.inputs[0]), problem.attributes.get("axis")
    if axis is None or len(x) <= _MOST_SLICES:
        yield "unique", lambda: torch.unique(x, return_inverse=True, return_counts=True, dim=axis)
