"""Norms of floats that our operators lack, which do not overflow on the way to a result that the dtype holds.

float32 is widened, which takes no further pass over the data. float64, and high powers, are rescaled.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from opwright.core.dtypes import float64
from opwright.graph.building.value import Value
from opwright.models.compose import maths, windows
from opwright.models.compose.maths import Axes
from opwright.models.compose.shapes import (
    axes_of,
    cast,
    constant,
    dims,
    filled,
    ow,
    permuted,
    product,
    reshaped,
    without_gradient,
)
from opwright.models.compose.windows import Window


def _widening_will_do(x: Value, power: float) -> bool:
    """Whether float64 holds this power of every number of x's dtype, and their sum."""
    return power * (x.dtype.max_exponent + x.dtype.precision) < float64.max_exponent - 64


def in_range(x: Value, axes: Axes, power: float) -> tuple[Value, Value]:
    """x in a dtype and a unit that suit sums of this power along the axes, and that unit.

    It is 1 for ordinary numbers, which then round as in the plain formula. No result depends on it but by rounding.
    """
    if _widening_will_do(x, power):
        return (wide := cast(x, float64)), constant(wide, 1)
    peak = without_gradient(maths.greatest(abs(x), axes, True))
    bound = 2.0 ** (peak.dtype.max_exponent // (2 * max(power, 1)))
    unit = ow.where(((peak > bound) & (peak < math.inf)) | ((peak < 1 / bound) & (peak > 0)), peak, 1)
    return x / unit, unit


def _root(total: Value, power: float) -> Value:
    """At 0, its gradient is 0."""
    nonzero = ow.where(total == 0, 1, total)
    return ow.where(total == 0, 0, ow.sqrt(nonzero) if power == 2 else nonzero ** (1 / power))


def _plain_norm(x: Value, axes: Axes, power: float) -> Value:
    if power in (1, 2):
        return ow.norm(x, axis=axes, keepdims=True, ord=power)
    return _root(maths.total(abs(x) ** power, axes, True), power)


def norm(x: Value, axes: Axes, keepdims: bool, power: float = 2) -> Value:
    if power in (1, 2):
        return ow.norm(x, axis=axes, keepdims=keepdims, ord=power)
    scaled, unit = in_range(x, axes, power)
    return maths.with_axes(cast(_plain_norm(scaled, axes, power) * unit, x.dtype), axes, keepdims)


def window_norms(x: Value, across: Sequence[Window], power: float) -> Value:
    """Of (batch, channels, *image). Pads count as zeros."""
    if not _widening_will_do(x, power):
        return norm(windows.contents(x, across), (2,), False, power)
    sums = windows.window_sums(abs(cast(x, float64)) ** power, [Window(1), Window(1), *across])
    return cast(_root(sums, power), x.dtype)


def normalized(x: Value, axes: Axes, power: float) -> Value:
    """x over its norm, or 0 where that is 0."""
    scaled, _ = in_range(x, axes, power)
    size = _plain_norm(scaled, axes, power)
    return cast(scaled / ow.where(size == 0, math.inf, size), x.dtype)


def by_rows(function: Callable[..., Value], x: Value, axes: Iterable[int], epsilon: float) -> Value:
    """`ow.rms_norm` or `ow.layer_norm`, over any axes."""
    over = sorted(axes_of(axes, x.ndim))
    order, first = [axis for axis in range(x.ndim) if axis not in over] + over, x.ndim - len(over)
    rows = permuted(x, order)
    if len(over) == 1:
        y = function(rows, eps=epsilon)
    else:
        sizes = dims(rows)
        y = reshaped(function(reshaped(rows, [*sizes[:first], product(sizes[first:])]), eps=epsilon), sizes)
    return permuted(y, map(order.index, range(x.ndim)))


def padded_deviation(deviation: Value, epsilon: float) -> Value:
    """sqrt(deviation ** 2 + epsilon), though the square may be out of range."""
    return ow.norm(ow.pack([deviation, filled(deviation, deviation.sizes, math.sqrt(epsilon))]), axis=0)


def locally_normalized(x: Value, across: Sequence[Window], bias: float, alpha: float, beta: float) -> Value:
    """x / (bias + alpha * the sum of squares in its window) ** beta"""
    small = 2.0 ** -(x.dtype.max_exponent * 5 // 8)
    plain, shrunk = (windows.window_sums(ow.square(each), across) for each in (x, x * small))
    overflows = ow.isinf(plain)
    factor, back = (ow.where(overflows, constant(x, small) ** each, 1) for each in (1, 2 * beta - 1))
    return x * factor / (bias * factor * factor + alpha * ow.where(overflows, shrunk, plain)) ** beta * back
