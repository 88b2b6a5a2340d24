"""The formulas under `torch.compile`."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.workloads import Problem

# Below this many elements, entering a compiled function takes longer than the eager calls.
_FEWEST_COMPILED = 4096


def _bitpack(x: Any, threshold: float) -> Any:
    weights = 128 >> torch.arange(8, device=x.device)
    return ((x > threshold).reshape(len(x), -1, 8) * weights.to(torch.uint8)).sum(-1, dtype=torch.uint8)


_FUNCTIONS = SimpleNamespace(
    **{name: getattr(torch, name) for name in ("tanh", "where", "log", "exp", "sqrt", "sum", "sigmoid")},
    astype=lambda x, dtype: x.to(getattr(torch, dtype)),
    compare_and_bitpack=_bitpack,
    gather=lambda x, indices: x.index_select(0, indices),
    index_add=lambda x, indices, updates: x.index_add(0, indices, updates),
)


def eager_and_compiled(function: Callable[..., Any], inputs: Sequence[Any]) -> Idioms:
    yield "eager", lambda: function(*inputs)
    if inputs[0].numel() >= _FEWEST_COMPILED:
        torch.compiler.reset()  # After a few shapes it would stop compiling a function.
        compiled = torch.compile(function, dynamic=False, fullgraph=True)
        yield "compile", lambda: compiled(*inputs)


def fuse(problem: Problem) -> Idioms:
    formula = problem.attributes["formula"]
    yield from eager_and_compiled(lambda *inputs: formula(_FUNCTIONS, *inputs), as_tensor(problem.inputs))
