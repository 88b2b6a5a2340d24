"""`min` and `max`, and where they lie."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import Case, case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import Function, operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.loops.reductions import Combine
from opwright.ops.reductions.shared import REAL, Axes, reducing, shape_of_extreme, with_axes_kept
from opwright.ops.reductions.sum import sum


def shared_by_ties(grad: Any, x: Any, y: Any, axis: Axes, skip_nan: bool, call: Call) -> Any:
    """The gradient of y, which is an extreme of x."""
    dtype, chosen = call.outputs[0].dtype, ow.equal(x, with_axes_kept(y, call))
    chosen = chosen if skip_nan else ow.logical_or(chosen, ow.isnan(x))
    ties = ow.astype(sum(chosen, axis=axis, keepdims=True), dtype=dtype.compute.name)
    shares = ow.divide(with_axes_kept(grad, call), ow.maximum(ties, 1) if skip_nan else ties)
    return ow.where(chosen, ow.astype(shares, dtype=dtype.name), 0)


def _first_place(x: Array, axis: int | None, keepdims: bool, skipping: np.ufunc) -> Any:
    holds = x == skipping.reduce(x, axis, keepdims=True)
    return np.where(holds.any(axis, keepdims=keepdims), np.argmax(holds, axis, keepdims=keepdims), -1)


def _extreme(
    combine: Combine, oracle: Callable[..., Any], skipping: np.ufunc, *cases: Case
) -> Callable[[Function], Function]:
    return operator(
        inputs={"x": REAL},
        outputs={"y": REAL},
        shape=shape_of_extreme,
        lower=reducing(combine),
        oracle=lambda x, axis, keepdims, skip_nan: (skipping.reduce if skip_nan else oracle)(
            x, axis, keepdims=keepdims
        ),
        gradients={"x": shared_by_ties},
        batched=["x"],
        cases=[
            *cases,
            example([1.0, np.nan, 3.0], gives=np.nan),
            example([[np.nan, 2.0], [np.nan, np.nan]], axis=1, skip_nan=True, gives=[2, np.nan]),
            case((3, 9, 11), axis=(0, 2)),
            refused([[], []], axis=1, raises=ShapeError),
        ],
    )


def _place(
    combine: Combine, oracle: Callable[..., Any], skipping: np.ufunc, *cases: Case
) -> Callable[[Function], Function]:
    return operator(
        inputs={"x": REAL},
        outputs={"y": DTypeVar("int64")},
        shape=shape_of_extreme,
        lower=reducing(combine),
        oracle=lambda x, axis, keepdims, skip_nan: (
            _first_place(x, axis, keepdims, skipping) if skip_nan else oracle(x, axis, keepdims=keepdims)
        ),
        batched=["x"],
        cases=[
            *cases,
            example([1.0, np.nan, 3.0, np.nan], gives=1),
            example([[np.nan, 2.0], [np.nan, np.nan]], axis=1, skip_nan=True, gives=[1, -1]),
            case((9, 21), axis=-1),
            refused([], raises=ShapeError),
            refused([1, 2], axis=1, raises=ShapeError),
        ],
    )


@_extreme("minimum", np.min, np.fmin, example([[1, 5], [4, 2]], axis=1, gives=[1, 2]))
def min(
    x: ArrayLike,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """The least element of x over `axis`: one axis, several, or all of them by default.

    NaN propagates, and an empty axis is an error. Elements that tie, or the NaNs, share the gradient evenly.
    `skip_nan` leaves NaNs out, and gives NaN where there is nothing else.
    """


@_extreme("maximum", np.max, np.fmax, example([[1, 5], [4, 2]], axis=1, gives=[5, 4]))
def max(
    x: ArrayLike,
    *,
    axis: int | tuple[int, ...] | None = None,
    keepdims: bool = False,
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """The greatest element of x over `axis`: one axis, several, or all of them by default.

    NaN propagates, and an empty axis is an error. Elements that tie, or the NaNs, share the gradient evenly.
    `skip_nan` leaves NaNs out, and gives NaN where there is nothing else.
    """


@_place("argmin", np.argmin, np.fmin, example([[3, 1], [1, 2]], gives=1))
def argmin(
    x: ArrayLike, *, axis: int | None = None, keepdims: bool = False, skip_nan: bool = False, out: Array | None = None
) -> Array:
    """The index of the least element along `axis`, or by default in x flattened in C order.

    Ties go to the first, and a NaN wins over every number. An empty axis is an error.
    `skip_nan` leaves NaNs out, and gives -1 where there is nothing else.
    """


@_place(
    "argmax",
    np.argmax,
    np.fmax,
    example([[1, 3], [3, 2]], gives=1),
    case((11, 2, 3), axis=0, keepdims=True).only("float32 float64"),
)
def argmax(
    x: ArrayLike, *, axis: int | None = None, keepdims: bool = False, skip_nan: bool = False, out: Array | None = None
) -> Array:
    """The index of the greatest element along `axis`, or by default in x flattened in C order.

    Ties go to the first, and a NaN wins over every number. An empty axis is an error.
    `skip_nan` leaves NaNs out, and gives -1 where there is nothing else.
    """
