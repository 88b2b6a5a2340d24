"""TensorFlow's arithmetic, activations and casts."""

from collections.abc import Callable
from typing import Literal

from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType
from opwright.core.errors import ShapeError
from opwright.graph.building.value import Value
from opwright.models.compose import maths
from opwright.models.compose.checks import checked
from opwright.models.compose.maths import binary, folded, rounding, unary
from opwright.models.compose.shapes import along, cast, constant, length, ow, rounding_once
from opwright.models.translation import Table, Translation

Binary = Callable[[Value, Value], Value]
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _dividing(function: Binary) -> Binary:
    def translate(x: Value, y: Value, /) -> Value:
        return function(x, checked(y, ow.all(y), "no integer is divided by zero") if y.dtype.is_integer else y)

    return translate


def _floor_divide(x: Value, y: Value) -> Value:
    """The rounded quotient is floored, so 1 // 0.1 is 10. To NumPy it is 9."""
    return x // y if x.dtype.is_integer else ow.floor(x / y)


def _truncate_divide(x: Value, y: Value) -> Value:
    return rounding("trunc")(maths.truncating_divide(x, y))


def _reciprocal(x: Value, /) -> Value:
    return _dividing(maths.truncating_divide)(constant(x, 1), x) if x.dtype.is_integer else ow.reciprocal(x)


def _power(x: Value, y: Value, /) -> Value:
    return x ** (checked(y, ow.all(y >= 0), "no integer power is negative") if y.dtype.kind == "int" else y)


def _shifting(shift: Binary) -> Binary:
    """TensorFlow's CPU kernels keep the count within the width."""
    return lambda x, y, /: shift(x, ow.clip(y, 0, 8 * x.dtype.size - 1))


def _equality(name: str) -> Translation:
    def translate(x: Value, y: Value, /, *, incompatible_shape_error: bool = True) -> Value:
        if not incompatible_shape_error and any(
            a != b and 1 not in (a, b) for a, b in zip(x.sizes[::-1], y.sizes[::-1], strict=False)
        ):
            return x.graph.constant(name == "not_equal")
        return binary(name)(x, y)

    return _test(translate)


def _test(function: Callable[..., Value]) -> Translation:
    return Translation(function, gives=("bool",))


def _select(condition: Value, x: Value, y: Value, /) -> Value:
    """A vector chooses whole rows, and nothing else broadcasts."""
    y.spec.matching(x.shape, "that of the other choice")
    if condition.ndim == 1:
        condition.spec.matching((x.spec.length(0),), "one element for each row")
        condition = along(condition, 0, x.ndim)
    elif condition.ndim:
        condition.spec.matching(x.shape, "that of the choices")
    return ow.where(condition, x, y)


def _bias_add(x: Value, bias: Value, /, *, data_format: Literal["NHWC", "NCHW"] = "NHWC") -> Value:
    axis = -1 if data_format == "NHWC" else 1
    if length(bias, 0) != length(x, axis) or bias.ndim != 1:
        raise ShapeError("bias", f"has shape {bias.shape}", f"one element for each of {length(x, axis)} channels")
    return x + (bias if axis == -1 else along(bias, axis, x.ndim))


def _cast(x: Value, /, *, DstT: DType, Truncate: Literal[False] = False) -> Value:
    return cast(x, DstT)


def _compare_and_bitpack(x: Value, threshold: Value, /) -> Value:
    return ow.compare_and_bitpack(x, threshold)


def _unless_zero(place: int, function: Binary) -> Binary:
    """The result is 0 wherever that operand is. The function then sees ones, so that its gradient stays finite."""

    def translate(x: Value, y: Value, /) -> Value:
        zero = (x, y)[place] == 0
        return ow.where(zero, 0, function(ow.where(zero, 1, x), ow.where(zero, 1, y)))

    return rounding_once(translate)


def _check_numerics(x: Value, /, *, message: str = "") -> Value:
    return checked(x, ow.all(ow.isfinite(x)), f"every element is finite ({message!r})")


_UNARY = {
    "Abs": "abs",
    "Acos": "acos",
    "Acosh": "acosh",
    "Asin": "asin",
    "Asinh": "asinh",
    "Atan": "atan",
    "Atanh": "atanh",
    "Cos": "cos",
    "Cosh": "cosh",
    "Erf": "erf",
    "Erfc": "erfc",
    "Exp": "exp",
    "Expm1": "expm1",
    "Invert": "invert",
    "Log": "log",
    "Log1p": "log1p",
    "LogicalNot": "logical_not",
    "Neg": "negative",
    "Relu": "relu",
    "Rsqrt": "rsqrt",
    "Sigmoid": "sigmoid",
    "Sign": "sign",
    "Sin": "sin",
    "Sinh": "sinh",
    "Softplus": "softplus",
    "Sqrt": "sqrt",
    "Square": "square",
    "Tan": "tan",
    "Tanh": "tanh",
}
_BINARY = {
    "Add": "add",
    "AddV2": "add",
    "Atan2": "atan2",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "LogicalAnd": "logical_and",
    "LogicalOr": "logical_or",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Mul": "multiply",
    "Sub": "subtract",
}

TABLE: Table = {
    **{theirs: unary(ours) for theirs, ours in _UNARY.items()},
    **{theirs: binary(ours) for theirs, ours in _BINARY.items()},
    "AccumulateNV2": rounding_once(lambda *xs, shape=None: folded("add")(*xs)),
    "AddN": rounding_once(folded("add")),
    "ApproximateEqual": _test(lambda x, y, /, *, tolerance=1e-5: abs(x - y) < tolerance),
    "BiasAdd": _bias_add,
    "BiasAddV1": lambda x, bias, /: _bias_add(x, bias),
    "Cast": Translation(_cast, gives=("DstT",)),
    "Ceil": rounding("ceil"),
    "CheckNumerics": _check_numerics,
    "ClipByValue": lambda x, low, high, /: ow.maximum(ow.minimum(x, high), low),
    "CompareAndBitpack": Translation(_compare_and_bitpack, gives=("uint8",)),
    "Div": _dividing(maths.truncating_divide),
    "DivNoNan": _unless_zero(1, binary("divide")),
    "Elu": rounding_once(lambda x, /: maths.elu(x)),
    "Equal": _equality("equal"),
    "Floor": rounding("floor"),
    "FloorDiv": _dividing(_floor_divide),
    "FloorMod": _dividing(binary("remainder")),
    "Greater": _test(binary("greater")),
    "GreaterEqual": _test(binary("greater_equal")),
    "Inv": _reciprocal,
    "IsFinite": _test(unary("isfinite")),
    "IsInf": _test(unary("isinf")),
    "IsNan": _test(unary("isnan")),
    "LeakyRelu": rounding_once(lambda x, /, *, alpha=0.20000000298023224: ow.where(x > 0, x, alpha * x)),
    "LeftShift": _shifting(binary("left_shift")),
    "Less": _test(binary("less")),
    "LessEqual": _test(binary("less_equal")),
    "Mod": _dividing(binary("fmod")),
    "MulNoNan": _unless_zero(1, binary("multiply")),
    "NotEqual": _equality("not_equal"),
    "PopulationCount": Translation(lambda x, /: ow.popcount(cast(x, UNSIGNED_BY_SIZE[x.dtype.size])), gives=("uint8",)),
    "Pow": _power,
    "RealDiv": _dividing(maths.truncating_divide),
    "Reciprocal": _reciprocal,
    "Relu6": lambda x, /: ow.clip(x, 0, 6),
    "RightShift": _shifting(binary("right_shift")),
    "Rint": rounding("round"),
    "Round": rounding("round"),
    "Select": Translation(_select, gives=(1,)),
    "SelectV2": Translation(lambda condition, x, y, /: ow.where(condition, x, y), gives=(1,)),
    "Selu": rounding_once(lambda x, /: _SELU_SCALE * maths.elu(x, _SELU_ALPHA)),
    "Softsign": maths.softsign,
    "SquaredDifference": rounding_once(lambda x, y, /: ow.square(x - y)),
    "TruncateDiv": _dividing(_truncate_divide),
    "TruncateMod": _dividing(binary("fmod")),
    "Xdivy": _unless_zero(0, binary("divide")),
    "Xlog1py": _unless_zero(0, lambda x, y: x * ow.log1p(y)),
    "Xlogy": _unless_zero(0, lambda x, y: x * ow.log(y)),
}
