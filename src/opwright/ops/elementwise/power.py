import math
from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import BROADCASTING, Widened
from opwright.loops import Map
from opwright.ops.elementwise.declaring import (
    LENGTH,
    REAL,
    Operand,
    arithmetic,
    as_oracle_operand,
    broadcast_shape,
    check_fit,
    drawn_from,
    typed,
    within_ulps,
)
from opwright.ops.gradients import as_computed, summed_back, times
from opwright.scalar import Expr, integers, logarithm, where
from opwright.scalar.floats import equal, sqrt

T = DTypeVar(REAL, promotes=True)

_BY_EXPONENT: dict[float, Callable[[Expr], Expr]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: 1 / x,
    0.5: lambda x: where(equal(x, -inf), inf, abs(sqrt(x))),
    -0.5: lambda x: where(equal(x, -inf), 0, 1 / abs(sqrt(x))),
}


def _shape(x1: Operand, x2: Operand) -> Shape:
    dtype = arithmetic(x1, x2)
    check_fit(dtype, x1=x1, x2=x2)
    if dtype.is_integer and isinstance(x2, int) and x2 < 0:
        raise ShapeError("x2", f"is {x2}", "0 or more for a power of integers; write it as a float")
    return broadcast_shape(x1, x2)


def _lower(x1: Operand, x2: Operand, y: Spec) -> Map:
    base = typed(x1, y.dtype)
    if not isinstance(x2, Spec) and x2 in _BY_EXPONENT:
        return Map(_BY_EXPONENT[x2](base), y)
    return Map((integers.integer_power if y.dtype.is_integer else logarithm.power)(base, typed(x2, y.dtype)), y)


def _oracle(x1: Any, x2: Any, call: Call) -> Any:
    dtype = call.outputs[0].dtype
    if dtype.kind == "float":
        return np.float_power(as_oracle_operand(x1, dtype), as_oracle_operand(x2, dtype))

    def wrapped(base: int, exponent: int) -> int:
        return pow(base, abs(exponent), 1 << 64) if exponent >= 0 or abs(base) == 1 else 0

    return np.vectorize(wrapped, "Q")(np.asarray(x1, object), np.asarray(x2, object)).astype(dtype.numpy)


def _base_gradient(grad: Any, x1: Any, x2: Any, call: Call) -> Any:
    """An exponent of 0 gives 0 even at a base of 0."""
    if isinstance(x2, int | float):
        return times(grad, ow.power(x1, x2 - 1 if x2 else 0) * as_computed(x2, call))
    x2 = as_computed(x2, call)
    return times(grad, times(ow.power(x1, ow.subtract(x2, 1)), x2))


def _exponent_gradient(grad: Any, x1: Any, y: Any, call: Call) -> Any:
    """A base of 0 gives 0, which is the limit for a positive exponent."""
    if isinstance(x1, int | float):
        return times(grad, times(y, math.log(x1) if x1 > 0 else 0.0 if x1 == 0 else nan))
    x1 = as_computed(x1, call)
    return times(grad, times(y, ow.log(ow.where(ow.equal(x1, 0), 1, x1))))


@operator(
    inputs={
        "x1": Input(T, number=True, draw=drawn_from("x1", 0.1, 9)),
        "x2": Input(T, number=True, draw=drawn_from("x2", -3, 9)),
    },
    outputs={"y": DTypeVar("floats integers", rule=lambda x1, x2: arithmetic(x1, x2))},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=lambda x1, x2, call: within_ulps(2, _oracle(x1, x2, call), call.outputs[0].dtype),
    gradients={"x1": Widened(summed_back("x1", _base_gradient)), "x2": Widened(summed_back("x2", _exponent_gradient))},
    batched=BROADCASTING,
    cases=[
        example([-2.0, -2.0, 0.0, nan], [3.0, 0.5, -1.0, 0.0], gives=[-8, nan, inf, 1]),
        example([2, 2, -1], [10, -1, -1], gives=[1024, 0, -1]),
        case(LENGTH, 3).only("floats int32"),
        case(LENGTH, LENGTH),
        refused([2], -1, raises=ShapeError),
    ],
)
def power(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 to the power x2, with the special values of C's `pow`.

    Integers wrap. A negative integer in a tensor of exponents gives the truncated reciprocal, where NumPy raises.

    It is within 2 ULP of the exact answer.
    """
