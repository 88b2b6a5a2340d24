from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.transforms import Widened
from opwright.ops.gradients import products_of_others, times
from opwright.ops.reductions.shared import (
    REAL,
    SUMMED,
    Axes,
    reduced_shape,
    reducing,
    terms_of,
    with_axes_kept,
    without_nans,
)
from opwright.ops.reductions.sum import sum


def _oracle(x: Array, axis: Axes, keepdims: bool, skip_nan: bool) -> Any:
    return (np.nanprod if skip_nan else np.prod)(x, axis, keepdims=keepdims)


def _error_scale(x: Array, axis: Axes, keepdims: bool, skip_nan: bool, call: Call) -> Any:
    return abs(_oracle(x, axis, keepdims, skip_nan)) * terms_of(call.arguments["x"], axis)


def _gradient(grad: Any, x: Any, axis: Axes, skip_nan: bool, call: Call) -> Any:
    def over_all(terms: Any, reduce: str) -> Any:
        return (prod if reduce == "prod" else sum)(terms, axis=axis, keepdims=True)

    others = products_of_others(without_nans(x, x, skip_nan, 1), call.outputs[0].dtype, over_all)
    return without_nans(times(with_axes_kept(grad, call), others), x, skip_nan)


@operator(
    inputs={"x": REAL},
    outputs={"y": SUMMED},
    shape=reduced_shape,
    lower=reducing("multiply"),
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x": Widened(_gradient)},
    batched=["x"],
    cases=[
        example([[1, 2], [3, 4]], axis=1, gives=[2, 12]),
        example([], gives=1.0),
        case((2, 9, 5), axis=(0, 2)).only("floats int8 uint32 bool"),
        example([[3.0, np.nan, 2.0], [np.nan] * 3], axis=1, skip_nan=True, gives=[6, 1]),
        refused([1, 2], axis=1, raises=ShapeError),
    ],
)
def prod(
    x: ArrayLike,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """The product of x over `axis`: one axis, several, or all of them by default.

    Dtypes are those of `sum`, and integers wrap. The product of nothing is 1. `skip_nan` leaves NaNs out.
    """
