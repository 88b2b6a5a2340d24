from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import Positive
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.loops.pooling import WindowMean
from opwright.ops.gradients import Zeros
from opwright.ops.pooling import oracles
from opwright.ops.pooling.avg_pool1d_backward import avg_pool1d_backward
from opwright.ops.pooling.shared import Ends, along_one

T = DTypeVar("floats")


def _gradient(grad: Any, call: Call, zeros: Zeros, **attributes: Any) -> Any:
    return avg_pool1d_backward(grad, zeros(call.arguments["x"]), **attributes)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=lambda x, **given: along_one(**given).pooled(x),
    lower=lambda x, y, **given: WindowMean(x, *along_one(**given).over(x)),
    oracle=lambda x, call, **given: oracles.means(x, along_one(**given)),
    error_scale=lambda x, call, **given: oracles.mean_error_scale(x, along_one(**given)),
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([1.0, 3.0, 5.0, 7.0], ksize=2, gives=[2, 6]),
        example([3.0, 6.0, 9.0], ksize=3, strides=1, pads=(1, 1), gives=[4.5, 6, 7.5]),
        example(np.array([40000, 40000], "float16"), ksize=2, gives=[40000]),
        example([1.0, 2.0, 5.0, 8.0], ksize=2, strides=1, pads=(1, 0), dilations=2, gives=[2, 3, 5]),
        case((0, 5), ksize=2),
        case((2, 3, 50), ksize=3, strides=2, pads=(1, 1), ceil_mode=True),
        case((2, 60, 19), ksize=25, strides=1, pads=(12, 12), axis=1),
        case((41, 3), ksize=4, pads=(5, 2), count_include_pad=True, axis=0),
        case((900,), ksize=100, strides=40),
        case((300,), ksize=70, strides=1),
        refused([1, 2], ksize=2, raises=DTypeError),
        refused([1.0, 2.0], ksize=3, raises=ShapeError),
        refused([1.0, 2.0], ksize=0, raises=ShapeError),
        refused([1.0, 2.0], ksize=1, pads=(1, 0), raises=ShapeError),
        refused([1.0, 2.0], ksize=1, pads=(-1, 0), raises=ShapeError),
    ],
)
def avg_pool1d(
    x: ArrayLike,
    *,
    ksize: Positive,
    strides: Positive | None = None,
    pads: Ends = (0, 0),
    dilations: Positive = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    axis: int = -1,
    out: Array | None = None,
) -> Array:
    """Average the windows along `axis`: each window's sum over its divisor.

    With width W, window k, stride s (by default k) and pads (L, R), there are 1 + (W + L + R - k) / s
    windows, rounded down, or up under `ceil_mode`; a last one that starts at or past W + L is dropped.
    A window's divisor counts the elements of x in it, and the pads too under `count_include_pad` (which
    PyTorch sets by default). No window, or a divisor of 0, is an error. With `dilations` d, a window's k taps
    lie d apart, so that (k - 1) d + 1 takes the place of k above.

    A NaN, an infinity or a huge value affects only the windows that hold it, and the time per output does
    not grow with `ksize` at stride 1.
    """
