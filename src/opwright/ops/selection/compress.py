from typing import Any

from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops.selection import Compress
from opwright.ops.gradients import Zeros

T = DTypeVar("all")


def _shape(x: Spec, condition: Spec, axis: int | None) -> Shape:
    if axis is None:
        condition.matching(x.shape, "x's, since axis is None")
        return (None,)
    condition.matching((x.length(axis),), f"one for each slice of x along axis {axis}")
    return x.replacing(axis, None)


def _lower(x: Spec, condition: Spec, axis: int | None) -> Compress:
    return Compress(x, condition, axis)


def _oracle(x: Array, condition: Array, axis: int | None) -> Any:
    return x[condition] if axis is None else x.swapaxes(0, axis)[condition].swapaxes(0, axis)


def _gradient(grad: Any, condition: Any, axis: int | None, call: Call, zeros: Zeros) -> Any:
    """Each slice takes its own of `grad`, or the zeros put before those. No size here depends on the data."""
    x, kept = call.arguments["x"], condition.reshape((-1,))
    blank = zeros(Spec(call.outputs[0].replacing(axis or 0, 1), x.dtype))
    slices = ow.gather(
        ow.concat([blank, grad], axis=axis or 0), ow.multiply(ow.cumsum(kept, axis=0), kept), axis=axis or 0
    )
    return slices.reshape(x.sizes) if axis is None else slices


@operator(
    inputs={"x": T, "condition": DTypeVar("bool")},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"x": _gradient},
    cases=[
        example([[1, 2], [3, 4]], [[True, False], [True, True]], gives=[1, 3, 4]),
        example([[1, 2], [3, 4]], [False, True], axis=1, gives=[[2], [4]]),
        case((0, 3), (3,), axis=1),
        case((5, 0), (5,), axis=0).only("float64"),
        case((3, 67), (3, 67)),
        case((2, 9, 3), (9,), axis=-2),
        refused([1, 2], [True], raises=ShapeError),
        refused([1, 2], [1, 0], raises=DTypeError),
    ],
)
def compress(x: ArrayLike, condition: ArrayLike, *, axis: int | None = None) -> Array:
    """Keep the slices of x along `axis` at which the 1-D `condition` is true.

    With no axis it is `x[condition]`, for a condition of x's shape. Only bits are moved. The size of the result
    depends on the data.
    """
