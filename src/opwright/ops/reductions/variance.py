"""`var` and `std`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import Case, case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import Function, operator
from opwright.core.operator import Call, Rule
from opwright.core.parameters import Array
from opwright.core.registry import ow
from opwright.core.spec import Spec
from opwright.core.symbols import greater
from opwright.core.transforms import Widened
from opwright.loops.reductions import Combine, Reduce
from opwright.ops.gradients import over, times
from opwright.ops.reductions.shared import (
    FLOATING,
    REAL,
    Axes,
    axes_of,
    count_of_numbers,
    in_units,
    reduced_shape,
    skips,
    taken,
    terms_of,
    toward_1,
    with_axes_kept,
    without_nans,
)


def _exact(x: Array, axis: Axes, keepdims: bool, ddof: float, skip_nan: bool, root: bool) -> Any:
    """In two passes, and one more that corrects the mean."""
    (gaps, powers), counted = in_units(x, axis, skip_nan), taken(x, skip_nan)
    count = np.sum(counted, axis, keepdims=True)
    for _ in range(2):
        gaps = np.where(counted, gaps - np.sum(gaps, axis, keepdims=True) / count, 0)
    spread = np.where(count > max(ddof, 0), np.sum(gaps**2, axis, keepdims=True) / (count - ddof), np.nan)
    spread = np.ldexp(np.sqrt(spread), powers) if root else np.ldexp(spread, 2 * powers)
    return spread if keepdims else np.squeeze(spread, axis)


def _over_freedom(grad: Any, x: Any, ddof: float, skip_nan: bool, call: Call) -> Any:
    grad = with_axes_kept(grad, call)
    if skip_nan:
        return over(grad, ow.maximum(ow.subtract(count_of_numbers(x, call), ddof), 0))
    # A float would fix a size that varies.
    terms = terms_of(call.arguments["x"], call.arguments["axis"])
    freedom = greater(terms - int(ddof), 0) if float(ddof).is_integer() else max(terms - ddof, 0)
    # A compiler's open size would be a constant to an operator.
    return over(grad, freedom) if isinstance(freedom, int | float) else grad / freedom


def _centred(x: Any, axis: Axes, skip_nan: bool) -> Any:
    """The second mean makes up for the rounding of the first, which a large offset would make matter."""
    gaps = x
    for _ in range(2):
        gaps = ow.subtract(gaps, ow.mean(gaps, axis=axis, keepdims=True, skip_nan=skip_nan))
    return without_nans(gaps, x, skip_nan)


def _largest(x: Any, axis: Axes, skip_nan: bool) -> Any:
    """In a unit near this, the distances from the mean neither overflow nor lose digits."""
    return ow.norm(x, axis=axis, keepdims=True, ord=np.inf, skip_nan=skip_nan)


def _var_gradient(grad: Any, x: Any, axis: Axes, ddof: float, skip_nan: bool, call: Call) -> Any:
    size = _largest(x, axis, skip_nan)
    gaps = _centred(toward_1(x, size, call), axis, skip_nan)
    return toward_1(times(_over_freedom(grad, x, ddof, skip_nan, call) * 2, gaps), size, call, undo=True)


def _std_gradient(grad: Any, x: Any, axis: Axes, ddof: float, skip_nan: bool, call: Call) -> Any:
    scaled = toward_1(x, _largest(x, axis, skip_nan), call)
    spread = std(scaled, axis=axis, keepdims=True, ddof=ddof, skip_nan=skip_nan)
    return times(_over_freedom(grad, x, ddof, skip_nan, call), over(_centred(scaled, axis, skip_nan), spread))


def _spread(combine: Combine, gradient: Rule, *cases: Case) -> Callable[[Function], Function]:
    def lower(x: Spec, y: Spec, axis: Axes, ddof: float, skip_nan: bool) -> Reduce:
        return Reduce(x, y, axes_of(x, axis), combine, skip_nan=skips(x, skip_nan), ddof=ddof)

    def oracle(x: Array, call: Call, **given: Any) -> Any:
        return _exact(x, root=combine == "std", **given)

    def error_scale(x: Array, call: Call, **given: Any) -> Any:
        roundings = 4 * terms_of(call.arguments["x"], given["axis"]) if call.outputs[0].dtype.size == 8 else 2
        return oracle(x, call, **given) * roundings

    return operator(
        inputs={"x": REAL},
        outputs={"y": FLOATING},
        shape=reduced_shape,
        lower=lower,
        oracle=oracle,
        error_scale=error_scale,
        gradients={"x": Widened(gradient)},
        batched=["x"],
        cases=[
            *cases,
            example([], gives=np.nan),
            example([1.0, 2.0], ddof=2, gives=np.nan),
            case((3, 9, 11), axis=(1, 2), keepdims=True, ddof=1).only("floats uint8 int64 bool"),
            refused([1, 2], axis=1, raises=ShapeError),
        ],
    )


@_spread(
    "var",
    _var_gradient,
    example([[1.0, 3.0], [1e9 + 1, 1e9 + 5]], axis=1, gives=[1, 4]),
    example([1.0, np.nan, 3.0], ddof=1, skip_nan=True, gives=2),
)
def var(
    x: ArrayLike,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """The variance of x over `axis`: the sum of the squared distances from the mean, over the count less `ddof`.

    It is NaN if that divisor is not positive, or there is no element. A large offset costs no precision, and nothing
    overflows on the way. Integers and bools give float64. `skip_nan` leaves NaNs out.
    """


@_spread("std", _std_gradient, example([[1.0, 5.0], [-1e300, 1e300]], axis=1, gives=[2, 1e300]))
def std(
    x: ArrayLike,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """The square root of `var`, even where the variance itself is out of range. Where it is 0, so is the gradient."""
