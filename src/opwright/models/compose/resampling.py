"""Resizing an axis: each new element is a weighted sum of those near its place among the old."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from opwright.core.dtypes import float32, float64, int64
from opwright.core.parameters import Array
from opwright.graph.building.value import Value
from opwright.models.compose.shapes import along, constant, length, ow
from opwright.models.limits import checked_shape


def new_elements(count: int) -> Array:
    return np.arange(*checked_shape([count], float64, "the result"), dtype=np.float64)


def as_fraction(number: float) -> Fraction:
    """A simple fraction that rounds to this float, as its author meant it. In float32, 0.6 is a little over 3/5."""
    for digits in range(8):
        simple = Fraction(number).limit_denominator(10**digits)
        if number in (float(simple), float32.round(float(simple))):
            return simple
    return Fraction(number)


def evenly_spaced(count: int, first: Fraction, step: Fraction) -> Array:
    """Each is rounded once, so that a whole number or a half is not missed by a hair."""
    denominator = math.lcm(first.denominator, step.denominator)
    if denominator >> float64.precision:
        return float(first) + new_elements(count) * float(step)
    return (float(first * denominator) + new_elements(count) * float(step * denominator)) / denominator


def nearest(x: Value, axis: int, places: Array) -> Value:
    """`places` are whole numbers. Those past an end take that end."""
    return ow.gather(x, constant(x, np.clip(places, 0, length(x, axis) - 1).astype(np.int64), int64), axis=axis)


def triangle(distance: Array) -> Array:
    weights: Array = np.maximum(1 - distance, 0)
    return weights


def cubic(a: float) -> Callable[[Array], Array]:
    """Keys's kernel, which reaches two elements to each side."""
    return lambda d: np.where(
        d <= 1, ((a + 2) * d - a - 3) * d * d + 1, np.where(d < 2, (((d - 5) * d + 8) * d - 4) * a, 0)
    )


def interpolated(
    x: Value,
    axis: int,
    places: Array,
    kernel: Callable[[Array], Array] = triangle,
    reach: int = 1,
    stretch: float = 1.0,
    exclude_outside: bool = False,
) -> Value:
    """A kernel that is stretched smooths as it shrinks."""
    if not len(places):  # Only then can the stretch be far more than the axis's length.
        return nearest(x, axis, places)
    half = math.ceil(reach * stretch)
    checked_shape([2 * half, len(places)], float64, "the weights")
    taps = np.floor(places) + np.arange(1 - half, half + 1)[:, None]
    distances = abs(taps - places) / stretch
    # Kernels are 0 at whole distances, which rounding must not turn into a tiny weight.
    is_whole = abs(distances - distances.round()) <= 4 * np.spacing(abs(places) / stretch + reach)
    weights = kernel(np.where(is_whole, distances.round(), distances))
    if exclude_outside:
        weights *= (taps >= 0) & (taps < length(x, axis))
    sums = weights.sum(axis=0)
    weights /= np.where(sums == 0, 1, sums)
    pairs = zip(*_without_zeros(taps, weights), strict=True)
    terms = [nearest(x, axis, tap) * along(constant(x, weight), axis, x.ndim) for tap, weight in pairs]
    return sum(terms[1:], terms[0])


def _without_zeros(taps: Array, weights: Array) -> tuple[Array, Array]:
    """A weight of 0 would carry a NaN or an infinity along, so its tap takes a share of the heaviest one instead."""
    heaviest = np.arange(len(taps))[:, None] == weights.argmax(axis=0)
    shares = heaviest | (weights == 0)
    tap, weight = ((each * heaviest).sum(axis=0) for each in (taps, weights))
    return np.where(shares, tap, taps), np.where(shares, weight / shares.sum(axis=0), weights)
