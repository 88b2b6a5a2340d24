"""ONNX's arithmetic, activations, casts and quantisation."""

import math
from typing import Literal

from opwright.core.dtypes import DType, bool_, float32, float64, int32, int64, uint8
from opwright.graph.building.value import Value
from opwright.models.compose import maths
from opwright.models.compose.maths import binary, folded, rounding, unary
from opwright.models.compose.shapes import (
    along,
    cast,
    constant,
    counting,
    filled,
    length,
    ow,
    reshaped,
    rounding_once,
    scalar,
)
from opwright.models.errors import UnsupportedError
from opwright.models.from_onnx.specs import our_dtype
from opwright.models.translation import Table

_SHORTEST_ROW = 64


def is_plain_exponent(y: Value) -> bool:
    """Whether it is passed on as a number, for which `power` has quicker forms such as the square."""
    return y.node.is_constant and y.shape == () and y.dtype.kind == "float"


def _power(x: Value, y: Value, /) -> Value:
    """The result has the base's dtype, whatever the exponent's."""
    if is_plain_exponent(y) and x.dtype is y.dtype:
        return x ** float(scalar(y))
    if not x.dtype.is_integer or not y.dtype.is_integer:
        wide = x.dtype if x.dtype is y.dtype else float64 if max(x.dtype.size, y.dtype.size) == 8 else float32
        return cast(cast(x, float64 if x.dtype.is_integer else wide) ** cast(y, wide), x.dtype)
    return cast(cast(x, int64) ** cast(y, int64), x.dtype)


def _clip(x: Value, /, min: Value | float | None = None, max: Value | float | None = None) -> Value:
    """A bound that is left out is the dtype's finite limit. Opset 6's defaults, float32's, are past float16's."""
    lowest, highest = maths.finite_extremes(x.dtype)

    def bound(given: Value | float | None, limit: float) -> Value | float:
        if isinstance(given, Value):
            return reshaped(given, ())
        return limit if given is None or highest < math.copysign(1, limit) * given < math.inf else given

    return ow.clip(x, bound(min, lowest), bound(max, highest))


def _is_inf(x: Value, /, *, detect_negative: int, detect_positive: int) -> Value:
    if detect_negative and detect_positive:
        return ow.isinf(x)
    return x == (math.inf if detect_positive else -math.inf if detect_negative else math.nan)


def _shift(x: Value, y: Value, /, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return x << y if direction == "LEFT" else x >> y


def _cast(x: Value, /, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The last two attributes concern only 8-bit floats."""
    return cast(x, our_dtype(to))


def _gelu(x: Value, /, *, approximate: Literal["none", "tanh"]) -> Value:
    return ow.gelu(x, approximate=approximate)


def _hard_sigmoid(x: Value, /, *, alpha: float = 1 / 6, beta: float = 0.5) -> Value:
    return ow.clip(alpha * x + beta, 0, 1)


def _gated(x: Value, gate: Value) -> Value:
    """The gate is 0 at -inf, and so is the product."""
    return ow.clip(x, maths.finite_extremes(x.dtype)[0]) * gate


def _swish(x: Value, /, *, alpha: float) -> Value:
    return (_gated if alpha > 0 else maths.weighted)(x, ow.sigmoid(alpha * x))


def _shrink(x: Value, /, *, bias: float, lambd: float) -> Value:
    step = int(bias) if x.dtype.size == 8 and bias % 1 == 0 and 0 <= bias <= lambd else bias  # Integers stay exact.
    return cast(ow.where(x < -lambd, x + step, ow.where(x > lambd, x - step, 0)), x.dtype)


def _mean(*xs: Value) -> Value:
    total = folded("add")(*xs)
    return ow.where(ow.isfinite(total), total / len(xs), folded("add")(*(x / len(xs) for x in xs)))


def _dropout(
    x: Value,
    /,
    ratio: Value | float | None = None,
    training: Value | None = None,
    *,
    seed: int = 0,
    outputs: int,
    version: int,
) -> list[Value]:
    if not _is_zero(training, default=True) and not _is_zero(ratio, default=False):
        raise UnsupportedError("Dropout that may be training, which is random")
    return [x, filled(x, x.sizes, 1, x.dtype if version < 10 else bool_)] if outputs > 1 else [x]


def _is_zero(given: Value | float | None, default: bool) -> bool:
    """Whether it is so in every run."""
    return given.node.is_constant and not scalar(given) if isinstance(given, Value) else default


def _spread(factor: Value, x: Value, axis: int, block_size: int) -> Value:
    """A scale or a zero point, for the whole tensor, for each slice or for each block, so that it broadcasts."""
    if block_size:
        return ow.gather(factor, counting(x, length(x, axis)) // block_size, axis=axis)
    return reshaped(factor, ()) if factor.size == 1 else along(factor, axis, x.ndim)


def _saturated(x: Value, zero: Value | None, dtype: DType) -> Value:
    y = ow.round(cast(x, x.dtype.compute))
    return cast(y if zero is None else y + cast(zero, y.dtype), dtype)


def _quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = our_dtype(output_dtype) if output_dtype else uint8 if zero is None else zero.dtype
    divided_in = our_dtype(precision) if precision else float64 if scale.dtype is int32 else scale.dtype
    wide = divided_in.compute  # x itself may be too large for a half.
    ratio = cast(cast(x, wide) / cast(_spread(scale, x, axis, block_size), wide), divided_in)
    return _saturated(ratio, None if zero is None else _spread(zero, x, axis, block_size), dtype)


def _of_all(extreme: maths.Reduction, x: Value) -> Value:
    """Row by row first, which the kernel that makes those rows can do while they are in the cache."""
    return extreme(extreme(x, (-1,), True) if x.ndim > 1 and length(x, -1) >= _SHORTEST_ROW else x, None, False)


def _dynamic_quantize(x: Value, /) -> list[Value]:
    low, high = ow.minimum(_of_all(maths.least, x), 0), ow.maximum(_of_all(maths.greatest, x), 0)
    steps = uint8.limits[1]
    scale = ow.where(ow.isinf(high - low), high / steps - low / steps, (high - low) / steps)
    scale = ow.where(scale == 0, 1, scale)
    zero = _saturated(-low / scale, None, uint8)
    return [_saturated(x / scale, zero, uint8), scale, zero]


def _dequantize(
    x: Value, scale: Value, zero: Value | None = None, /, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    steps = cast(x, int32) - (
        constant(x, 0, int32) if zero is None else cast(_spread(zero, x, axis, block_size), int32)
    )
    y = cast(steps, float32) * cast(_spread(scale, x, axis, block_size), float32)
    return cast(y, our_dtype(output_dtype) if output_dtype else scale.dtype)


_UNARY = {
    "Abs": "abs",
    "Acos": "acos",
    "Acosh": "acosh",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan": "atan",
    "Atanh": "atanh",
    "BitwiseNot": "invert",
    "Cos": "cos",
    "Cosh": "cosh",
    "Exp": "exp",
    "Expm1": "expm1",
    "IsNaN": "isnan",
    "Log1p": "log1p",
    "Neg": "negative",
    "Not": "logical_not",
    "Reciprocal": "reciprocal",
    "Relu": "relu",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Softplus": "softplus",
    "Sqrt": "sqrt",
    "Tan": "tan",
    "Tanh": "tanh",
}
_BINARY = {
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Or": "logical_or",
    "Sub": "subtract",
    "Xor": "logical_xor",
}

TABLE: Table = {
    **{theirs: unary(ours) for theirs, ours in _UNARY.items()},
    **{theirs: binary(ours) for theirs, ours in _BINARY.items()},
    "BitShift": _shift,
    "Cast": _cast,
    "CastLike": lambda x, model, /, *, saturate=1, round_mode="up": cast(x, model.dtype),
    "Ceil": rounding("ceil"),
    "Celu": rounding_once(lambda x, /, *, alpha: ow.where(x < 0, alpha * ow.expm1(ow.minimum(x, 0) / alpha), x)),
    "Clip": _clip,
    "DequantizeLinear": _dequantize,
    "Div": maths.truncating_divide,
    "Dropout": _dropout,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "Elu": rounding_once(lambda x, /, *, alpha: maths.elu(x, alpha)),
    "Erf": lambda x, /: cast(ow.erf(x), x.dtype),
    "Floor": rounding("floor"),
    "Gelu": _gelu,
    "HardSigmoid": rounding_once(_hard_sigmoid),
    "HardSwish": rounding_once(lambda x, /: _gated(x, _hard_sigmoid(x))),
    "IsInf": _is_inf,
    "LeakyRelu": rounding_once(lambda x, /, *, alpha: ow.where(x < 0, alpha * x, x)),
    "Max": folded("maximum"),
    "Mean": rounding_once(_mean),
    "Min": folded("minimum"),
    "Mish": rounding_once(lambda x, /: _gated(x, ow.tanh(ow.softplus(x)))),
    "Mod": lambda x, y, /, *, fmod: ow.fmod(x, y) if fmod else x % y,
    "PRelu": lambda x, slope, /: ow.where(x < 0, slope * x, x),
    "Pow": _power,
    "QuantizeLinear": _quantize,
    "Round": rounding("round"),
    "Selu": rounding_once(lambda x, /, *, alpha, gamma: gamma * maths.elu(x, alpha)),
    "Shrink": rounding_once(_shrink),
    "Softsign": maths.softsign,
    "Sum": rounding_once(folded("add")),
    "Swish": rounding_once(_swish),
    "ThresholdedRelu": lambda x, /, *, alpha: ow.where(x > alpha, x, 0),
    "Where": lambda condition, x, y, /: ow.where(condition, x, y),
}
