from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops import Stack

T = DTypeVar("all")


def _shape(xs: tuple[Spec, ...], axis: int) -> Shape:
    shape: Shape = None
    for x in xs:
        shape = x.matching(shape, "the shape of the tensors before it")
    if shape is None:
        return None
    rank = len(shape) + 1
    if not -rank <= axis < rank:
        raise ShapeError("axis", f"is {axis}", f"{-rank} to {rank - 1} for a result of rank {rank}")
    return (*shape[: axis % rank], len(xs), *shape[axis % rank :])


def _lower(xs: tuple[Spec, ...], y: Spec, axis: int) -> Stack:
    return Stack(xs, y, axis)


def _oracle(xs: tuple[Array, ...], axis: int) -> Array:
    return np.stack(xs, axis)


def _gradient(grad: Any, axis: int) -> Any:
    return ow.unpack(grad, axis=axis)


@operator(
    inputs={"xs": Input(T, presence="dynamic")},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"xs": _gradient},
    batched=["xs"],
    cases=[
        example([[1, 4], [2, 5], [3, 6]], axis=1, gives=[[1, 2, 3], [4, 5, 6]]),
        case([()] * 3),
        case([(0, 2)] * 2, axis=1),
        case([(70,)] * 3, axis=-1),
        case([(37,)] * 19, axis=1),
        case([(5, 41)] * 3, axis=1),
        refused([], raises=ShapeError),
        refused([[1], [1, 2]], raises=ShapeError),
        refused([[1], [2]], axis=2, raises=ShapeError),
        refused([np.ones(1, "int8"), np.ones(1, "uint8")], raises=DTypeError),
    ],
)
def pack(xs: Sequence[ArrayLike], *, axis: int = 0, out: Array | None = None) -> Array:
    """Join tensors of one shape and dtype along a new axis, which undoes `unpack`. Only bits are moved."""
