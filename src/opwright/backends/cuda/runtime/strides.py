"""Finding elements in a tensor of any strides, so that no input is copied."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from opwright.backends.cuda.runtime.launch import compiled_in

Tensor = Any
Layout = tuple[Any, ...]
"""A stride and a size for each axis from the innermost out. The outermost needs no size."""

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_MOVABLE = {*_INTEGERS.values(), torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64}


def layout_of(tensor: Tensor, axes: Sequence[int] | None = None) -> Layout:
    """The layout of these axes, by default all, with those merged that follow on in memory."""
    words: list[int] = []
    for axis in reversed(range(tensor.dim()) if axes is None else axes):
        stride, size = tensor.stride(axis), tensor.size(axis)
        if words and stride == words[-2] * words[-1]:
            words[-1] *= size
        elif size > 1:
            words += stride, size
    # With no axis left, a stride of 0 tells Triton that the offset keeps a pointer's alignment.
    return tuple(map(compiled_in, words[:-1] or [0]))


def slice_layout(tensor: Tensor, axis: int) -> Layout:
    """The layout of one position along `axis`."""
    return layout_of(tensor, [each for each in range(tensor.dim()) if each != axis])


def layouts_around(tensor: Tensor, axis: int) -> tuple[Layout, Any, Layout]:
    """The outer layout, the axis's stride and the inner layout."""
    stride = compiled_in(tensor.stride(axis))
    return layout_of(tensor, range(axis)), stride, layout_of(tensor, range(axis + 1, tensor.dim()))


def span(tensor: Tensor) -> int:
    """How many elements of memory lie from the first to the last. PyTorch has no negative strides."""
    if tensor.is_contiguous():
        return int(tensor.numel())
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def model_of(tensor: Tensor) -> Tensor:
    """Its shape and strides without its memory, which a plan must not keep alive."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def reach_of(*tensors: Tensor) -> int:
    """A bound on the positions in these tensors and on their offsets."""
    return max((max(span(tensor), tensor.numel()) for tensor in tensors), default=0)


def as_bits(tensor: Tensor) -> Tensor:
    """A view as integers of the same width. Elements of 16 bytes become a last axis of two."""
    if tensor.element_size() == 16:
        tensor = torch.view_as_real(tensor)
    return tensor.view(_INTEGERS[tensor.element_size()])


def movable(tensor: Tensor) -> Tensor:
    """The tensor if kernels copy its dtype bit for bit, and otherwise its bits. A view takes a third of a launch."""
    return tensor if tensor.dtype in _MOVABLE else as_bits(tensor)


@triton.jit
def offset(position: tl.tensor, layout: tl.tuple) -> tl.tensor:
    """Where the element at this position in C order lies."""
    total = position * 0
    for axis in tl.static_range(len(layout) // 2):
        total += position % layout[2 * axis + 1] * layout[2 * axis]
        position = position // layout[2 * axis + 1]
    return total + position * layout[len(layout) - 1]
