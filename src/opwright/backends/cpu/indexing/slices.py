"""Where the slices of an input lie, for kernels that take them by index."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from opwright.backends.cpu.layout import copy
from opwright.backends.cpu.layout.strided import grain_of, is_computed, layout_of
from opwright.backends.cpu.machine import L2_BYTES, MEMORY_RUN_BYTES
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater
from opwright.loops.layout import Reshape

_BYTES_PER_INDEX = 32


class Placement(NamedTuple):
    """Slice j of outer row i starts at element `i * outer_pitch + j * pitch`: in memory, or by a layout in C order."""

    layout: Address
    pitch: int
    outer_pitch: int


def copier(model: Meta, spec: Spec) -> Callable[[Array], Array]:
    """A function that makes a dense copy, in native byte order, of an array like this one."""
    fill, new_dense = copy.prepare(Reshape(spec, spec), [model], None), allocator_for(spec.sizes, spec.dtype.numpy)

    def copied(array: Array) -> Array:
        fill(array, dense := new_dense())
        return dense

    return copied


def reread(
    model: Meta, spec: Spec, axis: int, count: int, most_bytes: int = 0
) -> tuple[Meta, Callable[[Array], Array]]:
    """For an input from which `count` slices are taken by index: what to plan for, and how to get it.

    Gathering a slice that is not dense costs several times what copying it does. So such an input is first copied, if
    it is small and at least half as many slices are taken as it has. A long slice that has its cache lines to itself
    costs less, so there it takes twice as many.
    """
    if placement(model, axis).layout is not None:
        is_small = spec.nbytes <= greater(most_bytes, 4 * L2_BYTES, _BYTES_PER_INDEX * count)
        _, slices, inner = spec.around(axis)
        are_cheap = inner * model.itemsize >= MEMORY_RUN_BYTES and not grain_of(model)
        if is_small and (count >= 2 * slices if are_cheap else 2 * count >= slices):
            return Meta(spec.sizes, spec.dtype.numpy), copier(model, spec)
    return model, lambda array: array


def _one_stride(model: Meta, axes: range, otherwise: int) -> int | None:
    """If these axes step through memory as one would. `otherwise` is for those with a single position."""
    steps = [(model.shape[axis], model.strides[axis]) for axis in axes if model.shape[axis] > 1]
    if any(outer != size * stride for (_, outer), (size, stride) in pairwise(steps)):
        return None
    return steps[-1][1] if steps else otherwise


def placement(model: Meta, axis: int, *, packed: bool = False, stacked: bool = False) -> Placement:
    """Slices that are each dense, and evenly spaced, need no layout.

    A kernel may also ask that they be `packed` end to end, or `stacked`, with one pitch through all the outer rows.
    """
    axis, item = axis % model.ndim, model.itemsize
    rows, inner = model.shape[axis], math.prod(model.shape[axis + 1 :])
    if not model.is_dense and model.dtype.isnative and not is_computed(model):
        pitch = model.strides[axis] if rows > 1 else inner * item
        outer_pitch = _one_stride(model, range(axis), 0)
        are_dense = _one_stride(model, range(axis + 1, model.ndim), item) == item
        if are_dense and outer_pitch is not None and not pitch % item and not outer_pitch % item:
            suits = not (packed and pitch != inner * item) and not (stacked and outer_pitch != rows * pitch)
            if suits:
                return Placement(layout=None, pitch=pitch // item, outer_pitch=outer_pitch // item)
    return Placement(layout=layout_of(model), pitch=inner, outer_pitch=rows * inner)
