"""What formulas need to take floats apart and to put them together."""

from collections.abc import Sequence
from decimal import Decimal

from opwright.core.dtypes import DType, int32, int64
from opwright.scalar.expression import Expr, Operand, apply, bitcast, constant, where


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    """a * b + c, rounded once."""
    return apply("fma", a, b, c)


def sqrt(x: Expr) -> Expr:
    return apply("sqrt", x)


def equal(a: Operand, b: Operand) -> Expr:
    return apply("equal", a, b)


def differs(a: Operand, b: Operand) -> Expr:
    return apply("not_equal", a, b)


def isnan(x: Expr) -> Expr:
    return differs(x, x)


def is_irregular(x: Expr) -> Expr:
    """Whether x is anything but a positive normal number."""
    step = 1 << x.dtype.precision - 1
    # One more in the exponent makes infinity and NaN negative.
    return bits_of(x) + step < 2 * step


def at_least(x: Expr, low: Operand) -> Expr:
    """In one instruction, which lets a NaN in x pass."""
    return where(x < low, low, x)


def at_most(x: Expr, high: Operand) -> Expr:
    return where(x > high, high, x)


def bits_of(x: Expr) -> Expr:
    return bitcast(x, int32 if x.dtype.size == 4 else int64)


def sign_bit(x: Expr) -> Expr:
    return bits_of(x) & 1 << 8 * x.dtype.size - 1


def signed_like(magnitude: Expr, model: Expr) -> Expr:
    """`magnitude`, negated where the model's sign bit is set."""
    return bitcast(bits_of(magnitude) ^ sign_bit(model), magnitude.dtype)


def shifter(dtype: DType) -> float:
    """Adding this rounds a small float to an integer, which the sum's lowest bits then hold."""
    return 1.5 * 2.0 ** (dtype.precision - 1)


def small_integer(whole: Expr) -> Expr:
    """A whole float below 2 ** (precision - 2) as an integer, more quickly than by a cast."""
    offset = constant(shifter(whole.dtype), whole.dtype)
    return bits_of(whole + offset) - bits_of(offset)


def small_float(integer: Expr, dtype: DType) -> Expr:
    """The inverse of `small_integer`."""
    offset = constant(shifter(dtype), dtype)
    return bitcast(integer + bits_of(offset), dtype) - offset


def as_two_floats(number: Decimal, dtype: DType) -> tuple[float, float]:
    """The nearest float, and what that leaves."""
    nearest = dtype.round(float(number))
    return nearest, dtype.round(float(number - Decimal(nearest)))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """By Horner's rule, with the constant term first."""
    total = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total
