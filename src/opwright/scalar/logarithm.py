"""log, and the functions that follow from it."""

import math
from math import inf, nan

import numpy as np

from opwright.scalar.coefficients import LN2, LN2_SHORT, LOG, LOG2_E, LOG_TAIL, TWO_THIRDS
from opwright.scalar.exponential import exp_times
from opwright.scalar.expression import Expr, apply, bitcast, cast, constant, rarely, where
from opwright.scalar.floats import (
    at_least,
    bits_of,
    differs,
    equal,
    fma,
    is_irregular,
    isnan,
    polynomial,
    signed_like,
    sqrt,
)
from opwright.scalar.functions import function
from opwright.scalar.integers import unsigned


def _normalised(x: Expr) -> Expr:
    """The bits of a positive x. Those of a subnormal one have an exponent below the least."""
    digits = x.dtype.precision
    raised = bits_of(x * 2.0**digits) - (digits << digits - 1)
    return rarely(is_irregular(x), where(x < 1, raised, bits_of(x)), bits_of(x))


def _split(bits: Expr, model: Expr) -> tuple[Expr, Expr, Expr]:
    """f, k and k's bits in the exponent's place, where the number is (1 + f) * 2 ** k with 1 + f near 1."""
    dtype, shift = model.dtype, model.dtype.precision - 1
    moved = bits - bits_of(constant(math.sqrt(0.5), dtype))
    exponent = moved & -1 << shift
    if dtype.size == 4:
        k = cast(moved >> shift, dtype)
    else:
        # Few CPUs convert vectors of 64-bit integers, so k goes into the low bits of a large float.
        biased = unsigned(moved + (1 << 63)) >> shift
        k = bitcast(biased | unsigned(bits_of(constant(2.0**shift, dtype))), dtype) - (2.0**shift + 2048)
    return bitcast(bits - exponent, dtype) - 1, k, exponent


def _excess(f: Expr) -> Expr:
    """log(1 + f) - f."""
    s = f / (f + 2)
    z = s * s
    return s * fma(z, polynomial(z, LOG[f.dtype.size]), -f)


def terms(x: Expr) -> tuple[Expr, Expr, Expr]:
    """An exact f, a small excess and a whole k, where log(x) = f + excess + k log(2) for a positive x."""
    f, k, _ = _split(_normalised(x), x)
    return f, _excess(f), k


def _joined(f: Expr, k: Expr) -> Expr:
    high, low = LN2[f.dtype.size]
    return fma(k, high, f + fma(k, low, _excess(f)))


def with_ends(x: Expr, logarithm: Expr) -> Expr:
    """The logarithm, mended where x is not positive and finite."""
    ends = where(equal(x, 0), -inf, where(x < 0, nan, where(x < inf, logarithm, x)))
    return rarely(is_irregular(x), ends, logarithm)


@function(np.log)
def log(x: Expr) -> Expr:
    f, k, _ = _split(_normalised(x), x)
    return with_ends(x, _joined(f, k))


@function(np.log2)
def log2(x: Expr) -> Expr:
    (f, excess, k), (high, low) = terms(x), LOG2_E[x.dtype.size]
    return with_ends(x, fma(f, high, fma(excess, high, f * low)) + k)


def _moderate_log1p(x: Expr, huge: Expr | None = None) -> Expr:
    """The digits that 1 + x loses are kept by taking f from x itself, except where x is `huge`."""
    f, k, exponent = _split(bits_of(x + 1), x)
    scale = bitcast(bits_of(constant(1, x.dtype)) - exponent, x.dtype)
    exact = fma(x, scale, scale - 1)
    return _joined(exact if huge is None else where(huge, f, exact), k)


@function(np.log1p)
def log1p(x: Expr) -> Expr:
    return with_ends(x + 1, where(equal(x, 0), x, _moderate_log1p(x, x > 2.0**64)))


@function(lambda x: np.logaddexp(x, 0))
def softplus(x: Expr) -> Expr:
    return at_least(x, 0) + _moderate_log1p(exp_times(-abs(x)))


def _area(x: Expr, excess: Expr) -> Expr:
    """log(1 + excess), which is log(2 x) where x is too large to square."""
    large = x > 2.0**32
    return log1p(where(large, x - 1, excess)) + where(large, constant(math.log(2), x.dtype), 0)


@function(np.arcsinh)
def asinh(x: Expr) -> Expr:
    size = abs(x)
    return signed_like(_area(size, fma(size, size / (sqrt(fma(x, x, 1)) + 1), size)), x)


@function(np.arccosh)
def acosh(x: Expr) -> Expr:
    above = x - 1
    return where(x < 1, nan, _area(x, above + sqrt(fma(above, above, above + above))))


@function(np.arctanh)
def atanh(x: Expr) -> Expr:
    size = abs(x)
    return signed_like(log1p((size + size) / (1 - size)) * 0.5, x)


def _long_log(x: Expr) -> tuple[Expr, Expr]:
    """The logarithm of a positive x as the sum of two floats, with ten digits more than one has."""
    (f, k, _), size = _split(_normalised(x), x), x.dtype.size
    inverse = 1 / (f + 2)
    s = f * inverse
    s_error = fma(-s, f, fma(s, -2, f)) * inverse
    z = s * s
    cube = z * s
    cube_error = fma(fma(s, s, -z), s, fma(z, s, -cube))
    (ln2, ln2_error), (third, third_error) = LN2_SHORT[size], TWO_THIRDS[size]
    whole = k * ln2
    linear = fma(s, 2, whole)
    cubic = fma(cube, third, linear)
    errors = fma(s, 2, whole - linear) + fma(cube, third, linear - cubic)
    errors = fma(s_error, fma(fma(z, 2, 2), z, 2), fma(cube_error, third, errors))
    rest = fma(k, ln2_error, fma(cube, fma(z, polynomial(z, LOG_TAIL[size]), third_error), errors))
    total = cubic + rest
    return total, cubic - total + rest


@function(np.power)
def power(x: Expr, y: Expr) -> Expr:
    """With the special values of C's `pow`."""
    size = abs(x)
    high, low = _long_log(size)
    product = y * high
    usual = exp_times(product, tail=fma(y, low, fma(y, high, -product)))

    at_an_end = equal(size, 0) | equal(size, inf) | equal(abs(y), inf)
    result = where(at_an_end, where(equal(size < 1, y < 0), constant(inf, x.dtype), 0), usual)
    result = where(equal(size, 1), 1, result)
    whole, half = equal(apply("trunc", y), y), y * 0.5
    result = where(whole & differs(apply("trunc", half), half), signed_like(result, x), result)
    result = where(isnan(x) | isnan(y) | ((x < 0) & (x > -inf) & ~whole), nan, result)
    return rarely(is_irregular(x) | ~(abs(y) < inf), where(equal(y, 0) | equal(x, 1), 1, result), usual)
