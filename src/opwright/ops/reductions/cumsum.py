from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.ops.reductions.shared import REAL, SUMMED, accumulated, running_shape, scanning, summing_error


def _oracle(x: Array, axis: int | None, exclusive: bool, reverse: bool) -> Any:
    return accumulated(np.add, x, axis, exclusive, reverse)


def _error_scale(x: Array, axis: int | None, exclusive: bool, reverse: bool, call: Call) -> Any:
    magnitudes, terms = _oracle(abs(x), axis, exclusive, reverse), x.size if axis is None else x.shape[axis]
    return magnitudes * terms if call.outputs[0].dtype.size == 8 else summing_error(magnitudes, terms)


def _gradient(grad: Any, axis: int | None, exclusive: bool, reverse: bool, call: Call) -> Any:
    sums: Any = cumsum(grad, axis=axis, exclusive=exclusive, reverse=not reverse)
    return sums.reshape(call.arguments["x"].sizes)


@operator(
    inputs={"x": REAL},
    outputs={"y": SUMMED},
    shape=running_shape,
    lower=scanning("add"),
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([[1, 2], [3, 4]], gives=[1, 3, 6, 10]),
        example([1, 2, 3], exclusive=True, gives=[0, 1, 3]),
        example([1, 2, 3], reverse=True, gives=[6, 5, 3]),
        case((2, 0), axis=0).only("float32 float64"),
        case((2, 9, 21), axis=1, exclusive=True, reverse=True).only("float32 float64"),
        case((3, 37), axis=-1),
        refused([1, 2], axis=1, raises=ShapeError),
    ],
)
def cumsum(
    x: ArrayLike, *, axis: int | None = None, exclusive: bool = False, reverse: bool = False, out: Array | None = None
) -> Array:
    """Running sums of x along `axis`, or by default of x flattened in C order.

    With `exclusive`, each sum leaves out its own element, so the first is 0. With `reverse`, they run from the end.
    Dtypes are those of `sum`. A long float32 or half sum is carried in float64, so it does not drift.
    """
