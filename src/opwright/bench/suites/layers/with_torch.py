"""PyTorch's idioms, eagerly and under `torch.compile`."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.nn import functional

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.suites.fused.with_torch import eager_and_compiled
from opwright.bench.workloads import Problem


def _idioms(function: Callable[..., Any]) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        found = eager_and_compiled(partial(function, **problem.attributes), as_tensor(problem.inputs))
        yield from islice(found, 1 if problem.drawn else None)  # The sweep has too many shapes to compile.

    return idioms


def _rms_norm(x: Any, weight: Any) -> Any:
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


def _add_rms_norm(x: Any, residual: Any, weight: Any) -> Any:
    return _rms_norm(total := x + residual, weight), total


def rotated(x: Any, cos: Any, sin: Any) -> Any:
    a, b = x.chunk(2, -1)
    return torch.cat((a * cos - b * sin, a * sin + b * cos), -1)


def _quantized(x: Any) -> Any:
    scale = x.abs().amax(-1, keepdim=True).to(torch.promote_types(x.dtype, torch.float32)) / 127
    return (x / scale).round_().to(torch.int8), scale[..., 0]


rms_norm, add_rms_norm = _idioms(_rms_norm), _idioms(_add_rms_norm)
rotary_embedding, quantize = _idioms(rotated), _idioms(_quantized)
layer_norm = _idioms(lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias))
swiglu = _idioms(lambda x, up: functional.silu(x) * up)
cross_entropy = _idioms(lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"))
dequantize = _idioms(lambda q, scale, dtype: (q * scale[..., None]).to(getattr(torch, dtype)))
