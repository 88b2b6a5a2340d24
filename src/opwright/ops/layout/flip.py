from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops.layout import Copy, Line, whole_tracks
from opwright.ops.layout.shared import distinct_axes, one_box

T = DTypeVar("all")


def _axes(x: Spec, axis: tuple[int, ...] | None) -> Sequence[int]:
    if axis is None:
        return range(len(x.shape or ()))
    return distinct_axes(x, axis, "axis")


def _shape(x: Spec, axis: tuple[int, ...] | None) -> Shape:
    _axes(x, axis)
    return x.shape


def _lower(x: Spec, y: Spec, axis: tuple[int, ...] | None) -> Copy:
    tracks = list(whole_tracks(x.sizes))
    for each in _axes(x, axis):
        tracks[each] = tracks[each]._replace(source=Line(each, x.sizes[each] - 1, -1))
    return one_box(x, y, tracks)


def _gradient(grad: Any, axis: tuple[int, ...] | None) -> Any:
    return flip(grad, axis=axis)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=lambda x, axis: np.flip(x, axis),
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([[1, 2], [3, 4]], gives=[[4, 3], [2, 1]]),
        case((3, 2, 37), axis=(0, -1)),
        refused([1, 2], axis=(0, -1), raises=ShapeError),
    ],
)
def flip(x: ArrayLike, *, axis: int | tuple[int, ...] | None = None, out: Array | None = None) -> Array:
    """Copy x with the order along these axes reversed, by default along all."""
