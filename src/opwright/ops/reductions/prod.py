from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.transforms import Widened
from opwright.loops.reductions import Reduce
from opwright.ops.gradients import products_of_others, times
from opwright.ops.reductions.shared import REAL, SUMMED, Axes, axes_of, reduced_shape, terms_of, with_axes_kept
from opwright.ops.reductions.sum import sum


def _lower(x: Spec, y: Spec, axis: Axes) -> Reduce:
    return Reduce(x, y, axes_of(x, axis), "multiply")


def _error_scale(x: Array, axis: Axes, keepdims: bool, call: Call) -> Any:
    return abs(np.prod(x, axis, keepdims=keepdims)) * terms_of(call.arguments["x"], axis)


def _gradient(grad: Any, x: Any, axis: Axes, call: Call) -> Any:
    def over_all(terms: Any, reduce: str) -> Any:
        return (prod if reduce == "prod" else sum)(terms, axis=axis, keepdims=True)

    return times(with_axes_kept(grad, call), products_of_others(x, call.outputs[0].dtype, over_all))


@operator(
    inputs={"x": REAL},
    outputs={"y": SUMMED},
    shape=reduced_shape,
    lower=_lower,
    oracle=lambda x, axis, keepdims: np.prod(x, axis, keepdims=keepdims),
    error_scale=_error_scale,
    gradients={"x": Widened(_gradient)},
    batched=["x"],
    cases=[
        example([[1, 2], [3, 4]], axis=1, gives=[2, 12]),
        example([], gives=1.0),
        case((2, 9, 5), axis=(0, 2)).only("floats int8 uint32 bool"),
        refused([1, 2], axis=1, raises=ShapeError),
    ],
)
def prod(
    x: ArrayLike, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, out: Array | None = None
) -> Array:
    """The product of x over `axis`: one axis, several, or all of them by default.

    Dtypes are those of `sum`, and integers wrap. The product of nothing is 1.
    """
