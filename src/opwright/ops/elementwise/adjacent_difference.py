from math import inf, nan

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from opwright.core.cases import case, example, refused
from opwright.core.dtypes import NOT_A_TIME
from opwright.core.errors import ArgumentTypeError, DTypeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.loops import Map
from opwright.scalar import apply, element


def _shape(x: Spec) -> Shape:
    return x.shape


def _lower(x: Spec, y: Spec) -> Map:
    return Map(apply("not_equal", element(x), element(x, lag=1)), y)


def _oracle(x: Array) -> Array:
    flags = np.asarray(x != np.roll(x, 1))
    flags.flat[:1] = False
    return flags


def draw_runs(rng: np.random.Generator, x: Spec) -> Array:
    values = np.asarray(rng.integers(0, 2, x.sizes).cumsum() % 5).reshape(x.sizes)
    return (np.where(values == 4, NOT_A_TIME, values) if x.dtype.is_time else values).astype(x.dtype.numpy)


@operator(
    inputs={"x": Input(DTypeVar("integers floats bool"), draw=draw_runs)},
    outputs={"y": DTypeVar("int32 int64", attribute="y_dtype")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    cases=[
        example([2, nan, nan, 0.0, -0.0, inf, inf], gives=[0, 1, 1, 1, 0, 1, 0]),
        example([[1, 2], [2, 3]], gives=[[0, 1], [0, 1]]),
        case(()),
        case((0, 3)),
        case((7,)),
        case((3, 5, 67)),
        refused([1j], raises=DTypeError),
        refused([1, 2], y_dtype="int8", raises=ArgumentTypeError),
    ],
)
def adjacent_difference(x: ArrayLike, *, y_dtype: DTypeLike = "int32", out: Array | None = None) -> Array:
    """Flag each element that differs from the one before it, in C order over the whole tensor.

    The result has x's shape and its first element is 0, so its running sum numbers the runs. Values are
    compared, never subtracted: NaN differs from NaN, and 0.0 equals -0.0. The first element, the
    flattening and NaN are our reading of CANN's operator, not checked on Ascend hardware.
    """
