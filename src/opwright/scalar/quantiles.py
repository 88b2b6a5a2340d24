"""NumPy's linear rule: among `count` sorted numbers, the quantile at `level` lies at the rank level * (count - 1)."""

from opwright.core.dtypes import float64, int64, uint64
from opwright.scalar.expression import Expr, apply, bitcast, cast, where


def _position(level: Expr, count: Expr) -> Expr:
    return level * cast(count - 1, float64)


def rank_below(level: Expr, count: Expr) -> Expr:
    """The int64 rank of the lower element, from a float64 level and an int64 count of 1 or more."""
    return cast(_position(level, count), int64)


def fraction_past(level: Expr, count: Expr) -> Expr:
    """How far the quantile lies toward the next rank, from 0 up to 1. At 0 there may be no next one."""
    return _position(level, count) - cast(rank_below(level, count), float64)


def interpolated(lower: Expr, upper: Expr, fraction: Expr) -> Expr:
    """As a float64. It steps from the nearer end, and so stays between the two.

    A mean is taken instead where the step would overflow, beside an infinity, and halfway, where that is more exact.
    """
    low, high = cast(lower, float64), cast(upper, float64)
    gap, rest = high - low, 1 - fraction
    stepped = where(fraction < 0.5, low + gap * fraction, high - gap * rest)
    is_mean = ~(gap < float("inf")) | apply("equal", fraction, 0.5)
    return where((fraction > 0) & ~(low >= high), where(is_mean, low * rest + high * fraction, stepped), low)


def interpolated_time(lower: Expr, upper: Expr, fraction: Expr) -> Expr:
    """Of int64 ticks. As in NumPy, the step from the nearer end is cut to whole ticks."""
    gap = cast(bitcast(upper - lower, uint64), float64)
    return where(fraction < 0.5, lower + cast(gap * fraction, int64), upper - cast(gap * (1 - fraction), int64))
