import math
from decimal import Decimal
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import example
from opwright.core.parameters import Array
from opwright.ops.elementwise.declaring import real_function
from opwright.ops.gradients import over
from opwright.scalar import Expr, function, logarithm
from opwright.scalar.floats import as_two_floats, fma


@function(np.log10)
def _formula(x: Expr) -> Expr:
    f, excess, k = logarithm.terms(x)
    (e, e_error), (two, two_error) = (as_two_floats(each.log10(), x.dtype) for each in (Decimal(1).exp(), Decimal(2)))
    return logarithm.with_ends(x, fma(k, two, fma(f, e, fma(excess, e, fma(f, e_error, k * two_error)))))


@real_function(
    _formula,
    np.log10,
    lambda grad, x: over(grad * (1 / math.log(10)), x),
    ulps=2,
    domain=(0.1, 9),
    cases=[example([1000.0, 1.0, 0.0], gives=[3, 0, -inf])],
)
def log10(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The logarithm to base 10, which is exact for a power of 10 that the dtype holds exactly."""
