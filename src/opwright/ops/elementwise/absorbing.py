"""The arithmetic of gradients, in which a zero absorbs even a NaN or an infinity.

A `where` on the cotangent would do that too, but is not linear in it, as forward mode and second derivatives need.
"""

from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import example
from opwright.core.parameters import Array
from opwright.core.registry import ow
from opwright.ops.elementwise.declaring import REAL, elementwise, floating
from opwright.ops.gradients import times
from opwright.scalar import where
from opwright.scalar.absorbing import absorbing_product
from opwright.scalar.floats import equal


@elementwise(
    REAL,
    absorbing_product,
    lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
    lambda grad, x2: times(grad, x2),
    lambda grad, x1: times(grad, x1),
    works_in=floating,
    cases=[example([0.0, inf, 2.0, 2.0], [nan, 0.0, nan, 3.0], gives=[0, 0, nan, 6])],
)
def multiply_absorbing(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 * x2 as floats, but 0 wherever either is 0, even beside a NaN or an infinity. It is for gradient rules."""


def divisor_gradient(grad: Any, x2: Any, y: Any) -> Any:
    """A divisor that was broadcast divides the sum, not each term."""
    if tuple(x2.shape) == tuple(y.shape):
        return times(grad, ow.negative(ow.divide_absorbing(y, x2)))
    return ow.negative(ow.divide_absorbing(ow.sum_to(times(grad, y), shape=tuple(x2.shape)), x2))


@elementwise(
    REAL,
    lambda a, b: where(equal(a, 0) | equal(abs(b), inf), 0, a / b),
    lambda a, b: np.where((a == 0) | np.isinf(b), 0, a / b),
    lambda grad, x2: ow.divide_absorbing(grad, x2),
    divisor_gradient,
    works_in=floating,
    domains={"x2": (1, 9)},
    cases=[example([0.0, nan, 1.0, 6.0], [0.0, inf, 0.0, 3.0], gives=[0, 0, inf, 2])],
)
def divide_absorbing(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 / x2 as floats, but 0 wherever x1 is 0 or x2 is infinite, whatever the other is. It is for gradient rules."""
