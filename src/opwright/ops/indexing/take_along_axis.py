from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.pairing import other_axes
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.loops.indexing import TakeAlong
from opwright.ops.gradients import Zeros, counting
from opwright.ops.groups.index_add import index_add
from opwright.ops.indexing.shared import draw_indices
from opwright.ops.layout.shared import possible

T = DTypeVar("all")


def _shape(x: Spec, indices: Spec, axis: int) -> Shape:
    x.length(axis)
    count = indices.length(axis)
    if x.shape is None or indices.shape is None:
        rank = len(x.shape or indices.shape or ())
        return Spec((None,) * rank, x.dtype).replacing(axis, count) if rank else None
    pairs = list(zip(x.replacing(axis, 1) or (), indices.with_rank(len(x.shape)), strict=True))
    if any(own not in (None, 1) and other not in (None, 1, own) for own, other in pairs):
        raise ShapeError(
            "indices", f"has shape {indices.shape}", f"one that broadcasts with x's, {x.shape}, but for axis {axis}"
        )
    return possible([own if other == 1 or own not in (None, 1) else other for own, other in pairs], "indices")


def _oracle(x: Array, indices: Array, axis: int, call: Call) -> Any:
    shape = call.outputs[0].sizes
    places = [each % max(size, 1) for each, size in zip(np.indices(shape), x.shape, strict=True)]
    places[axis] = np.broadcast_to(indices, shape).astype(np.int64)
    return x[tuple(places)]


def _gradient(grad: Any, indices: Any, axis: int, call: Call, zeros: Zeros) -> Any:
    x, flat = call.arguments["x"], (call.outputs[0].size,)
    origins = take_along_axis(counting(x.size, zeros).reshape(x.sizes), indices, axis=axis)
    return index_add(zeros(Spec((x.size,), x.dtype)), origins.reshape(flat), grad.reshape(flat)).reshape(x.sizes)


@operator(
    inputs={
        "x": Input(T, pairing=other_axes),
        "indices": Input(DTypeVar("integers"), draw=draw_indices, categorical=True),
    },
    outputs={"y": T},
    shape=_shape,
    lower=lambda x, indices, y, axis: TakeAlong(x, indices, y, axis % len(y.sizes)),
    oracle=_oracle,
    gradients={"x": _gradient},
    batched=["x", "indices"],
    cases=[
        example([[1, 2], [3, 4]], [[0, 0], [1, 0]], gives=[[1, 1], [4, 3]]),
        case((1, 4, 5), (2, 3, 1), axis=1),
        refused([1, 2], [2], raises=IndexRangeError),
        refused([1, 2], [[0]], raises=ShapeError),
    ],
)
def take_along_axis(x: ArrayLike, indices: ArrayLike, *, axis: int = -1, out: Array | None = None) -> Array:
    """For each index, take the element of x at its position, but at that index along `axis`.

    `indices` has x's rank, and along the other axes the two broadcast. Each is in [0, axis length).
    """
