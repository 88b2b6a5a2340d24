from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative, Positive
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops import Map
from opwright.ops.pooling.oracles import oracle_axes
from opwright.ops.pooling.shared import along_one
from opwright.scalar import apply, cast, position

T = DTypeVar("float32 float16 int8 int16 uint8 int32 int64 float64")

# The result's shape, with 0 on the pooled axis. x has the same rank and is pooled along the same axis.
_RESULT_SHAPES = {"NCHW": (1, 16, 1, 0), "NHWC": (1, 1, 0, 16), "NC1HWC0": (1, 1, 1, 0, 16)}


def _shape(x: Spec, format: str, **pooling: Any) -> Shape:
    shape = _RESULT_SHAPES[format]
    count = along_one(-1, **pooling).pooled_lengths([x.with_rank(len(shape))[shape.index(0)]])[0]
    return tuple(size or count for size in shape)


def _lower(x: Spec, y: Spec, format: str, **pooling: Any) -> Map:
    axis = _RESULT_SHAPES[format].index(0)
    windows = along_one(axis, **pooling).windows(x)[0]
    low, high = windows.counted
    start = position() * windows.stride
    divisor = apply("minimum", start + windows.size, high) - apply("maximum", start, low)
    weight = apply("equal", divisor, 1) if y.dtype.is_integer else apply("divide", 1, cast(divisor, y.dtype))
    outer, _, inner = y.around(axis)
    return Map(weight, y, repeat=(outer, inner))


def _oracle(x: Array, call: Call, format: str, **pooling: Any) -> Array:
    (along,) = oracle_axes(x.shape, along_one(2 if format == "NHWC" else 3, **pooling))
    weights = np.tile(1 / along.divisors, (16, 1)).astype(x.dtype)
    if format == "NCHW":
        return weights[None, :, None]
    return weights.T[None, None] if format == "NHWC" else weights.T[None, None, None]


def _error_scale(x: Array, call: Call, format: str, **pooling: Any) -> Array:
    return 2 * _oracle(x, call, format, **pooling)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    cases=[
        example(np.zeros((1, 1, 1, 3)), ksize=2, strides=2, pads=(1, 0), gives=[[[[1, 0.5]]] * 16]),
        case((2, 3, 1, 70), ksize=3, strides=2, pads=(1, 1), ceil_mode=True),
        case((1, 1, 5, 0), ksize=2, strides=2, pads=(1, 1), format="NHWC"),
        case((1, 2, 1, 90, 16), ksize=7, strides=1, pads=(6, 3), count_include_pad=True, format="NC1HWC0"),
        refused(np.zeros((1, 6)), ksize=2, strides=2, pads=(0, 0), raises=ShapeError),
        refused(np.zeros((1, 1, 1, 6)), ksize=2, strides=2, pads=(0, 0), format="ND", raises=ShapeError),
        refused(np.zeros((1, 1, 1, 6), "uint16"), ksize=2, strides=2, pads=(0, 0), raises=DTypeError),
    ],
)
def avg_pool1d_avg_matrix(
    x: ArrayLike,
    *,
    ksize: Positive,
    strides: Positive,
    pads: tuple[NonNegative, NonNegative],
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    format: Literal["NCHW", "NHWC", "NC1HWC0"] = "NCHW",
    out: Array | None = None,
) -> Array:
    """1 / divisor for each window of `avg_pool1d`, repeated over 16 channels.

    Only x's shape and dtype are read. As in CANN, an integer dtype truncates, so it holds 1 for a divisor
    of 1 and 0 otherwise.

    | format | x's rank | Pooled axis | Result shape |
    |---|---|---|---|
    | NCHW | 4 | 3 | (1, 16, 1, windows) |
    | NHWC | 4 | 2 | (1, 1, windows, 16) |
    | NC1HWC0 | 5 | 3 | (1, 1, 1, windows, 16) |
    """
