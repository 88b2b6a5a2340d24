"""A map over lines, along which each operand is contiguous or constant: slices of rows, and most broadcasts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends.cpu.elementwise.map_loop import InnerLoop
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.layout.strided import axis_table, memory_strides
from opwright.backends.cpu.runtime.jobs import round_up
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta
from opwright.loops import Map
from opwright.loops.layout import dense_strides

EVALUATE_PLANES = Variant("elementwise.map_planes_kernel.evaluate")
VECTOR_ROOM = 256
"""The most bytes that the inner loop takes from an operand at once."""

# Fewer positions than this do not repay finding a plane's operands.
_LEAST_PLANE = 512


class Planes(NamedTuple):
    """After these come the words of each `Operand`, then the constants."""

    evaluate: int
    loop: int
    operands: int
    lanes: int
    log_bits: int
    columns: int
    lines: int


class Operand(NamedTuple):
    place: int
    step: int
    pitch: int
    axes: Address
    """A table that gives where each line starts."""


class _Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """One for each operand."""


def _strides_over(shape: tuple[int, ...], array: Meta) -> Sequence[int] | None:
    """None if the operand cannot be read where it lies."""
    if memory_strides(array) is None or not array.dtype.isnative:
        return None
    if array.size == 1:
        return [0] * len(shape)
    if array.size < math.prod(shape) or array.shape == shape:
        return array.broadcast_to(shape).strides
    return dense_strides(shape, array.itemsize) if array.is_dense else None


def _joint_axes(shape: tuple[int, ...], strides: Sequence[Sequence[int]], most_columns: int) -> list[_Axis]:
    """The fewest that suit every operand, from the innermost out."""
    axes: list[_Axis] = []
    for size, *steps in reversed([each for each in zip(shape, *strides, strict=True) if each[0] > 1]):
        follows = axes and steps == [axes[-1].size * step for step in axes[-1].strides]
        if follows and (len(axes) > 1 or axes[0].size < most_columns):
            axes[-1] = _Axis(axes[-1].size * size, axes[-1].strides)
        else:
            axes.append(_Axis(size, tuple(steps)))
    return axes


def planes_layout(loop: Map, inputs: Sequence[Meta], most_columns: int) -> Words | None:
    """A layout like `map_layout`'s, or None where spans do better."""
    if loop.lag or loop.repeat != (1, 1) or loop.size < 4 * _LEAST_PLANE or not inputs:
        return None
    strides = [each for array in inputs if (each := _strides_over(loop.shape, array)) is not None]
    axes = _joint_axes(loop.shape, strides, most_columns) if len(strides) == len(inputs) else []
    if len(axes) < 2 or axes[0].size * axes[1].size < _LEAST_PLANE:
        return None
    columns, steps = axes[0]
    if any(step not in (0, array.itemsize) for step, array in zip(steps, inputs, strict=True)):
        return None
    names = [spec.name for spec in loop.inputs]
    inner = InnerLoop(loop, {name for name, step in zip(names, steps, strict=True) if not step})
    if columns < inner.lanes:
        return None
    # A line's last vector overlaps the one before. That work is worth repeating only to save a cheap map a gather.
    if 8 * round_up(columns, inner.lanes) > 9 * columns and (
        all(array.is_dense for array in inputs) or any(node.kind == "function" for node in loop.value.walk())
    ):
        return None
    places = [names.index(name) for name, _ in inner.reads]
    tables = [axis_table([(size, each[place]) for size, each in axes[1:]]) for place in places]
    words = [
        *Planes(
            EVALUATE_PLANES.address(),
            inner.variant.address(),
            len(places),
            inner.lanes,
            loop.log_bits,
            columns,
            axes[1].size,
        )
    ]
    for place, table in zip(places, tables, strict=True):
        words += Operand(place, steps[place], axes[1].strides[place], table)
    return Words(words, inner.constants)
