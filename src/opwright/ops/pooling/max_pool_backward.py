from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.pairing import unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.loops.pooling import WindowPut
from opwright.ops.gradients import flat
from opwright.ops.pooling import oracles
from opwright.ops.pooling.max_pool_take import max_pool_take
from opwright.ops.pooling.shared import Pads, PerAxis, along_any

T = DTypeVar("floats")


def _error_scale(dy: Array, x: Array, call: Call, **given: Any) -> Array:
    pooling = along_any(**given)
    scale: Array = oracles.put(np.ones_like(dy), x, pooling) * oracles.put(abs(dy), x, pooling)
    return scale


def _gradient(grad: Any, x: Any, **attributes: Any) -> Any:
    return max_pool_take(grad, x, **attributes)


@operator(
    inputs={"dy": T, "x": Input(T, pairing=unpaired)},
    outputs={"dx": T},
    shape=lambda dy, x, **given: along_any(**given).unpooled(dy, x),
    lower=lambda dy, x, dx, **given: WindowPut(x, *along_any(**given).over(x), dy),
    oracle=lambda dy, x, call, **given: oracles.put(dy, x, along_any(**given)),
    error_scale=_error_scale,
    gradients={"dy": _gradient, "x": flat("x")},
    batched=["dy", "x"],
    cases=[
        example([1.0, 2.0, 4.0], [3.0, 5.0, 5.0, 1.0], ksize=2, strides=1, gives=[0, 3, 4, 0]),
        case((2, 5, 4, 3), (2, 9, 8, 3), ksize=(3, 2), strides=2, pads=(2, 0, 1, 1), dilations=(1, 3), axis=2),
        refused([1.0, 2.0], [0.0] * 6, ksize=2, raises=ShapeError),
    ],
)
def max_pool_backward(
    dy: ArrayLike,
    x: ArrayLike,
    *,
    ksize: PerAxis,
    strides: PerAxis | None = None,
    pads: Pads = 0,
    dilations: PerAxis = 1,
    ceil_mode: bool = False,
    axis: int = -1,
    out: Array | None = None,
) -> Array:
    """The gradient of `max_pool1d` or `max_pool2d` with respect to x, given that of its result.

    Each element gets the sum of `dy` over the windows in which `max_pool_indices`, which has the same
    attributes, finds it.
    """
