from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.registry import ow
from opwright.ops.elementwise.declaring import REAL, elementwise, floating, real_function
from opwright.ops.gradients import as_computed, over, times
from opwright.scalar import trigonometry


@real_function(trigonometry.sin, np.sin, lambda grad, x: times(grad, ow.cos(x)), ulps=2)
def sin(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The sine of an angle in radians, of any size."""


@real_function(trigonometry.cos, np.cos, lambda grad, x: times(grad, ow.negative(ow.sin(x))), ulps=2)
def cos(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The cosine of an angle in radians."""


@real_function(
    trigonometry.tan, np.tan, lambda grad, y: times(grad, ow.add(ow.square(y), 1)), ulps=4, domain=(-1.4, 1.4)
)
def tan(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The tangent of an angle in radians."""


def _asin_slope(x: Any) -> Any:
    return ow.rsqrt(times(ow.subtract(1, x), ow.add(1, x)))


@real_function(trigonometry.asin, np.arcsin, lambda grad, x: times(grad, _asin_slope(x)), ulps=2.5, domain=(-0.9, 0.9))
def asin(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The angle from -pi/2 to pi/2 whose sine is x."""


@real_function(
    trigonometry.acos, np.arccos, lambda grad, x: times(grad, ow.negative(_asin_slope(x))), ulps=2, domain=(-0.9, 0.9)
)
def acos(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The angle from 0 to pi whose cosine is x."""


@real_function(trigonometry.atan, np.arctan, lambda grad, x: over(grad, ow.add(ow.square(x), 1)), ulps=2)
def atan(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The angle from -pi/2 to pi/2 whose tangent is x."""


def _over_squared_radius(side: Any, other: Any, call: Call) -> Any:
    """`side / (side**2 + other**2)`, and 0 at the origin. Unscaled, the squares could leave the range."""
    side, other = as_computed(side, call), as_computed(other, call)
    longer = ow.maximum(*(abs(each) if isinstance(each, float) else ow.abs(each) for each in (side, other)))
    side, other = over(side, longer), over(other, longer)
    return over(over(side, ow.add(ow.square(side), ow.square(other))), longer)


@elementwise(
    REAL,
    trigonometry.atan2,
    np.arctan2,
    lambda grad, x1, x2, call: times(grad, _over_squared_radius(x2, x1, call)),
    lambda grad, x1, x2, call: times(grad, ow.negative(_over_squared_radius(x1, x2, call))),
    works_in=floating,
    ulps=2.5,
)
def atan2(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """The angle from -pi to pi of the point that lies x1 above the origin and x2 to its right."""
