import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar
from opwright.loops.pooling import WindowArgmax
from opwright.ops.pooling import oracles
from opwright.ops.pooling.shared import Pads, PerAxis, along_any


@operator(
    inputs={"x": DTypeVar("floats integers bool")},
    outputs={"indices": DTypeVar("int64")},
    shape=lambda x, **given: along_any(**given).pooled(x),
    lower=lambda x, indices, **given: WindowArgmax(x, *along_any(**given).over(x)),
    oracle=lambda x, call, **given: oracles.positions(x, along_any(**given)),
    batched=["x"],
    cases=[
        example([[1.0, 2.0, 7.0, 4.0], [5.0, 8.0, 7.0, 6.0]], ksize=(2, 2), gives=[[5, 2]]),
        example([-0.0, 0.0, np.inf, np.nan, np.nan], ksize=2, strides=1, gives=[0, 2, 3, 3]),
        case((2, 9, 8, 3), ksize=(3, 2), strides=2, pads=(2, 0, 1, 1), dilations=(1, 3), axis=2),
        refused(np.zeros((2, 2, 2)), ksize=(1, 1, 1), raises=ShapeError),
        refused([1.0, 2.0], ksize=1, strides=(1, 1), raises=ShapeError),
    ],
)
def max_pool_indices(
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
    """Where `max_pool1d` or `max_pool2d` finds each maximum: the first, or the first NaN.

    `ksize` has an entry for each pooled axis, and `axis` is the last of those: -1 for "NCHW", -2 for "NHWC".
    A position counts from the start of the pooled axes, as `row * W + column`, like PyTorch's `return_indices`.
    """
