from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import is_integer
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call
from opwright.core.pairing import unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops import Gather
from opwright.ops.gradients import Zeros
from opwright.ops.indexing.shared import axis_length, draw_indices

T = DTypeVar("all")


def _shape(x: Spec, indices: Spec, axis: int) -> Shape:
    x.length(axis)
    return None if indices.shape is None else x.replacing(axis, *indices.shape)


def _lower(x: Spec, indices: Spec, axis: int) -> Gather:
    return Gather(x, indices, axis)


def _oracle(x: Array, indices: Array, axis: int) -> Any:
    place: Any = (*[slice(None)] * (axis % x.ndim), indices.astype(np.int64))
    return x[place]


def _gradient(grad: Any, indices: Any, axis: int, call: Call, zeros: Zeros) -> Any:
    x, named = call.arguments["x"], call.arguments["indices"]
    if len(named.sizes) != 1:
        indices, grad = indices.reshape((named.size,)), grad.reshape(x.replacing(axis, named.size))
    if x.dtype.kind == "float" and is_integer(x.sizes[axis]):  # It is quicker, as it has no zeros to copy.
        return ow.group_reduce(grad, indices, size=x.sizes[axis], axis=axis)
    return ow.index_add(zeros(x), indices, grad, axis=axis)


@operator(
    inputs={
        "x": Input(T, pairing=unpaired),
        "indices": Input(DTypeVar("integers"), draw=draw_indices, groups=axis_length),
    },
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([10, 20, 30], [2, 0, 2], gives=[30, 10, 30]),
        example([[1, 2], [3, 4]], [[1], [0]], axis=1, gives=[[[2], [1]], [[4], [3]]]),
        case((5,), (40,)),
        case((5, 3), ()),
        case((5, 3), (0,)),
        case((9, 37), (4, 5)),
        case((3, 6, 5), (4,), axis=-2),
        refused([1, 2, 3], [0, 3], raises=IndexRangeError),
        refused([1, 2, 3], [-1], raises=IndexRangeError),
        refused([1, 2, 3], [0.0], raises=DTypeError),
        refused([1, 2, 3], [0], axis=1, raises=ShapeError),
    ],
)
def gather(x: ArrayLike, indices: ArrayLike | SortedIds, *, axis: int = 0, out: Array | None = None) -> Array:
    """Take the slices of x that `indices` names along `axis`.

    `indices` has any rank, and its shape takes the place of that axis. Each is in [0, axis length); a
    negative one is an error, since it is usually padding. It may be a `Groups`. Only bits are moved.
    """
