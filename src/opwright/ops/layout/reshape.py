import math

from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops.layout import Reshape
from opwright.ops.layout.shared import possible

T = DTypeVar("all")


def _shape(x: Spec, shape: tuple[int, ...]) -> Shape:
    if any(size < -1 for size in shape) or shape.count(-1) > 1 or (-1 in shape and 0 in shape):
        raise ShapeError("shape", f"is {shape}", "sizes of 0 or more, or one -1 among sizes of 1 or more")
    given, sizes = math.prod(size for size in shape if size != -1), (None,) if x.shape is None else x.shape
    known = math.prod(size for size in sizes if size is not None)
    exact = None not in sizes or not known
    fits = (-1 in shape or given % known == 0) if not exact else known % given == 0 if -1 in shape else known == given
    if not fits:
        raise ShapeError("shape", f"is {shape}", f"one with as many elements as x, of shape {x.shape}")
    return possible([size if size != -1 else known // given if exact else None for size in shape], "shape")


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=lambda x, y: Reshape(x, y),
    oracle=lambda x, shape: x.reshape(shape),
    gradients={"x": lambda grad, call: grad.reshape(call.arguments["x"].sizes)},
    cases=[
        example([[1, 2, 3], [4, 5, 6]], shape=(-1, 2), gives=[[1, 2], [3, 4], [5, 6]]),
        example([[7]], shape=(), gives=7),
        case((4, 3, 5), shape=(6, -1)),
        refused([1, 2, 3], shape=(2, -1), raises=ShapeError),
        refused([1, 2, 3], shape=(-1, -1), raises=ShapeError),
    ],
)
def reshape(x: ArrayLike, *, shape: int | tuple[int, ...], out: Array | None = None) -> Array:
    """Copy x's elements, in C order, into another shape. One size may be -1, for whatever is left."""
