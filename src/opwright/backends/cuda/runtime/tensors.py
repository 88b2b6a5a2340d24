"""What steps do with tensors, or with their stand-ins, besides launching kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from opwright.backends.cpu.runtime.rehearsal import first_word, in_python
from opwright.core.parameters import Array

Tensor = Any

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_MOVABLE = {*_INTEGERS.values(), torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64}


def replayed(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that runs in every replay, on real tensors and integers. It must close over no size."""
    return partial(in_python, function)


contiguous, view, zero = map(replayed, (torch.Tensor.contiguous, torch.Tensor.view, torch.Tensor.zero_))


@replayed
def copy_into(out: Tensor, source: Tensor) -> None:
    """Unseen by autograd."""
    out.copy_(source.detach() if source.requires_grad else source)


@replayed
def new_tensor(beside: Tensor, shape: int | tuple[int, ...], dtype: Any = None) -> Tensor:
    """On the other's device, and by default of its dtype."""
    return beside.new_empty(shape, dtype=dtype)


@replayed
def new_filled(beside: Tensor, shape: tuple[int, ...], value: int, dtype: Any) -> Tensor:
    return beside.new_full(shape, value, dtype=dtype)


@replayed
def paired(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _as_bits(tensor: Tensor) -> Tensor:
    """A view as integers of the same width. Elements of 16 bytes become a last axis of two."""
    if tensor.element_size() == 16:
        tensor = torch.view_as_real(tensor)
    return tensor.view(_INTEGERS[tensor.element_size()])


as_bits = replayed(_as_bits)


@replayed
def movable(tensor: Tensor) -> Tensor:
    """The tensor if kernels copy its dtype bit for bit, and otherwise its bits. A view takes a third of a launch."""
    return tensor if tensor.dtype in _MOVABLE else _as_bits(tensor)


def integer_from(function: Callable[..., Any], *arguments: Any) -> int:
    """`int(function(*arguments))`, which a rehearsal gets as a symbol. What comes before it may then run again."""
    return first_word(in_python(_as_word, function, *arguments))


def _as_word(function: Callable[..., Any], *arguments: Any) -> Array:
    return np.array([int(function(*arguments))], np.int64)
