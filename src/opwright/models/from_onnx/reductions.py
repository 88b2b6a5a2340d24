"""ONNX's reductions, normalisations and matrix products."""

import math
from collections.abc import Callable
from typing import Literal

from opwright.core.dtypes import float16, float64, int32
from opwright.graph.node import Node
from opwright.graph.value import Value
from opwright.models.compose import maths
from opwright.models.compose.einsum import einsum
from opwright.models.compose.indexing import one_hot
from opwright.models.compose.maths import Axes, Reduction
from opwright.models.compose.shapes import (
    Integers,
    along,
    axis_of,
    cast,
    constant,
    dims,
    length,
    numbers,
    ow,
    product,
    reshaped,
    rounding_once,
    scalar,
)
from opwright.models.errors import UnsupportedError
from opwright.models.from_onnx.specs import our_dtype
from opwright.models.translation import Table

Flag = Literal[0, 1]
"""ONNX's reference takes any other number for 1, and ONNX Runtime for 0."""
_LARGEST_FLOAT16 = 65504


def _reducing(reduction: Reduction) -> Callable[..., Value]:
    def translate(
        x: Value, /, axes: Integers | None = None, *, keepdims: Flag, noop_with_empty_axes: Flag = 0
    ) -> Value:
        chosen = () if axes is None else numbers(axes)
        return reduction(x, chosen if chosen or noop_with_empty_axes else None, bool(keepdims))

    return translate


def _in_floats(reduction: Reduction) -> Callable[..., Value]:
    def widened(x: Value, axes: Axes, keepdims: bool) -> Value:
        return cast(reduction(cast(x, float64 if x.dtype.is_integer else x.dtype.compute), axes, keepdims), x.dtype)

    return _reducing(widened)


def _log_sum_exp(x: Value, axes: Axes, keepdims: bool) -> Value:
    peak = maths.greatest(x, axes, True)
    peak = ow.where(ow.isfinite(peak), peak, 0)
    y = ow.log(maths.total(ow.exp(x - peak), axes, True)) + peak
    return y if keepdims else maths.total(y, axes)


def _sum_square(x: Value, axes: Axes, keepdims: bool) -> Value:
    return cast(maths.total(ow.square(cast(x, x.dtype.compute)), axes, keepdims), x.dtype)


def _arg(find: Callable[..., Value]) -> Callable[..., Value]:
    def translate(x: Value, /, *, axis: int, keepdims: Flag, select_last_index: Flag = 0) -> Value:
        if select_last_index:
            return length(x, axis) - 1 - find(ow.flip(x, axis=(axis,)), axis=axis, keepdims=bool(keepdims))
        return find(x, axis=axis, keepdims=bool(keepdims))

    return translate


def _by_lines(function: Callable[..., Value]) -> Callable[..., Value]:
    def translate(x: Value, /, *, axis: int, version: int) -> Value:
        if version >= 13 or axis_of(axis, x.ndim) == x.ndim - 1:
            return function(x, axis=axis)
        # Until then, all the axes from this one on made one line.
        lines = reshaped(x, [product(dims(x)[:axis]), product(dims(x)[axis:])])
        return reshaped(function(lines, axis=1), dims(x))

    return translate


def _softmax(x: Value, axis: int) -> Value:
    if x.dtype is not float16 or not 0 < length(x, axis) <= _LARGEST_FLOAT16:
        return ow.softmax(x, axis=axis)
    # ONNX defines it by these steps, each rounded to float16, and its tests tell that from rounding once.
    powers = ow.exp(x - ow.max(x, axis=axis, keepdims=True))
    return powers / ow.sum(powers, axis=axis, keepdims=True)


def _log(x: Value, /) -> Value:
    """Where this ends LogSoftmax's definition, the sum is 1 and a little, and rounding it would lose the little."""
    if not (shift := exponents_summed(x)) or not x.node.attributes["keepdims"]:
        return ow.log(x)
    source, peak, over = shift.inputs[0], _result_of(shift.inputs[1], "max"), x.node.attributes
    _ = source.sizes  # Until they are known, a ReduceMax is not yet a `max`.
    if not peak or peak.inputs[0] is not source or peak.attributes != over:
        return ow.log(x)
    shifted = cast(shift.outputs[0], x.dtype.compute)
    is_peak = shifted == 0
    rest = ow.sum(ow.where(is_peak, ow.expm1(shifted), ow.exp(shifted)), **over)
    return cast(ow.log1p(rest + cast(ow.sum(is_peak, **over) - 1, rest.dtype)), x.dtype)


def exponents_summed(x: Value) -> Node | None:
    """The subtraction, if x is `sum(exp(a - b))`."""
    total = _result_of(x, "sum")
    powers = total and _result_of(total.inputs[0], "exp")
    shift = powers and _result_of(powers.inputs[0], "subtract")
    return shift if shift and len(shift.inputs) == 2 else None


def _result_of(value: Value, operator: str) -> Node | None:
    return value.node if value.node.op is not None and value.node.op.name == operator else None


def _hardmax(x: Value, axis: int) -> Value:
    if not length(x, axis):
        return x
    return one_hot(ow.argmax(x, axis=axis), length(x, axis), constant(x, 1), constant(x, 0), axis)


def _gemm(
    a: Value, b: Value, c: Value | None = None, /, *, alpha: float, beta: float, transA: int, transB: int
) -> Value:
    y = _scaled(ow.matmul(a, b, transpose_x1=bool(transA), transpose_x2=bool(transB)), alpha)
    return cast(y if c is None or beta == 0 else y + _scaled(c, beta), a.dtype)


def _scaled(x: Value, factor: float) -> Value:
    """A whole factor keeps integers exact."""
    return (
        x
        if factor == 1
        else x * (constant(x, 1) * int(factor) if x.dtype.kind == "int" and factor % 1 == 0 else factor)
    )


def _integer_product(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None, /) -> Value:
    a, b = cast(a, int32), cast(b, int32)
    if a_zero is not None:
        a = a - cast(along(a_zero, -2, 2) if a_zero.ndim == 1 and a.ndim > 1 else a_zero, int32)
    return a @ (b if b_zero is None else b - cast(b_zero, int32))


def _batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    /,
    *,
    epsilon: float,
    momentum: float,
    training_mode: Flag = 0,
    outputs: int,
    version: int,
) -> list[Value]:
    if outputs > 1 and version < 14:
        raise UnsupportedError("BatchNormalization that trains, before opset 14")
    wide, axis = cast(x, x.dtype.compute), min(1, x.ndim - 1)
    kept = [cast(each, wide.dtype) for each in (scale, bias, mean, variance)]
    scale, bias, centre, spread = (along(each, axis, x.ndim) for each in kept)
    running = []
    if training_mode:
        centre, spread = maths.moments(wide, maths.other_axes(x, axis))
        pairs = zip(kept[2:], (centre, spread), strict=True)
        running = [cast(old * momentum + reshaped(new, [None]) * (1 - momentum), mean.dtype) for old, new in pairs]
    return [cast((wide - centre) * (scale * ow.rsqrt(spread + epsilon)) + bias, x.dtype), *running]


def _instance_norm(x: Value, scale: Value, bias: Value, /, *, epsilon: float) -> Value:
    mean, variance = maths.moments(x, range(2, x.ndim))
    return (x - mean) * (ow.rsqrt(variance + epsilon) * along(scale, 1, x.ndim)) + along(bias, 1, x.ndim)


def _layer_norm(
    x: Value, scale: Value, bias: Value | None = None, /, *, axis: int, epsilon: float, stash_type: int
) -> list[Value]:
    wide = cast(x, x.dtype.compute)
    mean, variance = maths.moments(wide, range(axis_of(axis, x.ndim), x.ndim))
    inverse = ow.rsqrt(variance + epsilon)
    y = (wide - mean) * inverse * scale
    return [cast(y if bias is None else y + bias, x.dtype), *(cast(s, our_dtype(stash_type)) for s in (mean, inverse))]


def _lp_norm(x: Value, /, *, axis: int, p: Literal[1, 2]) -> Value:
    norm = maths.total(abs(x), (axis,), True) if p == 1 else ow.sqrt(maths.total(x * x, (axis,), True))
    return x / ow.where(norm == 0, math.inf, norm)


TABLE: Table = {
    "ArgMax": _arg(ow.argmax),
    "ArgMin": _arg(ow.argmin),
    "BatchNormalization": _batch_norm,
    "CumSum": lambda x, axis, /, *, exclusive, reverse: maths.running_sum(x, scalar(axis), exclusive, reverse),
    "Einsum": einsum,
    "Gemm": rounding_once(_gemm),
    "Hardmax": _by_lines(_hardmax),
    "InstanceNormalization": rounding_once(_instance_norm),
    "LayerNormalization": _layer_norm,
    "Log": _log,
    "LogSoftmax": _by_lines(ow.log_softmax),
    "LpNormalization": rounding_once(_lp_norm),
    "MatMul": maths.binary("matmul"),
    "MatMulInteger": _integer_product,
    "ReduceL1": _reducing(lambda x, axes, keepdims: maths.total(abs(x), axes, keepdims)),
    "ReduceL2": _in_floats(lambda x, axes, keepdims: ow.sqrt(_sum_square(x, axes, keepdims))),
    "ReduceLogSum": _in_floats(lambda x, axes, keepdims: ow.log(maths.total(x, axes, keepdims))),
    "ReduceLogSumExp": _in_floats(_log_sum_exp),
    "ReduceMax": _reducing(maths.greatest),
    "ReduceMean": _reducing(maths.mean),
    "ReduceMin": _reducing(maths.least),
    "ReduceProd": _reducing(maths.prod),
    "ReduceSum": _reducing(maths.total),
    "ReduceSumSquare": _reducing(_sum_square),
    "Softmax": _by_lines(_softmax),
    "TopK": lambda x, /, k, *, axis, largest=1, sorted=1: ow.top_k(x, k=scalar(k), axis=axis, largest=largest),
}
