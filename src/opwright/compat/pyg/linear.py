"""PyG's `Linear`, in which most of its layers spend over half of a step once their messages are quick."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn

import opwright as ow
from opwright.arrays.torch import autocast
from opwright.compat.pyg.diverting import Function, is_plain

FEWEST_TERMS = 1 << 21
"""A smaller product gains less than its calls from Python cost."""


@cache
def is_quicker() -> bool:
    """MKL, which PyTorch calls, leaves half of AMD's widest vectors idle. Other libraries suit their CPUs."""
    name = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
    has_wide_vectors = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return bool(torch.backends.mkl.is_available() and name.startswith("AMD") and has_wide_vectors)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear`, by whichever product is quicker."""
    if not _suits(x, weight, bias):
        return functional.linear(x, weight, bias)
    product: Tensor = ow.matmul(x, weight, transpose_x2=True)
    return product if bias is None else product.add_(bias)


def _suits(x: Any, weight: Any, bias: Any) -> bool:
    tensors = (x, weight) if bias is None else (x, weight, bias)
    return (
        is_quicker()
        and all(is_plain(each) and each.dtype is torch.float32 for each in tensors)
        and weight.dim() == 2
        and x.numel() * weight.shape[0] >= FEWEST_TERMS
        # Of a strided batch PyTorch keeps only a copy, so its callers may overwrite x.
        and (x.dim() == 2 or x.is_contiguous())
        and (bias is None or bias.shape == weight.shape[:1])
        and not autocast.is_on_anywhere()
    )


FASTER: dict[Function, Function] = {nn.Linear.forward: lambda self, x: linear(x, self.weight, self.bias)}
