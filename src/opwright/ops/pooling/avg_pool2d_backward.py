from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.pairing import unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.loops.pooling import WindowSpread
from opwright.ops.pooling import oracles
from opwright.ops.pooling.shared import Format, Pads, Pair, along_two

T = DTypeVar("floats")


def _gradient(grad: Any, **attributes: Any) -> Any:
    return ow.avg_pool2d(grad, **attributes)


@operator(
    inputs={"dy": T, "x": Input(T, pairing=unpaired)},
    outputs={"dx": T},
    shape=lambda dy, x, **given: along_two(**given).unpooled(dy, x),
    lower=lambda dy, x, dx, **given: WindowSpread(dy, *along_two(**given).over(x)),
    oracle=lambda dy, x, call, **given: oracles.spread(dy, x, along_two(**given)),
    error_scale=lambda dy, x, call, **given: oracles.spread_error_scale(dy, x, along_two(**given)),
    gradients={"dy": _gradient},
    batched=["dy", "x"],
    cases=[
        example([[4.0, 8.0]], np.zeros((2, 3)), ksize=2, strides=1, gives=[[1, 3, 2], [1, 3, 2]]),
        case((2, 3, 4, 5), (2, 3, 8, 9), ksize=3, strides=2, pads=1),
        case((2, 5, 4, 3), (2, 9, 8, 3), ksize=(3, 2), strides=2, pads=(2, 0, 1, 1), dilations=(1, 3), format="NHWC"),
        refused([[1.0, 2.0]], np.zeros((2, 2)), ksize=2, raises=ShapeError),
    ],
)
def avg_pool2d_backward(
    dy: ArrayLike,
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
    """The gradient of `avg_pool2d` with respect to x, given that of its result.

    Each element gets the sum of `dy / divisor` over the windows that hold it. Only x's shape and dtype are read.
    """
