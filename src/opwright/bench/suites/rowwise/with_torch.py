"""The row-wise formulas as PyTorch's own operators, where it has them, and eagerly and under `torch.compile`."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import functional

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.suites.fused.with_torch import eager_and_compiled
from opwright.bench.workloads import Problem

_FUNCTIONS = SimpleNamespace(
    **{name: getattr(torch, name) for name in ("exp", "log", "sum", "mean", "rsqrt", "sigmoid")},
    max=torch.amax,
    min=torch.amin,
    astype=lambda x, dtype: x.to(getattr(torch, dtype)),
)

_OPERATORS: dict[str, Callable[..., Any]] = {
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    "softmax": lambda x: torch.softmax(x, -1),
    "cosine_similarity": functional.cosine_similarity,
}


def fuse_rows(problem: Problem) -> Idioms:
    formula, inputs = problem.attributes["formula"], as_tensor(problem.inputs)
    if operator := _OPERATORS.get(formula.__name__):
        yield formula.__name__, lambda: operator(*inputs)
    yield from eager_and_compiled(lambda *inputs: formula(_FUNCTIONS, *inputs), inputs)
