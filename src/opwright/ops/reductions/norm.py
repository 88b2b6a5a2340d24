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
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Widened
from opwright.loops.reductions import Reduce
from opwright.ops.gradients import over, times
from opwright.ops.reductions.extremes import shared_by_ties
from opwright.ops.reductions.shared import (
    FLOATING,
    REAL,
    Axes,
    axes_of,
    in_units,
    reduced_shape,
    skips,
    summing_error,
    terms_of,
    toward_1,
    with_axes_kept,
    without_nans,
)


def _shape(x: Spec, axis: Axes, keepdims: bool, ord: float) -> Shape:
    if ord not in (1, 2, math.inf):
        raise ShapeError("ord", f"is {ord}", "1, 2 or inf")
    return reduced_shape(x, axis, keepdims)


def _lower(x: Spec, y: Spec, axis: Axes, ord: float, skip_nan: bool) -> Reduce:
    return Reduce(x, y, axes_of(x, axis), "norm", skip_nan=skips(x, skip_nan), order=float(ord))


def _oracle(x: Array, axis: Axes, keepdims: bool, ord: float, skip_nan: bool) -> Any:
    scaled, powers = in_units(x, axis, skip_nan)
    if ord == math.inf:
        size = np.max(abs(scaled), axis, keepdims=True, initial=0)
    else:
        size = np.sum(abs(scaled) ** ord, axis, keepdims=True) ** (1 / ord)
    return np.ldexp(size, powers) if keepdims else np.squeeze(np.ldexp(size, powers), axis)


def _error_scale(x: Array, call: Call, **given: Any) -> Any:
    return summing_error(_oracle(x, **given), terms_of(call.arguments["x"], given["axis"]) + 2)


def _gradient(grad: Any, x: Any, y: Any, axis: Axes, ord: float, skip_nan: bool, call: Call) -> Any:
    numbers = without_nans(x, x, skip_nan)
    if ord == math.inf:
        return times(shared_by_ties(grad, ow.abs(x), y, axis, skip_nan, call), ow.sign(numbers))
    if ord == 1:
        return times(with_axes_kept(grad, call), ow.sign(numbers))
    # The direction is in range even where y is not.
    scaled = toward_1(numbers, with_axes_kept(y, call), call)
    return times(with_axes_kept(grad, call), over(scaled, norm(scaled, axis=axis, keepdims=True)))


@operator(
    inputs={"x": REAL},
    outputs={"y": FLOATING},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x": Widened(_gradient)},
    batched=["x"],
    cases=[
        example([[3.0, -4.0], [0.0, 1e300], [1e-300, 0.0]], axis=1, gives=[5, 1e300, 1e-300]),
        example([3.0, np.nan, -4.0], ord=1, skip_nan=True, gives=7),
        example([3.0, -4.0], ord=math.inf, gives=4),
        example([], gives=0),
        case((3, 9, 11), axis=(1, 2)).only("floats int8"),
        refused([1.0], ord=3, raises=ShapeError),
    ],
)
def norm(
    x: ArrayLike,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    ord: float = 2,
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """The Euclidean length of x over `axis`, as of one vector. No square overflows or underflows on the way.

    With `ord=1` it is the sum of the magnitudes, and with `ord=inf` the greatest. Integers and bools give float64.
    Where the norm is 0, so is the gradient. `skip_nan` leaves NaNs out.
    """
