"""`rms_norm`, `add_rms_norm` and `layer_norm`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.composite import composite
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.ops.reductions.shared import summing_error

T = DTypeVar("floats")
_OPTIONAL = Input(T, presence="optional")

# For each square, the root and the products.
_ROUNDINGS = 10


def _shape(x: Spec, *per_column: Spec | None) -> Shape:
    length = x.length(-1)
    for each in filter(None, per_column):
        each.matching((length,), "one for each element of a row of x")
    return x.shape


def _sum_shape(x: Spec, residual: Spec, weight: Spec | None) -> list[Shape]:
    return [_shape(Spec(residual.matching(x.shape, "x's"), x.dtype, x.name), weight)] * 2


def _row_mean(x: Any) -> Any:
    return ow.mean(x, axis=-1, keepdims=True)


def _into_range(peak: Any, eps: float) -> Any:
    """A factor that keeps the squares of numbers up to `peak`, and the cube in a gradient, well within range.

    It is 1 for ordinary numbers, which then round as in the plain formula. No result depends on it but by rounding.
    """
    peak = ow.maximum(peak.graph.stop_gradient(peak), math.sqrt(max(eps, 0)))
    ordinary, most = 2.0 ** (peak.dtype.max_exponent // 4), 2.0 ** (peak.dtype.max_exponent - 8)
    return ow.where((peak > ordinary) | (peak < 1 / ordinary), 1 / ow.clip(peak, 1 / most, most), 1)


def _over_rms(x: Any, eps: float) -> Any:
    if not x.sizes[-1]:
        return x
    factor = _into_range(ow.max(abs(x), axis=-1, keepdims=True), eps)
    scaled = x * factor
    return scaled * ow.rsqrt(_row_mean(ow.square(scaled)) + eps * factor * factor)


def _standardized(x: Any, eps: float) -> Any:
    if not x.sizes[-1]:
        return x
    fixed = x.graph.stop_gradient
    low, high = (extreme(x, axis=-1, keepdims=True) for extreme in (ow.min, ow.max))
    # The mean of numbers far from 0 is rounded by more than they may differ. Their offsets from the nearest are exact.
    origin = fixed(ow.minimum(ow.maximum(low, 0), high))
    factor = _into_range(ow.maximum(high - origin, origin - low), eps)
    offsets = (x - origin) * factor
    # `drift` is 0. The mean's gradient flows through it, and so needs no pass along the row of its own.
    mean = _row_mean(offsets)
    centred, drift = offsets - fixed(mean), mean - fixed(mean)
    scale = ow.rsqrt(_row_mean(ow.square(centred)) - drift * drift + eps * factor * factor)
    return centred * scale - drift * scale


def _affine(x: Any, weight: Any, bias: Any = None) -> Any:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


def _exact(x: Array, eps: float, centres: bool = False) -> Any:
    """Where long doubles are wider, no square of a float64 overflows."""
    wide, count = x.astype(np.longdouble), x.shape[-1]
    if centres:
        wide = wide - wide[..., :1]
        wide = wide - wide.sum(-1, keepdims=True) / count
    return (wide / np.sqrt((wide * wide).sum(-1, keepdims=True) / count + eps)).astype(float)


def _rms_oracle(x: Array, weight: Array | None, eps: float) -> Any:
    return _exact(x, eps) * (1 if weight is None else weight)


def _layer_oracle(x: Array, weight: Array | None, bias: Array | None, eps: float) -> Any:
    return _exact(x, eps, centres=True) * (1 if weight is None else weight) + (0 if bias is None else bias)


def _error(magnitudes: Array, weight: Array | None, call: Call) -> Any:
    """An element may underflow before it is weighted."""
    count, least = magnitudes.shape[-1], np.finfo(call.outputs[0].dtype.compute.numpy).smallest_normal
    errors = magnitudes * (summing_error(1, count) + _ROUNDINGS) + count * float(least)
    return errors * (1 if weight is None else abs(weight))


def _layer_error(x: Array, weight: Array | None, bias: Array | None, eps: float, call: Call) -> Any:
    """The mean errs in proportion to the row's largest deviation."""
    sizes = abs(_exact(x, eps, centres=True))
    return _error(sizes + sizes.max(-1, keepdims=True, initial=0), weight, call) + (0 if bias is None else abs(bias))


_REFUSALS = refused([1, 2], raises=DTypeError), refused([1.0, 2.0], [1.0], raises=ShapeError)


@composite(
    inputs={"x": T, "weight": _OPTIONAL},
    outputs={"y": T},
    shape=lambda x, weight: _shape(x, weight),
    oracle=_rms_oracle,
    error_scale=lambda x, weight, eps, call: _error(abs(_exact(x, eps)), weight, call),
    cases=[
        example([[2.0, -2.0], [2.0**900, 2.0**900]], [1.0, 3.0], eps=0.0, gives=[[1.0, -3.0], [1.0, 3.0]]),
        case((5, 37), (37,)),
        case((2, 3, 8), eps=0.5).only("float32 float64"),
        *_REFUSALS,
    ],
)
def rms_norm(x: ArrayLike, weight: ArrayLike | None = None, *, eps: float = 1e-6, out: Array | None = None) -> Array:
    """x / sqrt(mean(x ** 2) + eps) * weight, along the last axis. No finite x overflows on the way."""
    return _affine(_over_rms(x, eps), weight)


@composite(
    inputs={"x": T, "residual": T, "weight": _OPTIONAL},
    outputs={"y": T, "total": T},
    shape=_sum_shape,
    oracle=lambda x, residual, weight, eps: (_rms_oracle(x + residual, weight, eps), x + residual),
    error_scale=lambda x, residual, weight, eps, call: (
        _error(abs(_exact(x + residual, eps)), weight, call),
        abs(x + residual),
    ),
    cases=[
        example([1.0, 3.0], [1.0, -5.0], eps=0.0, gives=([1.0, -1.0], [2.0, -2.0])),
        case((5, 37), (5, 37), (37,)),
        refused([1.0, 2.0], [1.0], raises=ShapeError),
    ],
)
def add_rms_norm(
    x: ArrayLike, residual: ArrayLike, weight: ArrayLike | None = None, *, eps: float = 1e-6
) -> tuple[Array, Array]:
    """`rms_norm` of x + residual, and that sum. A half-precision sum is normalised before it is rounded."""
    total = ow.add(x, residual)
    return _affine(_over_rms(total, eps), weight), total


@composite(
    inputs={"x": T, "weight": _OPTIONAL, "bias": _OPTIONAL},
    outputs={"y": T},
    shape=lambda x, weight, bias: _shape(x, weight, bias),
    oracle=_layer_oracle,
    error_scale=_layer_error,
    cases=[
        example([2.0**52, 2.0**52 + 1], [1.0, 3.0], [0.0, 1.0], eps=0.0, gives=[-1.0, 4.0]),
        case((5, 37), (37,), (37,)),
        case((2, 3, 8), eps=0.5).only("float32 float64"),
        *_REFUSALS,
    ],
)
def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    out: Array | None = None,
) -> Array:
    """(x - mean(x)) / sqrt(var(x) + eps) * weight + bias, along the last axis.

    No finite x overflows on the way, and a row far from 0 keeps its digits.
    """
    return _affine(_standardized(x, eps), weight, bias)
