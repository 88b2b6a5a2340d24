"""exp, and the functions that follow from it."""

import math
from math import inf
from typing import Any

import numpy as np

from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.scalar.coefficients import EXP, LN2
from opwright.scalar.expression import Expr, Operand, bitcast, constant, rarely, where
from opwright.scalar.floats import at_least, at_most, bits_of, fma, polynomial, shifter, signed_like
from opwright.scalar.functions import function

_LN2 = math.log(2)


def _normal_bound(dtype: DType) -> float:
    """Within this, exp and its reciprocal are normal numbers."""
    return (dtype.max_exponent - 2) * _LN2


def _reduced(x: Expr, tail: Expr | None = None, offset: int = 0) -> tuple[Expr, Expr]:
    """q and 2 ** (n + offset), where exp(x + tail) = (1 + q) * 2 ** n. A power that is not normal wraps around."""
    high, low = LN2[x.dtype.size]
    start = shifter(x.dtype) + x.dtype.max_exponent + offset
    shifted = fma(x, 1 / _LN2, start)
    n = shifted - start
    r = fma(n, -high, x)
    r = fma(n, -low, r) if tail is None else r + fma(n, -low, tail)
    q = fma(r * r, polynomial(r, EXP[x.dtype.size]), r)
    return q, bitcast(bits_of(shifted) << x.dtype.precision - 1, x.dtype)


def exp_times(x: Expr, factor: Operand | None = None, tail: Expr | None = None) -> Expr:
    """factor * exp(x + tail), with no overflow or underflow on the way. The factor is moderate and the tail tiny."""
    dtype = x.dtype
    q, scale = _reduced(x, tail)
    significand = q + 1 if factor is None else fma(q, factor, factor)
    # At the ends of the range, the power of two is applied in two steps.
    step = where(x < 0, constant(2.0**-64, dtype), 2.0**64)
    rest = bitcast(bits_of(scale) - bits_of(step) + bits_of(constant(1, dtype)), dtype)
    end = (dtype.max_exponent + dtype.precision + 10) * _LN2
    zero = signed_like(constant(0, dtype), factor) if isinstance(factor, Expr) else 0
    extreme = where(x < -end, zero, where(x > end, inf, significand * rest * step))
    return rarely(
        ~(abs(x) < _normal_bound(dtype)), extreme, fma(q, scale, scale) if factor is None else significand * scale
    )


def moderate_expm1(x: Expr) -> Expr:
    """For x within the normal range."""
    q, scale = _reduced(x)
    return fma(q, scale, scale - 1)


@function(np.exp)
def exp(x: Expr) -> Expr:
    return exp_times(x)


@function(np.expm1)
def expm1(x: Expr) -> Expr:
    dtype = x.dtype
    # Half of the result is computed, since the last power of two would overflow by itself.
    q, half = _reduced(at_most(at_least(x, -dtype.precision), (dtype.max_exponent + 1.25) * _LN2), offset=-1)
    return where(abs(x) < 2.0**-dtype.precision, x, fma(q, half, half - 0.5) * 2)


@function(np.sinh)
def sinh(x: Expr) -> Expr:
    size = abs(x)
    grown = moderate_expm1(size)
    usual = (grown + grown / (grown + 1)) * 0.5
    return signed_like(rarely(size > _normal_bound(x.dtype), exp_times(size, 0.5), usual), x)


@function(np.cosh)
def cosh(x: Expr) -> Expr:
    half = exp_times(abs(x), 0.5)
    return half + 0.25 / half


@function(np.tanh)
def tanh(x: Expr) -> Expr:
    """(1 + q - 2 ** -n) / (1 + q + 2 ** -n), where exp(2 |x|) = (1 + q) * 2 ** n. Every term is halved."""
    dtype, size = x.dtype, at_most(abs(x), x.dtype.precision / 2)
    start = shifter(dtype) + dtype.max_exponent - 1
    shifted = fma(size, -2 / _LN2, start)
    # One term of ln 2 will do, since the result cares less for each further power of two.
    r = fma(shifted - start, _LN2 / 2, size)
    q = fma(r * r, polynomial(r, [each * (2 << power) for power, each in enumerate(EXP[dtype.size])]), r)
    power = bitcast(bits_of(shifted) << dtype.precision - 1, dtype)
    above = 0.5 - power + q
    return signed_like(above / (above + (power + power)), x)


def exact_sigmoid(x: Array) -> Any:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


@function(exact_sigmoid)
def sigmoid(x: Expr) -> Expr:
    small = exp_times(-abs(x))
    return where(x < 0, small, 1) / (small + 1)


def exact_gated(x: Array, gate: Array) -> Any:
    root = np.exp(np.minimum(gate, 0) / 2)
    return np.where(root == 0, np.copysign(0, x), x * root * root / (1 + np.exp(-abs(gate))))


@function(exact_gated)
def gated(x: Expr, gate: Expr) -> Expr:
    """x * sigmoid(gate), where |x| is at most |gate|. It keeps its digits where the sigmoid would underflow."""
    return rarely(gate < -_normal_bound(x.dtype), exp_times(gate, x), x * sigmoid(gate))
