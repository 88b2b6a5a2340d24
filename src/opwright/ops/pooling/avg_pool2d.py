from typing import Any

from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.loops.pooling import WindowReduce
from opwright.ops.gradients import Zeros
from opwright.ops.pooling import oracles
from opwright.ops.pooling.avg_pool2d_backward import avg_pool2d_backward
from opwright.ops.pooling.shared import Format, Pads, Pair, along_two

T = DTypeVar("floats")


def _gradient(grad: Any, call: Call, zeros: Zeros, **attributes: Any) -> Any:
    return avg_pool2d_backward(grad, zeros(call.arguments["x"]), **attributes)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=lambda x, **given: along_two(**given).pooled(x),
    lower=lambda x, y, **given: WindowReduce(x, *along_two(**given).over(x), "mean"),
    oracle=lambda x, call, **given: oracles.means(x, along_two(**given)),
    error_scale=lambda x, call, **given: oracles.mean_error_scale(x, along_two(**given)),
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([[1.0, 2.0, 3.0, 4.0], [5.0, 8.0, 7.0, 6.0]], ksize=2, gives=[[4, 5]]),
        example([[4.0, 8.0]], ksize=2, strides=1, pads=(1, 0, 0, 0), count_include_pad=True, gives=[[3]]),
        case((2, 3, 8, 9), ksize=3, strides=1, pads=1),
        case((2, 9, 8, 3), ksize=(3, 2), strides=2, pads=(2, 0, 1, 1), dilations=(1, 3), ceil_mode=True, format="NHWC"),
        refused([[1, 2]], ksize=1, raises=DTypeError),
        refused([1.0, 2.0], ksize=1, raises=ShapeError),
        refused([[1.0, 2.0]], ksize=1, pads=(0, 0, 0), raises=ShapeError),
    ],
)
def avg_pool2d(
    x: ArrayLike,
    *,
    ksize: Pair,
    strides: Pair | None = None,
    pads: Pads = 0,
    dilations: Pair = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    format: Format = "NCHW",
    out: Array | None = None,
) -> Array:
    """Average the windows of each image plane. On each of the two axes they lie as those of `avg_pool1d` do.

    x is (..., H, W) for "NCHW" and (..., H, W, C) for "NHWC". `ksize`, `strides` (by default `ksize`) and
    `dilations` are each (vertical, horizontal) or one integer for both. `pads` is (top, bottom, left, right),
    (vertical, horizontal) or one integer. A divisor counts the pads only under `count_include_pad`, which
    PyTorch sets by default.
    """
