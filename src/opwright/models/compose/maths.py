"""Arithmetic and reductions whose results keep their inputs' dtype, as both sources have it."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from opwright.core.dtypes import DType, bool_, float64, int64, uint64
from opwright.graph.building.value import Value
from opwright.models.compose.shapes import axes_of, cast, dims, filled, length, ow, rounding_once

Axes = tuple[int, ...] | None
Reduction = Callable[[Value, Axes, bool], Value]


def unary(name: str) -> Callable[[Value], Value]:
    return lambda x, /: getattr(ow, name)(x)


def binary(name: str) -> Callable[[Value, Value], Value]:
    return lambda x, y, /: getattr(ow, name)(x, y)


def folded(name: str) -> Callable[..., Value]:
    return lambda *xs: reduce(getattr(ow, name), xs)


def rounding(name: str) -> Callable[[Value], Value]:
    return lambda x, /: x if x.dtype.is_integer else getattr(ow, name)(x)


def truncating_divide(x: Value, y: Value, /) -> Value:
    """As in C: integers round towards zero."""
    return (x - ow.fmod(x, y)) // y if x.dtype.kind == "int" else x // y if x.dtype.kind == "uint" else x / y


def elu(x: Value, alpha: float = 1.0) -> Value:
    # The branch that is not taken must stay finite, or its gradient would be NaN.
    return ow.where(x < 0, alpha * ow.expm1(ow.where(x < 0, x, 0)), x)


@rounding_once
def softsign(x: Value, /) -> Value:
    return x / (1 + abs(x))


def weighted(x: Value, weights: Value) -> Value:
    """Their product, in which a weight of 0 takes no NaN or infinity along."""
    return ow.where((weights != 0) | ow.isfinite(x), x, 0) * weights


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest element."""
    return (False, True) if dtype is bool_ else dtype.limits if dtype.is_integer else (-math.inf, math.inf)


def finite_extremes(dtype: DType) -> tuple[float, float]:
    if dtype.is_integer:
        return dtype.limits
    largest = math.ldexp(2 - math.ldexp(2, -dtype.precision), dtype.max_exponent)
    return -largest, largest


def count_along(x: Value, axes: Axes) -> int:
    return x.size if axes is None else math.prod(length(x, axis) for axis in axes)


def total(x: Value, axes: Axes, keepdims: bool = False) -> Value:
    return cast(ow.sum(x, axis=axes, keepdims=keepdims), x.dtype)


def with_axes(reduced: Value, axes: Axes, keepdims: bool) -> Value:
    """A reduction's result, which has kept its axes so far."""
    return reduced if keepdims else total(reduced, axes)


def in_floats(reduction: Reduction) -> Reduction:
    """Integers are computed in float64, and halves in float32."""

    def widened(x: Value, axes: Axes, keepdims: bool) -> Value:
        return cast(reduction(cast(x, float64 if x.dtype.is_integer else x.dtype.compute), axes, keepdims), x.dtype)

    return widened


def prod(x: Value, axes: Axes, keepdims: bool) -> Value:
    return cast(ow.prod(x, axis=axes, keepdims=keepdims), x.dtype)


def mean(x: Value, axes: Axes, keepdims: bool = False) -> Value:
    if not x.dtype.is_integer:
        return ow.mean(x, axis=axes, keepdims=keepdims)
    count = filled(x, (), max(count_along(x, axes), 1), int64)
    return integer_mean(x, lambda terms: total(terms, axes, keepdims), count)


def integer_mean(x: Value, add_up: Callable[[Value], Value], counts: Value, floors: bool = False) -> Value:
    """The exact mean, rounded towards zero or down. `add_up` sums the terms of each result."""
    wide = cast(x, int64 if x.dtype.kind == "int" else uint64)
    counts = cast(counts, wide.dtype)
    if x.dtype.size < 8:
        rest = add_up(wide)
        floored = rest // counts
    else:
        # A long division of the sum, in two digits of 32 bits.
        high, low = add_up(wide >> 32), add_up(wide & 0xFFFFFFFF)
        high, low = high + (low >> 32), low & 0xFFFFFFFF
        rest = ((high % counts) << 32) + low
        floored = ((high // counts) << 32) + rest // counts
    return cast(floored if floors else ow.where((floored < 0) & (rest % counts != 0), floored + 1, floored), x.dtype)


def _extreme(name: str, of_nothing: int) -> Reduction:
    def reduction(x: Value, axes: Axes, keepdims: bool) -> Value:
        if count_along(x, axes):
            result: Value = getattr(ow, name)(x, axis=axes, keepdims=keepdims)
            return result
        gone = range(x.ndim) if axes is None else axes_of(axes, x.ndim)
        shape = [1 if axis in gone else size for axis, size in enumerate(x.sizes) if keepdims or axis not in gone]
        return filled(x, shape, extremes(x.dtype)[of_nothing])

    return reduction


greatest, least = _extreme("max", 0), _extreme("min", 1)


def running_sum(x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    return cast(ow.cumsum(x, axis=axis, exclusive=exclusive, reverse=reverse), x.dtype)


def other_axes(x: Value, axis: int) -> list[int]:
    return [each for each, _ in enumerate(dims(x)) if each != axis % x.ndim]
