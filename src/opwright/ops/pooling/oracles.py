"""The pooling oracles, with their own account of where the windows lie."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from opwright.core.parameters import Array
from opwright.ops.pooling.shared import Pooling


class Along(NamedTuple):
    """The windows of one axis."""

    axis: int
    width: int
    size: int
    dilation: int
    starts: Array
    divisors: Array

    def between(self, low: int, high: int) -> tuple[Array, Array]:
        """Each window's first tap from `low` on, and how many it has before `high`."""
        first, end = ((-((self.starts - edge) // self.dilation)).clip(0, self.size) for edge in (low, high))
        return self.starts + first * self.dilation, end - first


def oracle_axes(shape: tuple[int, ...], pooling: Pooling) -> list[Along]:
    found = []
    layouts = zip(pooling.sizes, pooling.strides, pooling.pads, pooling.dilations, strict=True)
    first_axis = pooling.last_axis % len(shape) + 1 - len(pooling.sizes)
    for axis, (size, stride, (left, right), dilation) in enumerate(layouts, first_axis):
        width = shape[axis]
        steps = Fraction(width + left + right - (size - 1) * dilation - 1, stride)
        starts = np.arange(1 + (math.ceil if pooling.ceil_mode else math.floor)(steps)) * stride - left
        along = Along(axis, width, size, dilation, starts[:-1] if starts[-1] >= width else starts, starts)
        counted = (-left, width + right) if pooling.count_include_pad else (0, width)
        found.append(along._replace(divisors=along.between(*counted)[1]))
    return found


def _folded(combine: np.ufunc, neutral: Any, rows: Array, firsts: Array, lengths: Array, step: int) -> Array:
    """Along the last axis, `lengths` elements `step` apart from each of `firsts`."""
    # By the binary digits of each length, from totals of 1, 2, 4 and so on elements. Nothing is subtracted.
    totals = np.full((*rows.shape[:-1], len(firsts)), neutral, rows.dtype)
    for digit in range(int(lengths.max(initial=0)).bit_length()):
        span = 1 << digit
        (chosen,) = np.nonzero(lengths & span)
        places = firsts[chosen] + (lengths[chosen] & span - 1) * step
        totals[..., chosen] = combine(totals[..., chosen], rows[..., places])
        rows = combine(rows[..., : -span * step], rows[..., span * step :])
    return totals


def means(x: Array, pooling: Pooling) -> Array:
    for along in oracle_axes(x.shape, pooling):
        sums = _folded(np.add, 0, x.swapaxes(along.axis, -1), *along.between(0, along.width), along.dilation)
        x = (sums / along.divisors).swapaxes(along.axis, -1)
    return x


def spread(dy: Array, x: Array, pooling: Pooling) -> Array:
    for along in oracle_axes(x.shape, pooling):
        # In order of their phase and then of their start, the windows that hold a position are neighbours.
        steps, phases = np.divmod(np.arange(along.width), along.dilation)
        period = (along.width - along.starts[0]) // along.dilation + along.size + 2
        keys = along.starts % along.dilation * period + along.starts // along.dilation
        order = np.argsort(keys)
        low, high = (np.searchsorted(keys[order], phases * period + steps - back, "right") for back in (along.size, 0))
        shares = (dy.swapaxes(along.axis, -1) / along.divisors)[..., order]
        dy = _folded(np.add, 0, shares, low, high - low, 1).swapaxes(along.axis, -1)
    return dy


def mean_error_scale(x: Array, pooling: Pooling) -> Array:
    roundings = sum(min(along.size, along.width) + 1 for along in oracle_axes(x.shape, pooling))
    return roundings * means(abs(x), pooling)


def spread_error_scale(dy: Array, x: Array, pooling: Pooling) -> Array:
    roundings = sum(min(along.size, len(along.starts)) + 2 for along in oracle_axes(x.shape, pooling))
    return roundings * spread(abs(dy), x, pooling)


def maxima(x: Array, pooling: Pooling, skip_nan: bool = False) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else False if x.dtype == bool else np.iinfo(x.dtype).min
    larger, lowest = (np.fmax, np.nan) if skip_nan and x.dtype.kind == "f" else (np.maximum, lowest)
    for along in oracle_axes(x.shape, pooling):
        rows = x.swapaxes(along.axis, -1)
        x = _folded(larger, lowest, rows, *along.between(0, along.width), along.dilation).swapaxes(along.axis, -1)
    return x


def _flat(x: Array, pooling: Pooling) -> Array:
    """Shaped (outer, pooled, inner)."""
    end = pooling.last_axis % x.ndim + 1
    first = end - len(pooling.sizes)
    return x.reshape([math.prod(part) for part in (x.shape[:first], x.shape[first:end], x.shape[end:])])


def positions(x: Array, pooling: Pooling) -> Array:
    """Rank the elements, with NaN highest and the earlier of two equals higher, and find each window's best."""
    planes = _flat(x, pooling)
    order = planes.shape[1] - 1 - np.argsort(planes[:, ::-1], axis=1, kind="stable")
    best = maxima(np.argsort(order, axis=1).reshape(x.shape), pooling)
    return np.take_along_axis(order, _flat(best, pooling), 1).reshape(best.shape)


def taken(values: Array, x: Array, pooling: Pooling) -> Array:
    places = positions(x, pooling)
    return np.take_along_axis(_flat(values, pooling), _flat(places, pooling), 1).reshape(places.shape)


def put(dy: Array, x: Array, pooling: Pooling) -> Array:
    places = taken(np.arange(x.size).reshape(x.shape), x, pooling)
    return np.bincount(places.ravel(), dy.ravel(), x.size).reshape(x.shape)
