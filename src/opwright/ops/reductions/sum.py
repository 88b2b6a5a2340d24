from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.transforms import Chosen
from opwright.ops.layout.broadcast_to import broadcast_to
from opwright.ops.reductions.shared import (
    REAL,
    SUMMED,
    reduced_shape,
    reducing,
    sum_error_scale,
    with_axes_kept,
    without_nans,
)


def _gradient(grad: Any, call: Call) -> Any:
    return broadcast_to(with_axes_kept(grad, call), shape=call.arguments["x"].sizes)


def _skipping_gradient(grad: Any, x: Any, call: Call) -> Any:
    return without_nans(with_axes_kept(grad, call), x, skip_nan=True)


@operator(
    inputs={"x": REAL},
    outputs={"y": SUMMED},
    shape=reduced_shape,
    lower=reducing("add"),
    oracle=lambda x, axis, keepdims, skip_nan: (np.nansum if skip_nan else np.sum)(x, axis, keepdims=keepdims),
    error_scale=sum_error_scale,
    gradients={"x": Chosen(lambda skip_nan: _skipping_gradient if skip_nan else _gradient)},
    batched=["x"],
    cases=[
        example([[1, 2], [3, 4]], gives=10),
        example([[True, True], [False, True]], axis=1, keepdims=True, gives=[[2], [1]]),
        case((3, 0), axis=1).only("float32 float64"),
        case((7, 43)).only("float32 float64 int8"),
        case((3, 9, 11), axis=(-1, 0)),
        example([[1.0, np.nan, 2.0], [np.nan] * 3], axis=1, skip_nan=True, gives=[3, 0]),
        refused([1, 2], axis=1, raises=ShapeError),
        refused([[1, 2]], axis=(1, -1), raises=ShapeError),
        refused([1j], raises=DTypeError),
    ],
)
def sum(
    x: ArrayLike,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """The sum of x over `axis`: one axis, several, or all of them by default.

    Bools and signed integers give int64, and unsigned ones uint64. The error of a float32 or half sum does not
    grow with its length. The sum of nothing is 0. `skip_nan` leaves NaNs out.
    """
