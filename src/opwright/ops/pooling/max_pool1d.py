from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import Positive
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Spec
from opwright.loops.pooling import WindowReduce
from opwright.ops.pooling import oracles
from opwright.ops.pooling.max_pool_backward import max_pool_backward
from opwright.ops.pooling.shared import Ends, along_one
from opwright.ops.reductions.shared import skips, without_nans

T = DTypeVar("floats integers bool")


def _lower(x: Spec, y: Spec, skip_nan: bool, **given: Any) -> WindowReduce:
    return WindowReduce(x, *along_one(**given).over(x), "maximum", skips(x, skip_nan))


def _oracle(x: Array, skip_nan: bool, call: Call, **given: Any) -> Array:
    return oracles.maxima(x, along_one(**given), skip_nan)


def _gradient(grad: Any, x: Any, call: Call, skip_nan: bool, **attributes: Any) -> Any:
    if not skip_nan:
        return max_pool_backward(grad, x, **attributes)
    # A NaN must lose even to -inf, which therefore ties with the lowest finite number here.
    dtype = call.outputs[0].dtype
    lowest = -(2 - 2.0 ** (1 - dtype.precision)) * 2.0**dtype.max_exponent
    ranked = without_nans(ow.maximum(x, lowest), x, skip_nan, -np.inf)
    return without_nans(max_pool_backward(grad, ranked, **attributes), x, skip_nan)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=lambda x, skip_nan, **given: along_one(**given).pooled(x),
    lower=_lower,
    oracle=_oracle,
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([1, 5, 3, 2], ksize=2, gives=[5, 3]),
        example([-1.0, -2.0, np.nan, -4.0], ksize=2, strides=1, pads=(1, 0), gives=[-1, -1, np.nan, np.nan]),
        case((2, 41, 3), ksize=3, strides=2, pads=(2, 1), dilations=2, ceil_mode=True, axis=1),
        case((0, 5), ksize=2).only("float32 float64"),
        example([1.0, np.nan, np.nan, -np.inf], ksize=2, strides=1, skip_nan=True, gives=[1, np.nan, -np.inf]),
        refused([1j, 2j], ksize=2, raises=DTypeError),
        refused([1.0, 2.0], ksize=2, pads=(2, 0), raises=ShapeError),
        refused([1.0], ksize=2, strides=1, pads=2, dilations=2, raises=ShapeError),
    ],
)
def max_pool1d(
    x: ArrayLike,
    *,
    ksize: Positive,
    strides: Positive | None = None,
    pads: Ends = (0, 0),
    dilations: Positive = 1,
    ceil_mode: bool = False,
    axis: int = -1,
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """The largest element of each window along `axis`. The windows lie as those of `avg_pool1d` do.

    Pads hold nothing, so a window with no element of x is an error. A window that holds a NaN gives NaN. The
    time per output does not grow with `ksize` at stride 1. The gradient goes to each window's first maximum.
    `skip_nan` leaves NaNs out, and gives NaN where there is nothing else.
    """
