"""Where the slices of an input lie, for kernels that take them by index."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.strided import is_computed, layout_of
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.layout import Reshape

_SMALL_BYTES, _BYTES_PER_INDEX = 4 << 20, 32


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


def copier(model: Array, spec: Spec) -> Callable[[Array], Array]:
    """A function that makes a dense copy, in native byte order, of an array like this one."""
    fill, new_dense = copy.prepare(Reshape(spec, spec), [model], None), allocator_for(spec.sizes, spec.dtype.numpy)

    def copied(array: Array) -> Array:
        fill(array, dense := new_dense())
        return dense

    return copied


def reread(
    array: Array, spec: Spec, axis: int, count: int, most_bytes: int = 0
) -> tuple[Array, Callable[[Array], Array]]:
    """For an input from which `count` slices are taken by index: what to plan for, and how to get it.

    Gathering a slice that is not dense costs several times what copying it does. So such an input is first copied, if
    it is small and at least half as many slices are taken as it has.
    """
    small = spec.nbytes <= max(most_bytes, _SMALL_BYTES, _BYTES_PER_INDEX * count)
    if not small or 2 * count < spec.sizes[axis] or placement(array, axis).layout is None:
        return array, lambda array: array
    return np.empty(spec.sizes, spec.dtype.numpy), copier(array, spec)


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
