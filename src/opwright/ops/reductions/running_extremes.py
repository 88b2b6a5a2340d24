"""`cummin` and `cummax`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import Case, case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import Function, operator
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.registry import ow
from opwright.core.spec import Spec
from opwright.loops.reductions import Running
from opwright.ops.gradients import Zeros, counting
from opwright.ops.reductions.shared import REAL, accumulated, running_shape, scanning


def _gradient(grad: Any, x: Any, y: Any, axis: int | None, reverse: bool, call: Call, zeros: Zeros) -> Any:
    source, shape = call.arguments["x"], call.outputs[0].sizes
    x, places = x.reshape(shape), counting(source.size, zeros).reshape(shape)
    holds = ow.logical_or(ow.equal(x, y), ow.isnan(x))
    # A line's first element always holds its own result, so what stands for the others never shows.
    marks = ow.where(holds, places, ow.max(places) if reverse and source.size else 0)
    chosen: Any = (cummin if reverse else cummax)(marks, axis=axis, reverse=reverse)
    blank = zeros(Spec((source.size,), source.dtype))
    return ow.index_add(blank, chosen.reshape((source.size,)), grad.reshape((source.size,))).reshape(source.sizes)


def _running(combine: Running, extreme: np.ufunc, *cases: Case) -> Callable[[Function], Function]:
    return operator(
        inputs={"x": REAL},
        outputs={"y": REAL},
        shape=running_shape,
        lower=scanning(combine),
        oracle=lambda x, axis, reverse: accumulated(extreme, x, axis, False, reverse),
        gradients={"x": _gradient},
        batched=["x"],
        cases=[
            *cases,
            example([1.0, np.nan, 3.0], gives=[1, np.nan, np.nan]),
            case((3, 37), axis=-1).only("floats int8 uint64 bool"),
            case((9, 21), axis=0, reverse=True).only("float32 float64"),
            refused([1, 2], axis=1, raises=ShapeError),
        ],
    )


@_running("minimum", np.minimum, example([3, 4, 1, 2], gives=[3, 3, 1, 1]))
def cummin(x: ArrayLike, *, axis: int | None = None, reverse: bool = False, out: Array | None = None) -> Array:
    """The least element so far along `axis`, or by default in x flattened in C order. `reverse` runs from the end.

    NaN propagates. The gradient goes to the latest of the elements that tie, or of the NaNs.
    """


@_running("maximum", np.maximum, example([1, 3, 2, 4], gives=[1, 3, 3, 4]))
def cummax(x: ArrayLike, *, axis: int | None = None, reverse: bool = False, out: Array | None = None) -> Array:
    """The greatest element so far along `axis`, or by default in x flattened in C order. `reverse` runs from the end.

    NaN propagates. The gradient goes to the latest of the elements that tie, or of the NaNs.
    """
