"""Finding elements in a tensor of any strides, so that no input is copied."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import triton
import triton.language as tl

from opwright.backends.cuda.runtime.launch import compiled_in
from opwright.backends.meta import Meta
from opwright.backends.parts import paired
from opwright.core.symbols import greater
from opwright.loops.layout import dense_strides

Layout = tuple[Any, ...]
"""A stride and a size for each axis from the innermost out. The outermost needs no size."""


def strides_of(tensor: Meta) -> list[int]:
    """In elements."""
    return dense_strides(tensor.shape, 1) if tensor.is_dense else [each // tensor.itemsize for each in tensor.strides]


def layout_of(tensor: Meta, axes: Sequence[int] | None = None) -> Layout:
    """The layout of these axes, by default all, with those merged that follow on in memory."""
    words, strides = list[int](), strides_of(tensor)
    for axis in reversed(range(tensor.ndim) if axes is None else axes):
        stride, size = strides[axis], tensor.shape[axis]
        if words and stride == words[-2] * words[-1]:
            words[-1] *= size
        elif size > 1:
            words += stride, size
    # With no axis left, a stride of 0 tells Triton that the offset keeps a pointer's alignment.
    return tuple(map(compiled_in, words[:-1] or [0]))


def slice_layout(tensor: Meta, axis: int) -> Layout:
    """The layout of one position along `axis`."""
    return layout_of(tensor, [each for each in range(tensor.ndim) if each != axis])


def layouts_around(tensor: Meta, axis: int) -> tuple[Layout, Any, Layout]:
    """The outer layout, the axis's stride and the inner layout."""
    stride = compiled_in(strides_of(tensor)[axis])
    return layout_of(tensor, range(axis)), stride, layout_of(tensor, range(axis + 1, tensor.ndim))


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements of memory lie from the first to the last, if there are any. PyTorch has no negative strides."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def reach_of(*tensors: Meta) -> int:
    """A bound on the positions in these tensors and on their offsets."""
    spans = [span(each.shape, strides_of(each)) for each in tensors if not each.is_dense]
    return greater(0, *[each.size for each in tensors], *spans)


def bits_model(tensor: Meta) -> Meta:
    """Of what `as_bits` and `movable` give."""
    tensor = paired(tensor) if tensor.itemsize == 16 else tensor
    return Meta(tensor.shape, np.dtype(f"i{tensor.itemsize}"), None if tensor.is_dense else tensor.strides)


@triton.jit
def offset(position: tl.tensor, layout: tl.tuple) -> tl.tensor:
    """Where the element at this position in C order lies."""
    total = position * 0
    for axis in tl.static_range(len(layout) // 2):
        total += position % layout[2 * axis + 1] * layout[2 * axis]
        position = position // layout[2 * axis + 1]
    return total + position * layout[len(layout) - 1]
