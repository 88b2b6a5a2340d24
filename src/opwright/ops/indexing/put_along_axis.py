from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.pairing import other_axes
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops.indexing import PutAlong
from opwright.ops.gradients import Zeros, counting, counting_dtype
from opwright.ops.indexing.shared import draw_indices
from opwright.ops.indexing.take_along_axis import take_along_axis

T = DTypeVar("all")


def _shape(x: Spec, indices: Spec, updates: Spec, axis: int) -> Shape:
    known = updates.matching(x.replacing(axis, None), f"x's shape, but for axis {axis}")
    if known is not None and indices.shape is not None:
        sizes = zip(Spec(known, x.dtype).replacing(axis, None) or (), indices.with_rank(len(known)), strict=True)
        expected = Spec(tuple(1 if own == 1 else size for size, own in sizes), x.dtype)
        indices.matching(expected.replacing(axis, updates.length(axis)), "the shape of updates, or 1 along other axes")
    return Spec(known, x.dtype, updates.name).replacing(axis, x.length(axis))


def _oracle(x: Array, indices: Array, updates: Array, axis: int) -> Array:
    y = x.copy()
    for place, index in np.ndenumerate(np.broadcast_to(indices, updates.shape)):
        y[(*place[: axis % x.ndim], index, *place[axis % x.ndim + 1 :])] = updates[place]
    return y


def surviving(grad: Any, indices: Any, axis: int, call: Call, zeros: Zeros) -> Any:
    """The gradient of updates: `grad` at their indices, and zero for those that a later one overwrote."""
    loop = call.lower()
    indices, lines = indices.reshape(loop.index_sizes), Spec(loop.index_sizes, "int32")
    turns = counting(lines.size, zeros).reshape(lines.sizes)
    blank = zeros(Spec(lines.replacing(axis, loop.target.sizes[axis]), counting_dtype(lines.size)))
    last = take_along_axis(put_along_axis(blank, indices, turns, axis=axis), indices, axis=axis)
    return ow.where(ow.equal(last, turns), take_along_axis(grad, indices, axis=axis), 0)


def _x_gradient(grad: Any, indices: Any, axis: int, call: Call, zeros: Zeros) -> Any:
    return put_along_axis(grad, indices, zeros(call.arguments["updates"]), axis=axis)


@operator(
    inputs={
        "x": Input(T, pairing=other_axes),
        "indices": Input(DTypeVar("integers"), draw=draw_indices, categorical=True),
        "updates": T,
    },
    outputs={"y": T},
    shape=_shape,
    lower=lambda x, indices, updates, axis: PutAlong(x, indices, updates, axis % len(x.sizes)),
    oracle=_oracle,
    gradients={"x": _x_gradient, "updates": surviving},
    batched=["x", "indices", "updates"],
    cases=[
        example([[0, 0], [0, 0]], [[1, 0], [1, 1]], [[1, 2], [3, 4]], gives=[[2, 1], [0, 4]]),
        case((3, 5), (3, 7), (3, 7)),
        refused([1, 2], [2], [0], raises=IndexRangeError),
        refused([1, 2], [0], [3, 4], raises=ShapeError),
    ],
)
def put_along_axis(
    x: ArrayLike, indices: ArrayLike, updates: ArrayLike, *, axis: int = -1, out: Array | None = None
) -> Array:
    """Copy x, with each update written at its own position, but at its index along `axis`. The last duplicate wins.

    `updates` has x's shape but for `axis`. `indices` has that shape too, or 1 along other axes. Each is in
    [0, axis length).
    """
