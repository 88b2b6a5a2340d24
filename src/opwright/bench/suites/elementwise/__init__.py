"""Elementwise operators: each in one dtype, and a few in the others and under each kind of broadcast."""

from typing import Any

import numpy as np

from opwright.bench.workloads import Draw, Problem
from opwright.core.parameters import Array


def values_within(draw: Draw, shape: tuple[int, ...], dtype: str, bounds: tuple[float, float] | None = None) -> Array:
    if dtype == "bool":
        return draw.values(shape, "float32") > 0
    if bounds is None:
        return draw.values(shape, dtype)
    return np.resize(draw.rng.uniform(*bounds, 100_003).astype(draw.values((1,), dtype).dtype), shape)


def _alike(draw: Draw, dtype: str, *operands: Any) -> Problem:
    """An operand is the bounds of a tensor's values, None for normal ones, or a number."""
    shape = (draw.rows(1, dtype),)
    return Problem(tuple(x if isinstance(x, int | float) else values_within(draw, shape, dtype, x) for x in operands))


def _with(draw: Draw, dtype: str, attributes: dict[str, Any]) -> Problem:
    return Problem(_alike(draw, dtype, None).inputs, attributes)


def _broadcast(draw: Draw, inner: tuple[int, ...], *kept: str) -> Problem:
    """Each of `kept` marks the axes of (rows, *inner) that an operand has with an x."""
    inner = tuple(size if size <= 16 else draw.near(min(size, 8) if draw.size == "tiny" else size) for size in inner)
    shape = draw.rows(int(np.prod(inner)), "float32"), *inner
    shapes = (tuple(size if mark == "x" else 1 for size, mark in zip(shape, marks, strict=True)) for marks in kept)
    return Problem(tuple(draw.values(each, "float32") for each in shapes))


def _choice(draw: Draw, dtype: str) -> Problem:
    x1, x2 = _alike(draw, dtype, None, None).inputs
    return Problem((values_within(draw, x1.shape, "bool"), x1, x2))


def _each(names: str, dtype: str, *operands: Any) -> dict[str, dict[str, tuple[Any, ...]]]:
    return {name: {dtype: (_alike, dtype, *operands)} for name in names.split()}


_POSITIVE, _UNIT = (1, 9), (-0.99, 0.99)

REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    **_each("negative abs sign square floor ceil trunc round isnan isinf isfinite relu", "float32", None),
    **_each("exp expm1 sin cos tan atan sinh cosh tanh asinh sigmoid softplus silu erf erfc gelu", "float32", None),
    **_each("reciprocal sqrt rsqrt log log2 log10 log1p acosh", "float32", _POSITIVE),
    **_each("asin acos atanh", "float32", _UNIT),
    **_each("add subtract multiply minimum maximum atan2", "float32", None, None),
    **_each("equal not_equal less less_equal greater greater_equal", "float32", None, None),
    **_each("divide floor_divide remainder fmod", "float32", None, _POSITIVE),
    **_each("power", "float32", _POSITIVE, None),
    **_each("clip", "float32", None, -1, 1),
    **_each("logical_and logical_or logical_xor", "bool", None, None),
    **_each("logical_not", "bool", None),
    **_each("bitwise_and bitwise_or bitwise_xor", "int32", None, None),
    **_each("left_shift right_shift", "int32", None, _POSITIVE),
    **_each("invert", "int32", None),
    "where": {dtype: (_choice, dtype) for dtype in ("float32", "bfloat16")},
    "astype": {
        f"{source} to {target}": (_with, source, {"dtype": target})
        for source, target in (("float32", "bfloat16"), ("float32", "int32"), ("uint8", "float32"))
    },
}
REGIMES["add"] |= {
    **{dtype: (_alike, dtype, None, None) for dtype in ("float16", "bfloat16", "float64", "int8")},
    "a number": (_alike, "float32", None, 0.5),
    "row vector": (_broadcast, (768,), "xx", ".x"),
    "column vector": (_broadcast, (768,), "xx", "x."),
    "per channel": (_broadcast, (32, 28, 28), "xxxx", ".x.."),
    "rows of 3, row vector": (_broadcast, (3,), "xx", ".x"),
    "rows of 3, column vector": (_broadcast, (3,), "xx", "x."),
    "rows of 16, column vector": (_broadcast, (16,), "xx", "x."),
    "outer": (_broadcast, (1000,), "x.", ".x"),
}
REGIMES["exp"] |= {dtype: (_alike, dtype, None) for dtype in ("bfloat16", "float64")}
REGIMES["gelu"] |= {"bfloat16": (_alike, "bfloat16", None), "tanh": (_with, "float32", {"approximate": "tanh"})}
REGIMES["floor_divide"] |= {f"{dtype} by a number": (_alike, dtype, None, 7) for dtype in ("int32", "int64")}
