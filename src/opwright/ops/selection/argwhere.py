from math import nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.loops.selection import Coordinates


def _shape(x: Spec) -> Shape:
    return None, None if x.shape is None else len(x.shape)


def _lower(x: Spec) -> Coordinates:
    return Coordinates(x)


def _oracle(x: Array) -> Any:
    return np.moveaxis(np.indices(x.shape), 0, -1)[x != 0]


def _draw_sparse(rng: np.random.Generator, x: Spec) -> Array:
    return np.asarray(rng.choice([0, 0, 1, 6], x.sizes)).astype(x.dtype.numpy)


@operator(
    inputs={"x": Input(DTypeVar("integers floats bool"), draw=_draw_sparse)},
    outputs={"coordinates": DTypeVar("int64")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    cases=[
        example([[0, 5], [7, 0]], gives=[[0, 1], [1, 0]]),
        example([-0.0, nan], gives=[[1]]),
        case(()),
        case((0, 3)),
        case((3, 2, 37)),
        refused([1j], raises=DTypeError),
    ],
)
def argwhere(x: ArrayLike) -> Array:
    """The coordinates of the elements that are not zero, one row each, in C order.

    NaN is not zero. The number of rows depends on the data.
    """
