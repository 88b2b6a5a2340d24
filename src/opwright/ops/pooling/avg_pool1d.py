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
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Chosen, Widened
from opwright.loops.pooling import WindowReduce
from opwright.ops.gradients import Zeros
from opwright.ops.pooling import oracles
from opwright.ops.pooling.avg_pool1d_backward import avg_pool1d_backward
from opwright.ops.pooling.shared import Ends, along_one
from opwright.ops.reductions.shared import taken, without_nans

T = DTypeVar("floats")


def _shape(x: Spec, skip_nan: bool, **given: Any) -> Shape:
    if skip_nan and given["count_include_pad"]:
        raise ShapeError("count_include_pad", "is True", "False, since `skip_nan` counts only the numbers in x")
    return along_one(**given).pooled(x)


def _oracle(x: Array, skip_nan: bool, call: Call, **given: Any) -> Array:
    pooling, counted = along_one(**given), taken(x, skip_nan)
    means = oracles.means(np.where(counted, x, 0), pooling)
    return means / oracles.means(counted.astype(float), pooling) if skip_nan else means


def _error_scale(x: Array, skip_nan: bool, call: Call, **given: Any) -> Array:
    pooling, counted = along_one(**given), taken(x, skip_nan)
    scale = oracles.mean_error_scale(np.where(counted, x, 0), pooling)
    return 2 * scale / oracles.means(counted.astype(float), pooling) if skip_nan else scale


def _gradient(grad: Any, call: Call, zeros: Zeros, skip_nan: bool, **attributes: Any) -> Any:
    return avg_pool1d_backward(grad, zeros(call.arguments["x"]), **attributes)


def _skipping_gradient(grad: Any, x: Any, call: Call, skip_nan: bool, **attributes: Any) -> Any:
    flags = ow.astype(ow.equal(x, x), dtype=call.outputs[0].dtype.name)
    present = avg_pool1d(flags, **attributes)
    shares = ow.divide(grad, ow.where(ow.equal(present, 0), 1, present))
    return without_nans(avg_pool1d_backward(shares, flags, **attributes), x, skip_nan)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=lambda x, y, skip_nan, **given: WindowReduce(x, *along_one(**given).over(x), "mean", skip_nan),
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x": Chosen(lambda skip_nan: Widened(_skipping_gradient) if skip_nan else _gradient)},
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
        example([1.0, np.nan, np.nan, 2.0, 4.0], ksize=2, strides=1, skip_nan=True, gives=[1, np.nan, 2, 3]),
        refused([1.0, 2.0], ksize=2, count_include_pad=True, skip_nan=True, raises=ShapeError),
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
    skip_nan: bool = False,
    out: Array | None = None,
) -> Array:
    """Average the windows along `axis`: each window's sum over its divisor.

    With width W, window k, stride s (by default k) and pads (L, R), there are 1 + (W + L + R - k) / s
    windows, rounded down, or up under `ceil_mode`; a last one that starts at or past W + L is dropped.
    A window's divisor counts the elements of x in it, and the pads too under `count_include_pad` (which
    PyTorch sets by default). No window, or a divisor of 0, is an error. With `dilations` d, a window's k taps
    lie d apart, so that (k - 1) d + 1 takes the place of k above.

    A NaN, an infinity or a huge value affects only the windows that hold it, and the time per output does
    not grow with `ksize` at stride 1. `skip_nan` averages the elements that are not NaN, and gives NaN where
    there are none. It does not go with `count_include_pad`.
    """
