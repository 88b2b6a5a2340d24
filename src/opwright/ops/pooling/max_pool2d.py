from typing import Any

from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar
from opwright.loops.pooling import WindowReduce
from opwright.ops.pooling import oracles
from opwright.ops.pooling.max_pool_backward import max_pool_backward
from opwright.ops.pooling.shared import LAST_POOLED_AXIS, Format, Pads, Pair, along_two

T = DTypeVar("floats integers bool")


def _gradient(grad: Any, x: Any, format: str, **attributes: Any) -> Any:
    return max_pool_backward(grad, x, axis=LAST_POOLED_AXIS[format], **attributes)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=lambda x, **given: along_two(**given).pooled(x),
    lower=lambda x, y, **given: WindowReduce(x, *along_two(**given).over(x), "maximum"),
    oracle=lambda x, call, **given: oracles.maxima(x, along_two(**given)),
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([[1, 2, 3, 4], [5, 8, 7, 6]], ksize=2, gives=[[8, 7]]),
        example([[-3.0, -2.0]], ksize=2, strides=1, pads=(0, 1, 1, 0), gives=[[-3, -2]]),
        case((2, 3, 8, 9), ksize=3, strides=1, pads=1),
        case((2, 9, 8, 3), ksize=(3, 2), strides=2, pads=(2, 0, 1, 1), dilations=(1, 3), format="NHWC").only("floats"),
        refused([[1.0, 2.0]], ksize=1, format="NHWC", raises=ShapeError),
        refused([[1.0, 2.0]], ksize=(1, 1, 1), raises=ShapeError),
    ],
)
def max_pool2d(
    x: ArrayLike,
    *,
    ksize: Pair,
    strides: Pair | None = None,
    pads: Pads = 0,
    dilations: Pair = 1,
    ceil_mode: bool = False,
    format: Format = "NCHW",
    out: Array | None = None,
) -> Array:
    """The largest element of each window of each image plane. The windows lie as those of `avg_pool2d` do.

    Pads hold nothing, so a window with no element of x is an error. A window that holds a NaN gives NaN. The
    time per output does not grow with `ksize` at stride 1. The gradient goes to each window's first maximum,
    row by row.
    """
