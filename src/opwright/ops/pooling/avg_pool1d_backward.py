from typing import Any

from numpy.typing import ArrayLike

from opwright.core.attributes import Positive
from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.pairing import unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.loops.pooling import WindowSpread
from opwright.ops.pooling import oracles
from opwright.ops.pooling.shared import Ends, along_one

T = DTypeVar("floats")


def _gradient(grad: Any, **attributes: Any) -> Any:
    return ow.avg_pool1d(grad, **attributes)


@operator(
    inputs={"dy": T, "x": Input(T, pairing=unpaired)},
    outputs={"dx": T},
    shape=lambda dy, x, **given: along_one(**given).unpooled(dy, x),
    lower=lambda dy, x, dx, **given: WindowSpread(dy, *along_one(**given).over(x)),
    oracle=lambda dy, x, call, **given: oracles.spread(dy, x, along_one(**given)),
    error_scale=lambda dy, x, call, **given: oracles.spread_error_scale(dy, x, along_one(**given)),
    gradients={"dy": _gradient},
    batched=["dy", "x"],
    cases=[
        example([6.0, 3.0], [0.0] * 6, ksize=3, strides=2, gives=[2, 2, 3, 1, 1, 0]),
        example([2.0, 4.0], [0.0] * 4, ksize=2, strides=1, dilations=2, gives=[1, 2, 1, 2]),
        case((0, 2), (0, 5), ksize=2),
        case((2, 3, 26), (2, 3, 50), ksize=3, strides=2, pads=(1, 1), ceil_mode=True),
        case((2, 60, 19), (2, 60, 19), ksize=25, strides=1, pads=(12, 12), axis=1),
        case((12, 3), (41, 3), ksize=4, pads=(5, 2), count_include_pad=True, axis=0),
        case((4,), (20,), ksize=2, strides=5),
        case((21,), (900,), ksize=100, strides=40),
        case((231,), (300,), ksize=70, strides=1),
        refused([1.0, 2.0], [0.0] * 6, ksize=2, raises=ShapeError),
    ],
)
def avg_pool1d_backward(
    dy: ArrayLike,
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
    """The gradient of `avg_pool1d` with respect to x, given that of its result.

    Each element gets the sum of `dy / divisor` over the windows that hold it. Only x's shape and dtype are read.
    """
