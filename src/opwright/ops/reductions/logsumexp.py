import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.registry import ow
from opwright.core.transforms import Widened
from opwright.ops.gradients import over, times
from opwright.ops.reductions.shared import (
    FLOATING,
    REAL,
    Axes,
    reduced_shape,
    reducing,
    summing_error,
    taken,
    terms_of,
    with_axes_kept,
    without_nans,
)


def _oracle(x: Array, axis: Axes, keepdims: bool, skip_nan: bool) -> Any:
    terms = np.where(taken(x, skip_nan), x.astype(float), -np.inf)
    pairwise: Any = np.logaddexp
    return pairwise.reduce(terms, axis, keepdims=keepdims)


def _error_scale(x: Array, axis: Axes, keepdims: bool, skip_nan: bool, call: Call) -> Any:
    """The sum's relative error is the logarithm's absolute one. The oracle rounds its result at each term."""
    terms = terms_of(call.arguments["x"], axis)
    roundings = terms if call.outputs[0].dtype.size == 8 else 2
    return summing_error(4, terms) + abs(_oracle(x, axis, keepdims, skip_nan)) * roundings


def _gradient(grad: Any, x: Any, y: Any, axis: Axes, skip_nan: bool, call: Call) -> Any:
    shares = ow.exp(without_nans(ow.subtract(x, with_axes_kept(y, call)), x, skip_nan, -math.inf))
    # They would add up to 1, but for the rounding of y, which may be large.
    return times(with_axes_kept(grad, call), over(shares, ow.sum(shares, axis=axis, keepdims=True)))


@operator(
    inputs={"x": REAL},
    outputs={"y": FLOATING},
    shape=reduced_shape,
    lower=reducing("logsumexp"),
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x": Widened(_gradient)},
    batched=["x"],
    cases=[
        example([[1000.0, -np.inf], [-np.inf, -np.inf], [np.inf, np.inf]], axis=1, gives=[1000, -np.inf, np.inf]),
        example([], gives=-np.inf),
        example([np.nan, 3.0], skip_nan=True, gives=3),
        case((3, 9, 11), axis=(1, 2)).only("floats int8"),
        refused([1, 2], axis=1, raises=ShapeError),
    ],
)
def logsumexp(
    x: ArrayLike,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """The logarithm of the sum of the exponentials of x over `axis`, with no overflow on the way.

    That of nothing is -inf. Integers and bools give float64. `skip_nan` leaves NaNs out.
    """
