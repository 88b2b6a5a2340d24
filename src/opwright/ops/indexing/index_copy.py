from typing import Any

from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.pairing import other_axes
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.loops.indexing import PutAlong
from opwright.ops.gradients import Zeros
from opwright.ops.indexing.put_along_axis import surviving
from opwright.ops.indexing.shared import draw_indices, shape_of_updated

T = DTypeVar("all")


def _oracle(x: Array, indices: Array, updates: Array, axis: int) -> Array:
    y = x.copy()
    for place, index in enumerate(indices):
        y.swapaxes(0, axis)[index] = updates.swapaxes(0, axis)[place]
    return y


def _x_gradient(grad: Any, indices: Any, axis: int, call: Call, zeros: Zeros) -> Any:
    return index_copy(grad, indices, zeros(call.arguments["updates"]), axis=axis)


@operator(
    inputs={
        "x": Input(T, pairing=other_axes),
        "indices": Input(DTypeVar("integers"), draw=draw_indices, categorical=True),
        "updates": T,
    },
    outputs={"y": T},
    shape=shape_of_updated,
    lower=lambda x, indices, updates, axis: PutAlong(x, indices, updates, axis % len(x.sizes)),
    oracle=_oracle,
    gradients={"x": _x_gradient, "updates": surviving},
    batched=["x", "updates"],
    cases=[
        example([1, 2, 3], [2, 0, 2], [10, 20, 30], gives=[20, 2, 30]),
        case((3, 6, 5), (7,), (3, 7, 5), axis=-2),
        refused([1, 2, 3], [-1], [1], raises=IndexRangeError),
        refused([1, 2, 3], [0], [1, 1], raises=ShapeError),
    ],
)
def index_copy(
    x: ArrayLike, indices: ArrayLike, updates: ArrayLike, *, axis: int = 0, out: Array | None = None
) -> Array:
    """Copy x, with slice j of `updates` in place of slice `indices[j]` along `axis`. The last duplicate wins.

    `indices` is 1-D, each in [0, axis length). `updates` has x's shape, but `len(indices)` along `axis`.
    On the CPU, `out=x` for a contiguous x touches only the slices named.
    """
