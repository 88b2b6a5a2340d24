"""Where the slices of an input lie, for kernels that take them by index."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.layout import is_computed, layout_of
from opwright.core.parameters import Array


class Placement(NamedTuple):
    """Slice j of outer row i starts at element `i * outer_pitch + j * pitch`: in memory, or by a layout in C order."""

    layout: Array | None
    pitch: int
    outer_pitch: int


def like(array: Array) -> Array:
    """Something to plan for later, which does not keep the array's memory alive. It must never be read."""
    if is_computed(array):
        return array
    return np.lib.stride_tricks.as_strided(np.empty(1, f"V{array.itemsize}"), array.shape, array.strides).view(
        array.dtype
    )


def _one_stride(array: Array, axes: range, otherwise: int) -> int | None:
    """If these axes step through memory as one would. `otherwise` is for those with a single position."""
    steps = [(array.shape[axis], array.strides[axis]) for axis in axes if array.shape[axis] > 1]
    if any(outer != size * stride for (_, outer), (size, stride) in pairwise(steps)):
        return None
    return steps[-1][1] if steps else otherwise


def placement(array: Array, axis: int, *, packed: bool = False, stacked: bool = False) -> Placement:
    """Slices that are each dense need no layout, unless they are not `packed` end to end or `stacked` evenly.

    That is, with one pitch through all the outer rows. Each matters only if asked for.
    """
    axis, item = axis % array.ndim, array.itemsize
    rows, inner = array.shape[axis], math.prod(array.shape[axis + 1 :])
    if not array.flags.c_contiguous and array.dtype.isnative and not is_computed(array):
        step = _one_stride(array, range(axis + 1, array.ndim), item)
        pitch, outer_pitch = array.strides[axis] if rows > 1 else inner * item, _one_stride(array, range(axis), 0)
        fits = step == item and not (packed and pitch != inner * item) and not (stacked and outer_pitch != rows * pitch)
        if fits and outer_pitch is not None and not pitch % item and not outer_pitch % item:
            return Placement(None, pitch // item, outer_pitch // item)
    return Placement(layout_of(array), inner, rows * inner)
