"""`quantize` and `dequantize`, with one scale for each row."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from opwright.core.cases import case, example, refused
from opwright.core.composite import composite
from opwright.core.dtypes import DType, float64
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.operator import Call
from opwright.core.pairing import leading
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec

_STEPS = "int8 float8"


def _largest(dtype: DType) -> float:
    return dtype.limits[1] if dtype.is_integer else dtype.largest


def _scale_dtype(x: Spec) -> DType:
    return x.dtype.compute


def _oracle(x: Array, call: Call) -> tuple[Any, Any]:
    """The scale and each quotient are rounded to the scale's dtype."""
    narrow, dtype = call.outputs[0].dtype, call.outputs[1].dtype.numpy
    largest = _largest(narrow)
    scale = (abs(x).max(-1, keepdims=True, initial=0) / largest).astype(dtype)
    steps = np.where((scale > 0) & np.isfinite(scale), (x / scale).astype(dtype), 0).clip(-largest, largest)
    return np.rint(steps).astype(narrow.numpy) if narrow.is_integer else steps.astype(float), scale[..., 0].astype(
        float
    )


def _quantized(x: Any, dtype: Any) -> tuple[Any, Any]:
    peak = ow.max(abs(x), axis=-1, keepdims=True) if x.sizes[-1] else ow.sum(x, axis=-1, keepdims=True)
    largest = _largest(dtype)
    scale = peak / largest
    steps = ow.where((scale > 0) & ow.isfinite(scale), ow.round(x / scale) if dtype.is_integer else x / scale, 0)
    return ow.clip(steps, -largest, largest).astype(dtype), scale.reshape(x.sizes[:-1])


@composite(
    inputs={"x": DTypeVar("floats")},
    outputs={"q": DTypeVar(_STEPS, attribute="dtype"), "scale": DTypeVar("float32 float64", rule=_scale_dtype)},
    shape=lambda x: (x.shape, x.replacing(-1)),
    oracle=_oracle,
    gradients={"x": None},
    batched=["x"],
    cases=[
        example([[254.0, -5.0, 7.0], [0.0, 0.0, 0.0]], gives=([[127, -2, 4], [0, 0, 0]], [2.0, 0.0])),
        example([[896.0, -0.6]], dtype="float8_e4m3fn", gives=([[448, -0.3125]], [2.0])),
        case((5, 37)),
        refused([1, 2], raises=DTypeError),
    ],
)
def quantize(x: ArrayLike, *, dtype: DTypeLike = "int8") -> tuple[Array, Array]:
    """Each row in int8 or a float8 type, with its own scale: q = x / scale, rounded to nearest with ties to even.

    scale = max(abs(x)) / m, where m is 127 for int8, 448 for float8_e4m3fn and 57,344 for float8_e5m2. In half
    precision the scale is float32. A row whose scale is 0, infinite or NaN has q = 0. It has no gradient.
    """
    return _quantized(x, dtype)


def _dequantized_shape(q: Spec, scale: Spec) -> Shape:
    scale.matching(q.replacing(-1), "one for each row of q")
    return q.shape


def _dequantized(q: Any, scale: Any, dtype: Any) -> Any:
    wide = float64 if dtype is float64 else scale.dtype
    return q.astype(wide) * scale.astype(wide).reshape((*scale.sizes, 1))


@composite(
    inputs={"q": DTypeVar(_STEPS), "scale": Input(DTypeVar("floats"), pairing=leading)},
    outputs={"y": DTypeVar("floats", attribute="dtype")},
    shape=_dequantized_shape,
    oracle=lambda q, scale: q * scale[..., None],
    error_scale=lambda q, scale: abs(q * scale[..., None]),
    gradients={"q": None},
    batched=["q", "scale"],
    cases=[
        example([[127, -2], [1, 0]], [2.0, 0.5], gives=[[254.0, -4.0], [0.5, 0.0]]),
        case((5, 37), (5,)),
        refused(np.array([[1, 2]], np.int8), [1.0, 2.0], raises=ShapeError),
    ],
)
def dequantize(q: ArrayLike, scale: ArrayLike, *, dtype: DTypeLike = "float32", out: Array | None = None) -> Array:
    """Each row of q times its scale, in `dtype`. It undoes `quantize`, to within half a step."""
    return _dequantized(q, scale, dtype)
