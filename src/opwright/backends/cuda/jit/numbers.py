"""Arithmetic and conversions that give the other backends' answers."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from opwright.backends.cuda.runtime.launch import INTERPRETED
from opwright.core.dtypes import DType, float8_e4m3fn, float8_e5m2

_INFINITY = tl.constexpr(0xFF << 23)
_E4M3_OVERFLOW, _E5M2_OVERFLOW = tl.constexpr(float8_e4m3fn.overflow_bits), tl.constexpr(float8_e5m2.overflow_bits)


def torch_compute_type(dtype: DType) -> Any:
    return getattr(torch, dtype.compute.name)


@triton.jit
def from_word(word: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    if dtype == tl.float64:
        value = word.to(tl.int64).to(dtype, bitcast=True)
    elif dtype == tl.float32:
        value = word.to(tl.int32).to(dtype, bitcast=True)
    else:
        value = word.to(dtype)
    return value


@triton.jit
def neutral(dtype: tl.constexpr) -> tl.tensor:
    """What changes nothing when added. For floats that is -0.0, which Triton reads as 0.0 in a literal."""
    return from_word(tl.full((), -(1 << dtype.primitive_bitwidth - 1) if dtype.is_floating() else 0, tl.int64), dtype)


# Triton's own conversions of float8 saturate on a card, and round wrongly in its interpreter.


@triton.jit
def _from_float8(value: tl.tensor) -> tl.tensor:
    LOST: tl.constexpr = 23 - value.dtype.fp_mantissa_width
    BIAS: tl.constexpr = value.dtype.exponent_bias
    bits = value.to(tl.uint8, bitcast=True).to(tl.int32)
    moved = (bits & 0x7F) << LOST
    subnormal = (moved + (128 - BIAS << 23)).to(tl.float32, bitcast=True) - 2.0 ** (1 - BIAS)
    finite = tl.where(moved < 1 << 23, subnormal.to(tl.int32, bitcast=True), moved + (127 - BIAS << 23))
    magnitude = tl.where(bits & 0x7F >= _overflow_bits(value.dtype), moved | _INFINITY, finite)
    return (magnitude | bits >> 7 << 31).to(tl.float32, bitcast=True)


@triton.jit
def _to_float8(value: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    LOST: tl.constexpr = 23 - dtype.fp_mantissa_width
    BIAS: tl.constexpr = dtype.exponent_bias
    bits, overflow = value.to(tl.int32, bitcast=True), _overflow_bits(dtype)
    size = bits & 0x7FFF_FFFF
    # The sum has a subnormal's digits at the bottom, rounded by the hardware.
    subnormal = (tl.abs(value) + 2.0 ** (1 - BIAS + LOST)).to(tl.int32, bitcast=True) - (128 - BIAS + LOST << 23)
    normal = (size - (127 - BIAS << 23) + (1 << LOST - 1) - 1 + (size >> LOST & 1)) >> LOST
    finite = tl.where(size < 128 - BIAS << 23, subnormal, tl.minimum(normal, overflow))
    magnitude = tl.where(size > _INFINITY, overflow | 1 << 22 - LOST, finite)
    return (magnitude | bits >> 24 & 0x80).to(tl.uint8).to(dtype, bitcast=True)


@triton.jit
def _overflow_bits(dtype: tl.constexpr) -> tl.tensor:
    return tl.full((), _E4M3_OVERFLOW if dtype == tl.float8e4nv else _E5M2_OVERFLOW, tl.int32)


@triton.jit
def widened(value: tl.tensor) -> tl.tensor:
    """A stored value in its compute type."""
    if value.dtype == tl.bfloat16:
        wide = (value.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif value.dtype == tl.float16:
        wide = value.to(tl.float32)
    elif value.dtype.is_fp8():
        wide = _from_float8(value)
    else:
        wide = value
    return wide


@triton.jit
def _rounded_to_odd(wide: tl.tensor) -> tl.tensor:
    """A float32 whose last bit says that something was lost, so that rounding it again is as good as rounding once."""
    nearest = wide.to(tl.float32)
    over, under = tl.abs(nearest) > tl.abs(wide), tl.abs(nearest) < tl.abs(wide)
    bits = nearest.to(tl.int32, bitcast=True) - over.to(tl.int32) | (over | under).to(tl.int32)
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def narrowed(value: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """A computed value as it is stored: rounded to nearest, ties to even."""
    if value.dtype == tl.float64 and dtype.primitive_bitwidth <= 16:
        value = _rounded_to_odd(value)
    if dtype.is_fp8():
        narrow = _to_float8(value.to(tl.float32), dtype)
    elif INTERPRETED and dtype == tl.bfloat16:
        # The interpreter's own conversion truncates.
        bits = value.to(tl.uint32, bitcast=True)
        bits = tl.where(value == value, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16, 0x7FFF)
        narrow = bits.to(tl.uint16).to(dtype, bitcast=True)
    else:
        narrow = value.to(dtype)
    return narrow


@triton.jit
def divided(dividend: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """The correctly rounded quotient. On a card, `/` of float32 may be off by two units in the last place."""
    dividend, divisor = tl.broadcast(dividend, divisor)
    return tl.div_rn(dividend, divisor) if dividend.dtype == tl.float32 else dividend / divisor


@triton.jit
def saturated(value: tl.tensor, dtype: tl.constexpr, LOW: tl.constexpr, HIGH: tl.constexpr) -> tl.tensor:
    """A float truncated into an integer type's range, with NaN as 0. A plain cast leaves those undefined."""
    below = value <= tl.full((), LOW * 1.0, value.dtype)
    above = value >= tl.full((), HIGH * 1.0, value.dtype)
    inside = tl.where(below | above | (value != value), 0, value).to(dtype)
    return tl.where(below, tl.full((), LOW, dtype), tl.where(above, tl.full((), HIGH, dtype), inside))


@triton.jit
def product(a: tl.tensor, b: tl.tensor, ABSORBING: tl.constexpr) -> tl.tensor:
    """If ABSORBING, a factor of 0 makes it 0, even if the other is NaN or infinite."""
    return tl.where((a == 0) | (b == 0), 0, a * b) if ABSORBING else a * b


@triton.jit
def fused(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    a, b = tl.broadcast(a, b)
    a, c = tl.broadcast(a, c)
    b, c = tl.broadcast(b, c)
    return tl.fma(a, b, c)


@triton.jit
def square_root(value: tl.tensor) -> tl.tensor:
    """Correctly rounded, which `tl.sqrt` is only for float64."""
    return tl.sqrt_rn(value) if value.dtype == tl.float32 else tl.sqrt(value)


@triton.jit
def bits_of(value: tl.tensor) -> tl.tensor:
    return value.to(tl.int32 if value.dtype.primitive_bitwidth == 32 else tl.int64, bitcast=True)


@triton.jit
def _signed_like(magnitude: tl.tensor, model: tl.tensor) -> tl.tensor:
    return (bits_of(magnitude) ^ bits_of(model) & bits_of(neutral(model.dtype))).to(model.dtype, bitcast=True)


@triton.jit
def negated(value: tl.tensor) -> tl.tensor:
    """Some versions of Triton subtract from 0, which leaves 0.0 positive."""
    return (
        _signed_like(value, neutral(value.dtype)) if value.dtype.is_floating() else tl.full((), 0, value.dtype) - value
    )


@triton.jit
def inverted(value: tl.tensor) -> tl.tensor:
    return value == 0 if value.dtype == tl.int1 else value ^ from_word(tl.full((), -1, tl.int64), value.dtype)


@triton.jit
def truncated(value: tl.tensor) -> tl.tensor:
    return _signed_like(tl.floor(tl.abs(value)), value)


@triton.jit
def nearest(value: tl.tensor) -> tl.tensor:
    """The nearest whole number, ties to even."""
    size, whole = tl.abs(value), tl.full((), 2.0**23 if value.dtype == tl.float32 else 2.0**52, value.dtype)
    return _signed_like(tl.where(size < whole, size + whole - whole, size), value)


@triton.jit
def ones_in(value: tl.tensor) -> tl.tensor:
    if INTERPRETED:
        count = value & 1
        for place in tl.static_range(1, value.dtype.primitive_bitwidth):
            count += value >> place & 1
    else:
        count = libdevice.popc(value.to(tl.int64 if value.dtype == tl.uint64 else tl.int32))
    return count.to(value.dtype)


@triton.jit
def raised(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """The power of unsigned integers, which wraps."""
    base, exponent = tl.broadcast(base, exponent)
    power = tl.full(base.shape, 1, base.dtype)
    for _ in range(base.dtype.primitive_bitwidth):
        power = tl.where(exponent & 1 != 0, power * base, power)
        base, exponent = base * base, exponent >> 1
    return power


# On a card Triton's own forms of these are approximate. The interpreter has no libdevice, but there they are NumPy's.


@triton.jit
def remainder(dividend: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    dividend, divisor = tl.broadcast(dividend, divisor)
    return dividend % divisor if INTERPRETED else libdevice.fmod(dividend, divisor)


@triton.jit
def sine(value: tl.tensor) -> tl.tensor:
    return tl.sin(value) if INTERPRETED else libdevice.sin(value)


@triton.jit
def cosine(value: tl.tensor) -> tl.tensor:
    return tl.cos(value) if INTERPRETED else libdevice.cos(value)
