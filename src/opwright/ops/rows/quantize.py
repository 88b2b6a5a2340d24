"""`quantize` and `dequantize`, with one scale for each row."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from opwright.core.cases import case, example, refused
from opwright.core.composite import composite
from opwright.core.dtypes import DType, float64
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec

_LARGEST = 127


def _scale_dtype(x: Spec) -> DType:
    return x.dtype.compute


def _oracle(x: Array, call: Call) -> tuple[Any, Any]:
    """The scale and each quotient are rounded to the scale's dtype."""
    dtype = call.outputs[1].dtype.numpy
    scale = (abs(x).max(-1, keepdims=True, initial=0) / _LARGEST).astype(dtype)
    steps = np.nan_to_num((x / scale).astype(dtype), posinf=0, neginf=0)
    return np.rint(steps).clip(-_LARGEST, _LARGEST).astype(np.int8), scale[..., 0].astype(float)


def _quantized(x: Any) -> tuple[Any, Any]:
    peak = ow.max(abs(x), axis=-1, keepdims=True) if x.sizes[-1] else ow.sum(x, axis=-1, keepdims=True)
    scale = peak / _LARGEST
    steps = ow.where((scale > 0) & ow.isfinite(scale), ow.round(x / scale), 0)
    return ow.clip(steps, -_LARGEST, _LARGEST).astype("int8"), scale.reshape(x.sizes[:-1])


@composite(
    inputs={"x": DTypeVar("floats")},
    outputs={"q": DTypeVar("int8"), "scale": DTypeVar("float32 float64", rule=_scale_dtype)},
    shape=lambda x: (x.shape, x.replacing(-1)),
    oracle=_oracle,
    gradients={"x": None},
    batched=["x"],
    cases=[
        example([[254.0, -5.0, 7.0], [0.0, 0.0, 0.0]], gives=([[127, -2, 4], [0, 0, 0]], [2.0, 0.0])),
        case((5, 37)),
        refused([1, 2], raises=DTypeError),
    ],
)
def quantize(x: ArrayLike) -> tuple[Array, Array]:
    """Each row as int8 steps of its own scale: scale = max(abs(x)) / 127, and q = round(x / scale), ties to even.

    The scale of halves is float32. A row whose scale is 0, infinite or NaN has q = 0. It has no gradient.
    """
    return _quantized(x)


def _dequantized_shape(q: Spec, scale: Spec) -> Shape:
    scale.matching(q.replacing(-1), "one for each row of q")
    return q.shape


def _dequantized(q: Any, scale: Any, dtype: Any) -> Any:
    wide = float64 if dtype is float64 else scale.dtype
    return q.astype(wide) * scale.astype(wide).reshape((*scale.sizes, 1))


@composite(
    inputs={"q": DTypeVar("int8"), "scale": DTypeVar("floats")},
    outputs={"y": DTypeVar("floats", attribute="dtype")},
    shape=_dequantized_shape,
    oracle=lambda q, scale: q * scale[..., None],
    error_scale=lambda q, scale: abs(q * scale[..., None]),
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
