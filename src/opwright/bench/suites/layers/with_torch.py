"""PyTorch's idioms."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_torch import as_tensor
from opwright.bench.workloads import Problem


def _eager(function: Callable[..., Any]) -> Callable[[Problem], Idioms]:
    def idioms(problem: Problem) -> Idioms:
        inputs = as_tensor(problem.inputs)
        yield "eager", lambda: function(*inputs, **problem.attributes)

    return idioms


def _rms_norm(x: Any, weight: Any) -> Any:
    return functional.rms_norm(x, weight.shape, weight, 1e-6)


def _add_rms_norm(x: Any, residual: Any, weight: Any) -> Any:
    return _rms_norm(total := x + residual, weight), total


def _rotated(x: Any, cos: Any, sin: Any) -> Any:
    a, b = x.chunk(2, -1)
    return torch.cat((a * cos - b * sin, a * sin + b * cos), -1)


def _quantized(x: Any) -> Any:
    scale = x.abs().amax(-1, keepdim=True).to(torch.promote_types(x.dtype, torch.float32)) / 127
    return (x / scale).round_().to(torch.int8), scale[..., 0]


rms_norm, add_rms_norm = _eager(_rms_norm), _eager(_add_rms_norm)
rotary_embedding, quantize = _eager(_rotated), _eager(_quantized)
layer_norm = _eager(lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias))
swiglu = _eager(lambda x, up: functional.silu(x) * up)
cross_entropy = _eager(lambda logits, labels: functional.cross_entropy(logits, labels, reduction="none"))
dequantize = _eager(lambda q, scale, dtype: (q * scale[..., None]).to(getattr(torch, dtype)))
