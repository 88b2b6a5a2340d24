from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops.layout import Copy, Line, Track
from opwright.ops.layout.shared import distinct_axes, one_box

T = DTypeVar("all")


def _order(x: Spec, axes: tuple[int, ...] | None) -> tuple[int, ...]:
    if axes is None:
        return tuple(reversed(range(len(x.sizes))))
    if x.shape is not None and len(axes) != len(x.shape):
        raise ShapeError("axes", f"is {axes}", f"each of x's {len(x.shape)} axes once")
    return distinct_axes(Spec(x.with_rank(len(axes)), x.dtype, x.name), axes)


def _shape(x: Spec, axes: tuple[int, ...] | None) -> Shape:
    return None if x.shape is None and axes is None else tuple(x.length(axis) for axis in _order(x, axes))


def _lower(x: Spec, y: Spec, axes: tuple[int, ...] | None) -> Copy:
    return one_box(x, y, [Track(x.sizes[axis], Line(axis), Line(place)) for place, axis in enumerate(_order(x, axes))])


def _gradient(grad: Any, axes: tuple[int, ...] | None, call: Call) -> Any:
    order = _order(call.arguments["x"], axes)
    return transpose(grad, axes=tuple(map(order.index, range(len(order)))))


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=lambda x, axes: np.transpose(x, axes),
    gradients={"x": _gradient},
    cases=[
        example([[1, 2, 3], [4, 5, 6]], gives=[[1, 4], [2, 5], [3, 6]]),
        case((2, 3, 4, 5), axes=(2, 0, -1, 1)),
        refused([[1]], axes=(0,), raises=ShapeError),
        refused([[1]], axes=(1, -1), raises=ShapeError),
    ],
)
def transpose(x: ArrayLike, *, axes: tuple[int, ...] | None = None, out: Array | None = None) -> Array:
    """Copy x with its axes in another order, by default reversed. Axis i of the result is axis `axes[i]` of x."""
