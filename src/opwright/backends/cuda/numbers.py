"""Arithmetic and conversions that give the other backends' answers."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from opwright.backends.cuda.launch import INTERPRETED
from opwright.core.dtypes import DType
from opwright.scalar import Expr


def torch_compute_type(dtype: DType) -> Any:
    return getattr(torch, dtype.compute.name)


def word_of(constant: Expr) -> int:
    """A constant's bits, for `from_word`. Triton would round a Python float to float32."""
    return int(np.array(constant.payload, constant.dtype.numpy).view(f"i{constant.dtype.size}"))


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


@triton.jit
def widened(value: tl.tensor) -> tl.tensor:
    """A stored value in its compute type."""
    if value.dtype == tl.bfloat16:
        wide = (value.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif value.dtype == tl.float16:
        wide = value.to(tl.float32)
    else:
        wide = value
    return wide


@triton.jit
def narrowed(value: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """A computed value as it is stored: rounded to nearest, ties to even."""
    if INTERPRETED and dtype == tl.bfloat16:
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
