import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops import Box, Copy, Line, Track
from opwright.ops.layout.shared import distinct_axes

T = DTypeVar("all")

Integers = tuple[int, ...]

# Each axis doubles the number of boxes.
_MOST_AXES = 8


def _shifts(x: Spec, shift: Integers, axis: Integers) -> dict[int, int]:
    if len(axis) > _MOST_AXES:
        raise ShapeError("axis", f"is {axis}", f"at most {_MOST_AXES} axes")
    if len(shift) not in (1, len(axis)):
        raise ShapeError("shift", f"is {shift}", f"an integer, or one for each of the {len(axis)} in axis")
    return dict(zip(distinct_axes(x, axis, "axis"), itertools.cycle(shift)))


def _shape(x: Spec, shift: Integers, axis: Integers) -> Shape:
    _shifts(x, shift, axis)
    return x.shape


def _stretches(axis: int, size: int, shift: int) -> list[Track]:
    """What moves on, and what comes round to the start."""
    shift %= size or 1
    tracks = Track(size - shift, Line(axis), Line(axis, shift)), Track(shift, Line(axis, size - shift), Line(axis))
    return [track for track in tracks if track.size]


def _lower(x: Spec, y: Spec, shift: Integers, axis: Integers) -> Copy:
    shifts = _shifts(x, shift, axis)
    choices = (_stretches(each, size, shifts.get(each, 0)) for each, size in enumerate(x.sizes))
    return Copy((x,), (y,), tuple(map(Box, itertools.product(*choices))))


def _gradient(grad: Any, shift: Integers, axis: Integers) -> Any:
    return roll(grad, shift=tuple(-each for each in shift), axis=axis)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=lambda x, shift, axis: np.roll(x, shift, axis) if axis else x,
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([1, 2, 3, 4], shift=1, axis=0, gives=[4, 1, 2, 3]),
        example([[1, 2, 3], [4, 5, 6]], shift=(1, -1), axis=(0, 1), gives=[[5, 6, 4], [2, 3, 1]]),
        case((3, 2, 37), shift=(-4, 9), axis=(0, -1)),
        refused([1, 2], shift=(1, 1), axis=0, raises=ShapeError),
        refused([1, 2], shift=1, axis=(0, -1), raises=ShapeError),
    ],
)
def roll(x: ArrayLike, *, shift: int | tuple[int, ...], axis: int | tuple[int, ...], out: Array | None = None) -> Array:
    """Copy x with its elements moved `shift` places on along `axis`. Those that pass the end come round to the start.

    `axis` may name up to 8 axes, each once. `shift` is one integer for all of them, or one for each.
    """
