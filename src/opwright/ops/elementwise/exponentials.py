import math
from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import example
from opwright.core.operator import Rule
from opwright.core.parameters import Array
from opwright.core.registry import ow
from opwright.ops.elementwise.declaring import real_function
from opwright.ops.gradients import by_precision, over, times
from opwright.scalar import exponential, logarithm


@real_function(
    exponential.exp,
    np.exp,
    lambda grad, y: times(grad, y),
    ulps=1.5,
    cases=[example([0.0, -inf, 1000.0], gives=[1, 0, inf])],
)
def exp(x: ArrayLike, *, out: Array | None = None) -> Array:
    """e to the power x.

    Here and in every float function, integers give the narrowest float that holds them, as in NumPy.
    """


@real_function(exponential.expm1, np.expm1, lambda grad, x: times(grad, ow.exp(x)), ulps=2.5)
def expm1(x: ArrayLike, *, out: Array | None = None) -> Array:
    """exp(x) - 1, with all its digits near 0."""


@real_function(
    logarithm.log,
    np.log,
    lambda grad, x: over(grad, x),
    ulps=1.5,
    domain=(0.1, 9),
    cases=[example([1.0, 0.0, -1.0], gives=[0, -inf, nan])],
)
def log(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The natural logarithm."""


@real_function(logarithm.log2, np.log2, lambda grad, x: over(grad, x * math.log(2)), ulps=2, domain=(0.1, 9))
def log2(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The logarithm to base 2, which is exact for a power of 2."""


@real_function(logarithm.log1p, np.log1p, lambda grad, x: over(grad, ow.add(x, 1)), ulps=2, domain=(-0.9, 9))
def log1p(x: ArrayLike, *, out: Array | None = None) -> Array:
    """log(1 + x), with all its digits near 0."""


@real_function(exponential.sinh, np.sinh, lambda grad, x: times(grad, ow.cosh(x)), ulps=3)
def sinh(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The hyperbolic sine."""


@real_function(exponential.cosh, np.cosh, lambda grad, x: times(grad, ow.sinh(x)), ulps=2)
def cosh(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The hyperbolic cosine."""


@real_function(
    exponential.tanh,
    np.tanh,
    by_precision(
        of_halves=lambda grad, x: times(grad, ow.square(ow.reciprocal(ow.cosh(x)))),
        otherwise=lambda grad, y: times(grad, ow.subtract(1, ow.square(y))),
    ),
    ulps=3,
)
def tanh(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The hyperbolic tangent."""


def _area_gradient(square: Callable[[Any], Any]) -> Rule:
    """For the slope 1 / sqrt(square(x)), which is 1 / |x| long before the square would overflow."""

    def gradient(grad: Any, x: Any) -> Any:
        far = 2.0**30
        beyond = ow.where(ow.greater(ow.abs(x), far), ow.abs(x) * (1 / far), 1)
        return times(grad, ow.divide(ow.rsqrt(square(ow.clip(x, -far, far))), beyond))

    return gradient


@real_function(logarithm.asinh, np.arcsinh, _area_gradient(lambda x: ow.add(ow.square(x), 1)), ulps=3)
def asinh(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The inverse of `sinh`."""


@real_function(
    logarithm.acosh,
    np.arccosh,
    _area_gradient(lambda x: times(ow.subtract(x, 1), ow.add(x, 1))),
    ulps=3,
    domain=(1.1, 9),
)
def acosh(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The inverse of `cosh`, for x of 1 or more."""


@real_function(
    logarithm.atanh,
    np.arctanh,
    lambda grad, x: over(grad, times(ow.subtract(1, x), ow.add(1, x))),
    ulps=3,
    domain=(-0.9, 0.9),
)
def atanh(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The inverse of `tanh`, for x from -1 to 1."""
