import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops.layout import NOWHERE, Copy, Line, Track
from opwright.ops.layout.shared import one_box, possible
from opwright.ops.reductions.sum_to import sum_to

T = DTypeVar("all")


def _shape(x: Spec, shape: tuple[int, ...]) -> Shape:
    sizes = x.shape or ()
    pairs = zip(reversed(sizes), reversed(shape), strict=False)
    if len(sizes) > len(shape) or any(size not in (None, 1, wanted) for size, wanted in pairs):
        raise ShapeError("shape", f"is {shape}", f"one that ends like x's, {x.shape}, wherever that is not 1")
    return possible(shape, "shape")


def _lower(x: Spec, y: Spec) -> Copy:
    added = len(y.sizes) - len(x.sizes)
    lines = [NOWHERE] * added + [NOWHERE if size == 1 else Line(axis) for axis, size in enumerate(x.sizes)]
    return one_box(x, y, [Track(y.sizes[axis], line, Line(axis)) for axis, line in enumerate(lines)])


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=lambda x, shape: np.broadcast_to(x, shape),
    gradients={"x": lambda grad, call: sum_to(grad, shape=call.arguments["x"].sizes)},
    cases=[
        example([[1], [2]], shape=(2, 3), gives=[[1, 1, 1], [2, 2, 2]]),
        example(7, shape=3, gives=[7, 7, 7]),
        case((3, 1), shape=(2, 3, 37)),
        refused([1, 2], shape=(2, 3), raises=ShapeError),
    ],
)
def broadcast_to(x: ArrayLike, *, shape: NonNegative | tuple[NonNegative, ...], out: Array | None = None) -> Array:
    """Repeat x along its axes of size 1, and along new leading ones, into a new array of this shape."""
