import math
from math import inf, nan

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.loops import Map
from opwright.scalar import Expr, constant, element

T = DTypeVar("floats integers bool")


def _shape(x: Spec, threshold: Spec | float) -> Shape:
    if isinstance(threshold, Spec):
        threshold.with_rank(0)
    length = x.length(-1)
    if length is not None and length % 8:
        raise ShapeError("x", f"has shape {x.shape}", "a last axis whose length is a multiple of 8")
    return x.replacing(-1, None if length is None else length // 8)


def _exceeds(x: Spec, threshold: Spec | float) -> Expr:
    if x.dtype.kind == "bool":
        return element(x)
    if isinstance(threshold, Spec):
        return element(x) > element(threshold)
    if x.dtype.kind == "float":
        return element(x) > constant(threshold, x.dtype)
    low, high = x.dtype.limits
    if threshold < low:
        return constant(True, "bool")
    # NaN fails the test too, and nothing exceeds the greatest value.
    return element(x) > (math.floor(threshold) if threshold < high else high)


def _lower(x: Spec, threshold: Spec | float, y: Spec) -> Map:
    return Map(_exceeds(x, threshold), y, pack_bits=True)


def _oracle(x: Array, threshold: Array | float, call: Call) -> Array:
    if x.dtype.kind == "f":
        with np.errstate(over="ignore"):
            x = x > np.float64(threshold).astype(call.arguments["x"].dtype.numpy).astype(np.float64)
    elif x.dtype.kind != "b":
        # Python compares integers with floats exactly; NumPy does so only with integers.
        number = np.asarray(threshold, object).item()
        x = x > number if isinstance(number, int) else x.astype(object) > number
    return np.packbits(x, axis=-1)


@operator(
    inputs={"x": T, "threshold": Input(T, number=True, as_tensor=True)},
    outputs={"y": DTypeVar("uint8")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    batched=["x"],
    cases=[
        example([1, 2, 3, 4, 5, 6, 7, 8], 6, gives=[3]),
        example(np.array([nan, inf, -inf, 0, -0.0, 1e-45, 1, -1], "float32"), 0, gives=[70]),
        example([True, False, False, False, False, False, False, True], 5, gives=[129]),
        case((8,), ()),
        case((3, 200), ()),
        case((5, 72), 0.3),
        case((5, 72), -1e30),
        case((2, 0, 3, 16), 0),
        refused(np.zeros((2, 0, 3, 13)), 0, raises=ShapeError),
        refused(np.zeros(8), np.zeros(1), raises=ShapeError),
        refused(np.zeros(8, "float32"), np.zeros(()), raises=DTypeError),
    ],
)
def compare_and_bitpack(x: ArrayLike, threshold: ArrayLike, *, out: Array | None = None) -> Array:
    """Pack `x > threshold` along the last axis into bytes, first element in the highest bit.

    The last axis must be a multiple of 8 long. NaN gives 0. A number is first rounded to a floating x's
    dtype, and compared exactly with an integer x. An array threshold is 0-d with x's dtype. A bool x is
    packed as it is and the threshold ignored, as in TensorFlow and ND4J.
    """
