"""A product as a significand and a power of 2, so that no partial product overflows or underflows.

Scaling by a power of 2 is exact, so a product that stays in range rounds as the plain one does.
"""

from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType
from opwright.scalar.expression import Expr, apply, bitcast
from opwright.scalar.floats import bits_of

Scaled = tuple[Expr, Expr]
"""A float, and an integer of the same width."""


def _power_of_2(exponent: Expr, dtype: DType) -> Expr:
    return bitcast(exponent + dtype.max_exponent << dtype.precision - 1, dtype)


def _within(x: Expr, bound: int) -> Expr:
    return apply("minimum", apply("maximum", x, -bound), bound)


def split(x: Expr) -> Scaled:
    """The significand is below 4, and at least 1 for a normal number. Zeros, infinities and NaNs stay what they are."""
    bias = x.dtype.max_exponent
    exponent = apply("minimum", bits_of(x) >> x.dtype.precision - 1 & 2 * bias + 1, 2 * bias - 1) - bias
    return x * _power_of_2(-exponent, x.dtype), exponent


def multiplied(a: Scaled, b: Scaled) -> Scaled:
    significand, carry = split(a[0] * b[0])
    exponent = a[1] + b[1] + carry
    # Millions of large factors would wrap 32 bits.
    return significand, _within(exponent, 1 << 29) if exponent.dtype.size == 4 else exponent


def is_immoderate(x: Expr) -> Expr:
    """Whether x is far from 1 and -1, or NaN. If no running product is, no run of the factors leaves the range."""
    dtype = x.dtype
    powers, shift = (dtype.max_exponent + dtype.precision - 2) // 3, dtype.precision
    magnitude = bitcast(x, UNSIGNED_BY_SIZE[dtype.size]) << 1
    return magnitude - (dtype.max_exponent - powers << shift) >= 2 * powers << shift


def joined(significand: Expr, exponent: Expr) -> Expr:
    """Rounded once, since the first half of the scaling leaves a normal number."""
    dtype = significand.dtype
    exponent = _within(exponent, 2 * dtype.max_exponent - 2)
    half = exponent >> 1
    return significand * _power_of_2(half, dtype) * _power_of_2(exponent - half, dtype)
