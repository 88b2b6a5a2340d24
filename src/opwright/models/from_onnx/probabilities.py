"""ONNX's softmaxes, logarithms of sums of exponentials, and losses."""

import math
from collections.abc import Callable
from typing import Literal

from opwright.core.dtypes import float16, float32
from opwright.graph.building.node import Node
from opwright.graph.building.value import Value
from opwright.models.compose import maths
from opwright.models.compose.indexing import one_hot
from opwright.models.compose.maths import Axes
from opwright.models.compose.shapes import (
    axis_of,
    cast,
    constant,
    dims,
    expand_dims,
    length,
    ow,
    padded,
    product,
    reshaped,
    rounding_once,
    squeeze,
    without_gradient,
)
from opwright.models.from_onnx.reductions import reducing
from opwright.models.translation import Table

Reduction = Literal["none", "sum", "mean"]


def _by_lines(function: Callable[..., Value]) -> Callable[..., Value]:
    def translate(x: Value, /, *, axis: int, version: int) -> Value:
        if version >= 13 or axis_of(axis, x.ndim) == x.ndim - 1:
            return function(x, axis=axis)
        # Until then, all the axes from this one on made one line.
        lines = reshaped(x, [product(dims(x)[:axis]), product(dims(x)[axis:])])
        return reshaped(function(lines, axis=1), dims(x))

    return translate


def _softmax(x: Value, axis: int) -> Value:
    if x.dtype is not float16 or not length(x, axis):
        return ow.softmax(x, axis=axis)
    wide = cast(x, float32)
    powers = ow.exp(wide - without_gradient(ow.max(wide, axis=axis, keepdims=True)))
    total = ow.sum(powers, axis=axis, keepdims=True)
    # ONNX's definition divides by a float16 sum, and its tests tell. That one is used while it is off by one rounding.
    ratio = without_gradient(total / ow.sum(cast(powers, float16), axis=axis, keepdims=True))
    return cast(powers / (total / ow.where(abs(ratio - 1) <= 2.0**-float16.precision, ratio, 1)), float16)


def _hardmax(x: Value, axis: int) -> Value:
    if not length(x, axis):
        return x
    return one_hot(ow.argmax(x, axis=axis), length(x, axis), constant(x, 1), constant(x, 0), axis)


def _exponentials_less_one(shifted: Value, axes: Axes) -> Value:
    """sum(exp(shifted)) - 1. Where the greatest is 0 the sum is 1 and a little, and rounding would lose the little."""
    is_peak = shifted == 0
    rest = maths.total(ow.where(is_peak, ow.expm1(shifted), ow.exp(shifted)), axes, True)
    return rest + (maths.total(cast(is_peak, rest.dtype), axes, True) - 1)


def _log_sum_exp(x: Value, axes: Axes, keepdims: bool) -> Value:
    peak = without_gradient(maths.greatest(x, axes, True))
    peak = ow.where(ow.isfinite(peak), peak, 0)
    return maths.with_axes(ow.log1p(_exponentials_less_one(x - peak, axes)) + peak, axes, keepdims)


def _log(x: Value, /) -> Value:
    """Where this ends LogSoftmax's definition, it restores what the rounding of the sum lost."""
    if not (shift := exponents_summed(x)) or not x.node.attributes["keepdims"]:
        return ow.log(x)
    source, peak, over = shift.inputs[0], _result_of(shift.inputs[1], "max"), x.node.attributes
    _ = source.sizes  # Until they are known, a ReduceMax is not yet a `max`.
    if not peak or peak.inputs[0] is not source or peak.attributes != over:
        return ow.log(x)
    total = cast(x, x.dtype.compute)
    lost = (_exponentials_less_one(cast(shift.outputs[0], total.dtype), over["axis"]) - (total - 1)) / total
    # More than rounding means that the run was fed another sum, or other terms.
    lost = ow.where(abs(lost) <= 2.0 ** (3 - x.dtype.precision), lost, 0)
    return cast(ow.log(total) + without_gradient(ow.log1p(lost)), x.dtype)


def exponents_summed(x: Value) -> Node | None:
    """The subtraction, if x is `sum(exp(a - b))`."""
    total = _result_of(x, "sum")
    powers = total and _result_of(total.inputs[0], "exp")
    shift = powers and _result_of(powers.inputs[0], "subtract")
    return shift if shift and len(shift.inputs) == 2 else None


def _result_of(value: Value, operator: str) -> Node | None:
    return value.node if value.node.op is not None and value.node.op.name == operator else None


def _log_cum_sum_exp(x: Value, /, *, axis: int) -> Value:
    """Each step doubles the terms that an element covers. One maximum for all would lose the early ones."""
    axis = axis_of(axis, x.ndim)
    for step in range(max(length(x, axis) - 1, 0).bit_length()):
        shifts = [(1 << step, -(1 << step)) if each == axis else (0, 0) for each in range(x.ndim)]
        earlier = padded(x, shifts, value=-math.inf)
        high, low = ow.maximum(x, earlier), ow.minimum(x, earlier)
        x = high + ow.softplus(ow.where(ow.isfinite(high), low - high, -math.inf))
    return x


def _likelihood_loss(
    x: Value, labels: Value, weights: Value | None = None, /, *, reduction: Reduction, ignore_index: int | None = None
) -> Value:
    labels.spec.matching((dims(x)[0], *dims(x)[2:]), "that of the scores, without the classes")
    counts = labels == labels if ignore_index is None else labels != ignore_index
    labels, shares = ow.where(counts, labels, 0), cast(counts, x.dtype)
    if weights is not None:
        weights.spec.matching((dims(x)[1],), "one for each class")
        shares = maths.weighted(ow.gather(weights, labels), shares)
    losses = maths.weighted(-squeeze(ow.take_along_axis(x, expand_dims(labels, [1]), axis=1), [1]), shares)
    return losses if reduction == "none" else ow.sum(losses) / (ow.sum(shares) if reduction == "mean" else 1)


def _cross_entropy_loss(
    x: Value, labels: Value, weights: Value | None = None, /, *, reduction: Reduction, ignore_index: int | None = None
) -> list[Value]:
    logs = ow.log_softmax(x, axis=1)
    return [_likelihood_loss(logs, labels, weights, reduction=reduction, ignore_index=ignore_index), logs]


TABLE: Table = {
    "Hardmax": _by_lines(_hardmax),
    "Log": _log,
    "LogCumSumExp": rounding_once(_log_cum_sum_exp),
    "LogSoftmax": _by_lines(ow.log_softmax),
    "NegativeLogLikelihoodLoss": rounding_once(_likelihood_loss),
    "ReduceLogSumExp": reducing(maths.in_floats(_log_sum_exp)),
    "Softmax": _by_lines(_softmax),
    "SoftmaxCrossEntropyLoss": rounding_once(_cross_entropy_loss),
}
