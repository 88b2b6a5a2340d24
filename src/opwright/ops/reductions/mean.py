from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.dtypes import DType, float64
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Spec
from opwright.core.symbols import greater
from opwright.loops.reductions import Reduce
from opwright.ops.layout.broadcast_to import broadcast_to
from opwright.ops.reductions.shared import REAL, Axes, axes_of, reduced_shape, summing_error, terms_of, with_axes_kept


def _dtype(x: Spec) -> DType:
    return x.dtype if x.dtype.kind == "float" else float64


def _lower(x: Spec, y: Spec, axis: Axes) -> Reduce:
    return Reduce(x, y, axes_of(x, axis), "add", divisor=terms_of(x, axis))


def _oracle(x: Array, axis: Axes, keepdims: bool) -> Any:
    return np.sum(x, axis, float, keepdims=keepdims) / np.sum(np.ones(x.shape), axis, keepdims=keepdims)


def _error_scale(x: Array, axis: Axes, keepdims: bool, call: Call) -> Any:
    return summing_error(_oracle(abs(x.astype(float)), axis, keepdims), terms_of(call.arguments["x"], axis) + 1)


def _gradient(grad: Any, axis: Axes, call: Call) -> Any:
    x = call.arguments["x"]
    kept, terms = with_axes_kept(grad, call), greater(terms_of(x, axis), 1)
    wide = kept if x.dtype == x.dtype.compute else ow.astype(kept, dtype=x.dtype.compute.name)
    # A compiler's open size would be a constant to an operator.
    return broadcast_to(ow.divide(wide, terms) if isinstance(terms, int) else wide / terms, shape=x.sizes)


@operator(
    inputs={"x": REAL},
    outputs={"y": DTypeVar("floats", rule=_dtype)},
    shape=reduced_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([[1, 2], [4, 8]], axis=1, gives=[1.5, 6.0]),
        example([], gives=np.nan),
        case((3, 9, 11), axis=(1, 2), keepdims=True).only("floats uint8 int64 bool"),
        refused([1, 2], axis=-2, raises=ShapeError),
    ],
)
def mean(
    x: ArrayLike, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, out: Array | None = None
) -> Array:
    """The mean of x over `axis`: one axis, several, or all of them by default.

    Integers and bools give float64. float16 40000, 40000 averages to 40000. The mean of nothing is NaN.
    """
