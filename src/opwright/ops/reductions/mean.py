from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.registry import ow
from opwright.core.spec import Spec
from opwright.core.symbols import greater
from opwright.core.transforms import Chosen, Widened
from opwright.loops.reductions import Reduce
from opwright.ops.layout.broadcast_to import broadcast_to
from opwright.ops.reductions.shared import (
    FLOATING,
    REAL,
    Axes,
    axes_of,
    count_of_numbers,
    reduced_shape,
    skips,
    summing_error,
    taken,
    terms_of,
    with_axes_kept,
    without_nans,
)


def _lower(x: Spec, y: Spec, axis: Axes, skip_nan: bool) -> Reduce:
    if skips(x, skip_nan):
        return Reduce(x, y, axes_of(x, axis), "mean", skip_nan=True)
    return Reduce(x, y, axes_of(x, axis), "add", divisor=terms_of(x, axis))


def _oracle(x: Array, axis: Axes, keepdims: bool, skip_nan: bool) -> Any:
    counted = taken(x, skip_nan)
    # With `where=`, NumPy would not add in pairs, and would drift.
    return np.sum(np.where(counted, x, 0), axis, float, keepdims=keepdims) / np.sum(counted, axis, keepdims=keepdims)


def _error_scale(x: Array, axis: Axes, keepdims: bool, skip_nan: bool, call: Call) -> Any:
    magnitude = _oracle(abs(x.astype(float)), axis, keepdims, skip_nan)
    return summing_error(magnitude, terms_of(call.arguments["x"], axis) + 1)


def _skipping_gradient(grad: Any, x: Any, call: Call) -> Any:
    shares = ow.divide(with_axes_kept(grad, call), ow.maximum(count_of_numbers(x, call), 1))
    return without_nans(shares, x, skip_nan=True)


def _gradient(grad: Any, axis: Axes, call: Call) -> Any:
    x = call.arguments["x"]
    kept, terms = with_axes_kept(grad, call), greater(terms_of(x, axis), 1)
    wide = kept if x.dtype == x.dtype.compute else ow.astype(kept, dtype=x.dtype.compute.name)
    # A compiler's open size would be a constant to an operator.
    return broadcast_to(ow.divide(wide, terms) if isinstance(terms, int) else wide / terms, shape=x.sizes)


@operator(
    inputs={"x": REAL},
    outputs={"y": FLOATING},
    shape=reduced_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x": Chosen(lambda skip_nan: Widened(_skipping_gradient) if skip_nan else _gradient)},
    batched=["x"],
    cases=[
        example([[1, 2], [4, 8]], axis=1, gives=[1.5, 6.0]),
        example([], gives=np.nan),
        case((3, 9, 11), axis=(1, 2), keepdims=True).only("floats uint8 int64 bool"),
        example([[1.0, np.nan, 2.0], [np.nan] * 3], axis=1, skip_nan=True, gives=[1.5, np.nan]),
        refused([1, 2], axis=-2, raises=ShapeError),
    ],
)
def mean(
    x: ArrayLike,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """The mean of x over `axis`: one axis, several, or all of them by default.

    Integers and bools give float64. float16 40000, 40000 averages to 40000. The mean of nothing is NaN.
    `skip_nan` leaves NaNs out.
    """
