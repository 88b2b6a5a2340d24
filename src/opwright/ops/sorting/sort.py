"""`sort`, and the places that give it."""

from math import nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.open_sizes import surely
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops.sorting import MOST_WIDE_PLACES, Sort
from opwright.ops.gradients import Zeros
from opwright.ops.sorting.shared import ORDERED

_CASES = [
    case((2, 0)),
    case((3, 21, 2), axis=1, descending=True),
    case((2, 300)),
    refused([1, 2], axis=1, raises=ShapeError),
    refused([1j], raises=DTypeError),
]


def _shape(x: Spec, axis: int) -> Shape:
    x.length(axis)
    return x.shape


def _places_shape(x: Spec, axis: int) -> Shape:
    length = x.length(axis)
    if length is not None and x.dtype.size == 8 and surely(length > MOST_WIDE_PLACES):
        raise ShapeError("x", f"has shape {x.shape}", f"at most 2**32 elements of 8 bytes along axis {axis}")
    return x.shape


def _ranks(x: Array) -> Array:
    return np.unique(x, return_inverse=True)[1].reshape(x.shape)


def _places_oracle(x: Array, axis: int, descending: bool) -> Array:
    return (-_ranks(x) if descending else _ranks(x)).argsort(axis, kind="stable")


def _oracle(x: Array, axis: int, descending: bool) -> Array:
    ranks = 2 * _ranks(x) - (np.signbit(x) if x.dtype.kind == "f" else 0)
    return np.take_along_axis(x, (-ranks if descending else ranks).argsort(axis), axis)


def _gradient(grad: Any, x: Any, axis: int, descending: bool, call: Call, zeros: Zeros) -> Any:
    places = argsort(x, axis=axis, descending=descending)
    return ow.put_along_axis(zeros(call.arguments["x"]), places, grad, axis=axis)


@operator(
    inputs={"x": ORDERED},
    outputs={"y": ORDERED},
    shape=_shape,
    lower=lambda x, axis, descending: Sort(x, axis % len(x.sizes), descending, gives_places=False),
    oracle=_oracle,
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([3, nan, -1, 2], gives=[-1, 2, 3, nan]),
        example([[1, 4], [3, 2]], axis=0, descending=True, gives=[[3, 4], [1, 2]]),
        *_CASES,
    ],
)
def sort(x: ArrayLike, *, axis: int = -1, descending: bool = False) -> Array:
    """The elements of x in order along `axis`, with their bits unchanged.

    NaN and NaT count as greater than any number, and -0.0 as less than 0.0.
    """


@operator(
    inputs={"x": ORDERED},
    outputs={"indices": DTypeVar("int64")},
    shape=_places_shape,
    lower=lambda x, axis, descending: Sort(x, axis % len(x.sizes), descending, gives_places=True),
    oracle=_places_oracle,
    batched=["x"],
    cases=[
        example([3, nan, 0.0, -0.0, 3], gives=[2, 3, 0, 4, 1]),
        example([3, nan, 0.0, -0.0, 3], descending=True, gives=[1, 0, 4, 2, 3]),
        *_CASES,
    ],
)
def argsort(x: ArrayLike, *, axis: int = -1, descending: bool = False) -> Array:
    """The indices that put x in order along `axis`.

    It is stable in both directions: equal elements keep their order. Both zeros are equal, and so are all NaNs, which
    like NaT count as greater than any number.
    """
