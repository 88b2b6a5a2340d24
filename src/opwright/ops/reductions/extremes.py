"""`min` and `max`, and where they lie."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import Case, case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import Function, operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.loops.reductions import Locate, Reduce
from opwright.ops.reductions.shared import REAL, Axes, axes_of, shape_of_extreme, with_axes_kept
from opwright.ops.reductions.sum import sum

Direction = Literal["minimum", "maximum"]


def _gradient(grad: Any, x: Any, y: Any, axis: Axes, call: Call) -> Any:
    dtype = call.outputs[0].dtype
    chosen = ow.logical_or(ow.equal(x, with_axes_kept(y, call)), ow.isnan(x))
    ties = ow.astype(sum(chosen, axis=axis, keepdims=True), dtype=dtype.compute.name)
    return ow.where(chosen, ow.astype(ow.divide(with_axes_kept(grad, call), ties), dtype=dtype.name), 0)


def _extreme(combine: Direction, oracle: Callable[..., Any], *cases: Case) -> Callable[[Function], Function]:
    return operator(
        inputs={"x": REAL},
        outputs={"y": REAL},
        shape=shape_of_extreme,
        lower=lambda x, y, axis: Reduce(x, y, axes_of(x, axis), combine),
        oracle=lambda x, axis, keepdims: oracle(x, axis, keepdims=keepdims),
        gradients={"x": _gradient},
        batched=["x"],
        cases=[
            *cases,
            example([1.0, np.nan, 3.0], gives=np.nan),
            case((3, 9, 11), axis=(0, 2)),
            refused([[], []], axis=1, raises=ShapeError),
        ],
    )


def _place(combine: Direction, oracle: Callable[..., Any], *cases: Case) -> Callable[[Function], Function]:
    return operator(
        inputs={"x": REAL},
        outputs={"y": DTypeVar("int64")},
        shape=shape_of_extreme,
        lower=lambda x, axis: Locate(x, axes_of(x, axis), combine),
        oracle=lambda x, axis, keepdims: oracle(x, axis, keepdims=keepdims),
        batched=["x"],
        cases=[
            *cases,
            example([1.0, np.nan, 3.0, np.nan], gives=1),
            case((9, 21), axis=-1),
            refused([], raises=ShapeError),
            refused([1, 2], axis=1, raises=ShapeError),
        ],
    )


@_extreme("minimum", np.min, example([[1, 5], [4, 2]], axis=1, gives=[1, 2]))
def min(
    x: ArrayLike, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, out: Array | None = None
) -> Array:
    """The least element of x over `axis`: one axis, several, or all of them by default.

    NaN propagates, and an empty axis is an error. Elements that tie, or the NaNs, share the gradient evenly.
    """


@_extreme("maximum", np.max, example([[1, 5], [4, 2]], axis=1, gives=[5, 4]))
def max(
    x: ArrayLike, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, out: Array | None = None
) -> Array:
    """The greatest element of x over `axis`: one axis, several, or all of them by default.

    NaN propagates, and an empty axis is an error. Elements that tie, or the NaNs, share the gradient evenly.
    """


@_place("minimum", np.argmin, example([[3, 1], [1, 2]], gives=1))
def argmin(x: ArrayLike, *, axis: int | None = None, keepdims: bool = False, out: Array | None = None) -> Array:
    """The index of the least element along `axis`, or by default in x flattened in C order.

    Ties go to the first, and a NaN wins over every number. An empty axis is an error.
    """


@_place(
    "maximum",
    np.argmax,
    example([[1, 3], [3, 2]], gives=1),
    case((11, 2, 3), axis=0, keepdims=True).only("float32 float64"),
)
def argmax(x: ArrayLike, *, axis: int | None = None, keepdims: bool = False, out: Array | None = None) -> Array:
    """The index of the greatest element along `axis`, or by default in x flattened in C order.

    Ties go to the first, and a NaN wins over every number. An empty axis is an error.
    """
