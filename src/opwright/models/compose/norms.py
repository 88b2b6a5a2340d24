"""Norms and moments of floats, which neither overflow nor cancel on the way to a result that the dtype holds.

float32 is widened, which takes no further pass over the data. float64, and high powers, are rescaled.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opwright.core.dtypes import float64
from opwright.graph.building.value import Value
from opwright.models.compose import maths, windows
from opwright.models.compose.maths import Axes
from opwright.models.compose.shapes import cast, constant, dims, ow, product, reshaped, without_gradient
from opwright.models.compose.windows import Window


def _widening_will_do(x: Value, power: float) -> bool:
    """Whether float64 holds this power of every number of x's dtype, and their sum."""
    return power * (x.dtype.max_exponent + x.dtype.precision) < float64.max_exponent - 64


def _unit_for(peak: Value, power: float, epsilon: float) -> Value:
    """What to divide numbers up to `peak` by, so that their powers and an added epsilon stay well within range.

    It is 1 for ordinary numbers, which then round as in the plain formula. No result depends on it but by rounding.
    """
    peak = ow.maximum(without_gradient(peak), max(epsilon, 0) ** (1 / power))
    bound = 2.0 ** (peak.dtype.max_exponent // (2 * max(power, 1)))
    return ow.where(((peak > bound) & (peak < math.inf)) | ((peak < 1 / bound) & (peak > 0)), peak, 1)


def in_range(x: Value, axes: Axes, power: float) -> tuple[Value, Value]:
    """x in a dtype and a unit that suit sums of this power along the axes, and that unit."""
    if _widening_will_do(x, power):
        return (wide := cast(x, float64)), constant(wide, 1)
    unit = _unit_for(maths.greatest(abs(x), axes, True), power, 0)
    return x / unit, unit


def root(total: Value, power: float) -> Value:
    """At 0, its gradient is 0."""
    nonzero = ow.where(total == 0, 1, total)
    return ow.where(total == 0, 0, ow.sqrt(nonzero) if power == 2 else nonzero ** (1 / power))


def _plain_norm(x: Value, axes: Axes, power: float) -> Value:
    return root(maths.total(abs(x) ** power, axes, True), power)


def norm(x: Value, axes: Axes, keepdims: bool, power: float = 2) -> Value:
    scaled, unit = in_range(x, axes, power)
    return maths.with_axes(cast(_plain_norm(scaled, axes, power) * unit, x.dtype), axes, keepdims)


def window_norms(x: Value, across: Sequence[Window], power: float) -> Value:
    """Of (batch, channels, *image). Pads count as zeros."""
    if not _widening_will_do(x, power):
        return norm(windows.contents(x, across), (2,), False, power)
    sums = windows.window_sums(abs(cast(x, float64)) ** power, [Window(1), Window(1), *across])
    return cast(root(sums, power), x.dtype)


def normalized(x: Value, axes: Axes, power: float) -> Value:
    """x over its norm, or 0 where that is 0."""
    scaled, _ = in_range(x, axes, power)
    size = _plain_norm(scaled, axes, power)
    return cast(scaled / ow.where(size == 0, math.inf, size), x.dtype)


def by_rows(function: Callable[..., Value], x: Value, first: int, epsilon: float) -> Value:
    """`ow.rms_norm` or `ow.layer_norm`, over all the axes from `first` on."""
    if first == x.ndim - 1:
        return function(x, eps=epsilon)
    return reshaped(function(reshaped(x, [*dims(x)[:first], product(dims(x)[first:])]), eps=epsilon), dims(x))


def centred(x: Value, axes: Axes, epsilon: float) -> tuple[Value, Value, Value]:
    """The deviations from the mean in a dtype and a unit that suit their squares, that unit, and the mean."""
    if _widening_will_do(x, 2):
        mean = maths.mean(wide := cast(x, float64), axes, True)
        return wide - mean, constant(wide, 1), mean
    low, high = (without_gradient(extreme(x, axes, True)) for extreme in (maths.least, maths.greatest))
    # The mean of numbers far from 0 is rounded by more than they may differ. Their offsets from the nearest are exact.
    origin = ow.clip(constant(x, 0), low, high)
    unit = _unit_for(ow.maximum(high - origin, origin - low), 2, epsilon)
    offsets = (x - origin) / unit
    middle = maths.mean(offsets, axes, True)
    return offsets - middle, unit, origin + middle * unit


@dataclass(frozen=True)
class Standardized:
    """Each broadcasts against the input."""

    values: Value
    mean: Value
    variance: Value
    inverse_deviation: Value


def standardized(x: Value, axes: Sequence[int], epsilon: float) -> Standardized:
    """(x - mean) / sqrt(variance + epsilon) over any axes, with the moments, which `ow.layer_norm` does not give."""
    over = tuple(axes)
    deviations, unit, mean = centred(x, over, epsilon)
    mean_square = maths.mean(ow.square(deviations), over, True)
    inverse, variance = ow.rsqrt(mean_square + epsilon / unit / unit), mean_square * unit * unit
    return Standardized(*(cast(each, x.dtype) for each in (deviations * inverse, mean, variance, inverse / unit)))


def locally_normalized(x: Value, across: Sequence[Window], bias: float, alpha: float, beta: float) -> Value:
    """x / (bias + alpha * the sum of squares in its window) ** beta"""
    small = 2.0 ** -(x.dtype.max_exponent * 5 // 8)
    plain, shrunk = (windows.window_sums(ow.square(each), across) for each in (x, x * small))
    overflows = ow.isinf(plain)
    factor, back = (ow.where(overflows, constant(x, small) ** each, 1) for each in (1, 2 * beta - 1))
    return x * factor / (bias * factor * factor + alpha * ow.where(overflows, shrunk, plain)) ** beta * back
