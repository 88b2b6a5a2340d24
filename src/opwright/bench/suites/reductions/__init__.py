"""Reductions, softmax, running sums and matrix products."""

import math
from typing import Any

import numpy as np

from opwright.bench.workloads import Draw, Problem
from opwright.core.dtypes import BY_NAME

Axis = int | tuple[int, ...] | None
MOST_GATHERED_BYTES = 64 << 20
"""Beyond this, a peer does not try `group_matmul` with a copy of a matrix for each row."""


def _shape(draw: Draw, dtype: str, pattern: tuple[int, ...], result_bytes: int = 0) -> tuple[int, ...]:
    """The -1 in `pattern` makes up the case's size. Sizes up to 10 stay as they are."""
    small = draw.size == "tiny" and len(pattern) > 2
    sizes = [size if size <= 10 else draw.width(4 if small else size) for size in pattern]
    free = draw.rows(-math.prod(sizes) * max(1, result_bytes // BY_NAME[dtype].size), dtype)
    return tuple(free if size < 0 else size for size in sizes)


def _normal(draw: Draw, dtype: str, pattern: tuple[int, ...], axis: Axis) -> Problem:
    return Problem((draw.values(_shape(draw, dtype, pattern), dtype),), {"axis": axis})


def _positive(draw: Draw, dtype: str, pattern: tuple[int, ...], axis: Axis, result_bytes: int = 0) -> Problem:
    """Sums that cancel could not be compared with a peer's."""
    return Problem((abs(draw.values(_shape(draw, dtype, pattern, result_bytes), dtype)),), {"axis": axis})


def _signs(draw: Draw, dtype: str, pattern: tuple[int, ...], axis: Axis) -> Problem:
    """Products that neither overflow nor vanish."""
    return Problem((np.copysign(1, draw.values(_shape(draw, dtype, pattern), dtype)),), {"axis": axis})


def _flags(draw: Draw, dtype: str, pattern: tuple[int, ...], axis: Axis, share: float) -> Problem:
    shape = _shape(draw, dtype, pattern)
    return Problem((np.resize((draw.rng.random(100_003) < share).astype(BY_NAME[dtype].numpy), shape),), {"axis": axis})


def _small_integers(draw: Draw, dtype: str, pattern: tuple[int, ...], axis: Axis) -> Problem:
    """Their running sums are exact in float32, however a peer orders them."""
    steps = np.diff(draw.rng.integers(100, size=100_003), prepend=0, append=0).astype(dtype)
    return Problem((np.resize(steps, _shape(draw, dtype, pattern)),), {"axis": axis})


def _matrices(draw: Draw, dtype: str, batch: int) -> Problem:
    side = {"tiny": 16, "mid": 256, "large": 768}[draw.size]
    rows, terms, columns = (draw.near(side) for _ in range(3))
    left = (rows // batch + 1, batch, terms) if batch > 1 else (rows, terms)
    return Problem((draw.values(left, dtype), draw.values((terms, columns), dtype)))


def _layer(draw: Draw, dtype: str, tokens: int) -> Problem:
    """The weights, and not the work, set the size."""
    terms, columns = (draw.near({"tiny": 16, "mid": 768, "large": 4096}[draw.size]) for _ in range(2))
    return Problem((draw.values((draw.near(tokens), terms), dtype), draw.values((terms, columns), dtype)))


def _heads(draw: Draw, dtype: str) -> Problem:
    """Attention's queries times its keys."""
    length, width = draw.near({"tiny": 4, "mid": 100, "large": 500}[draw.size]), draw.width(32)
    queries, keys = (draw.values((length, 12, width), dtype).swapaxes(0, 1) for _ in range(2))
    return Problem((queries, keys.mT))


def _by_group(draw: Draw, dtype: str, side: int, rows_each: int) -> Problem:
    side, rows_each = (8, 3) if draw.size == "tiny" else (side, rows_each)
    terms, columns = draw.near(side), draw.near(side)
    size = draw.near({"tiny": 1 << 10, "mid": 1 << 25, "large": 1 << 29}[draw.size] / side**2 / rows_each)
    x, weights = draw.values((size * rows_each, terms), dtype), draw.values((size, terms, columns), dtype)
    return Problem((x, weights, draw.rng.integers(size, size=len(x))))


_ALL, _LAST, _FIRST = ((-1,), None), ((-1, 1024), -1), ((-1, 1024), 0)
_MIDDLE, _CHANNELS = ((-1, 64, 256), 1), ((-1, 64, 784), (0, 2))


def _rows(length: int) -> tuple[tuple[int, int], int]:
    return (-1, length), -1


def _each_axis(maker: Any, dtype: str = "float32") -> dict[str, tuple[Any, ...]]:
    axes = {"all": _ALL, "last axis": _LAST, "first axis": _FIRST, "rows of 10": _rows(10)}
    return {f"{name} {dtype}": (maker, dtype, *case) for name, case in axes.items()}


REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    "sum": {
        **_each_axis(_positive),
        "middle axis float32": (_positive, "float32", *_MIDDLE),
        "rows of 3 float32": (_positive, "float32", *_rows(3)),
        "rows of 64 float32": (_positive, "float32", *_rows(64)),
        "3 columns float32": (_flags, "float32", (-1, 3), 0, 0.3),
        "3 planes float32": (_positive, "float32", (3, -1), 0),
        "last axis float64": (_positive, "float64", *_LAST),
        "last axis bfloat16": (_flags, "bfloat16", (-1, 256), -1, 0.3),
        "first axis int32": (_normal, "int32", *_FIRST),
        "all bool": (_flags, "bool", *_ALL, 0.3),
    },
    "mean": {
        "channels float32": (_positive, "float32", *_CHANNELS),
        "last axis float16": (_positive, "float16", *_LAST),
    },
    "prod": {"last axis float32": (_signs, "float32", *_LAST), "first axis float32": (_signs, "float32", *_FIRST)},
    "max": {
        **_each_axis(_normal),
        "middle axis float16": (_normal, "float16", *_MIDDLE),
        "last axis uint8": (_normal, "uint8", *_LAST),
    },
    "min": {"rows of 64 float32": (_normal, "float32", *_rows(64)), "all int64": (_normal, "int64", *_ALL)},
    "argmax": {**_each_axis(_normal), "vocabulary bfloat16": (_normal, "bfloat16", (-1, 50_000), -1)},
    "argmin": {"rows of 64 float32": (_normal, "float32", *_rows(64)), "last axis int8": (_normal, "int8", *_LAST)},
    "any": {
        "none set bool": (_flags, "bool", *_ALL, 0),
        "many set bool": (_flags, "bool", *_ALL, 0.3),
        "first axis bool": (_flags, "bool", *_FIRST, 1e-4),
    },
    "all": {
        "last axis bool": (_flags, "bool", *_LAST, 0.999),
        "rows of 10 float32": (_flags, "float32", *_rows(10), 0.9),
    },
    "softmax": {
        "last axis float32": (_normal, "float32", *_LAST),
        "rows of 10 float32": (_normal, "float32", *_rows(10)),
        "rows of 64 float32": (_normal, "float32", *_rows(64)),
        "middle axis float32": (_normal, "float32", (-1, 21, 4096), 1),
        "first axis float32": (_normal, "float32", *_FIRST),
        "vocabulary bfloat16": (_normal, "bfloat16", (-1, 50_000), -1),
    },
    "log_softmax": {
        "vocabulary float32": (_normal, "float32", (-1, 50_000), -1),
        "rows of 10 float32": (_normal, "float32", *_rows(10)),
    },
    "cumsum": {
        **_each_axis(_small_integers),
        "rows of 3 float32": (_small_integers, "float32", *_rows(3)),
        "3 columns float32": (_small_integers, "float32", (-1, 3), 0),
        "last axis bfloat16": (_flags, "bfloat16", (-1, 256), -1, 0.3),
        "lengths int64": (_positive, "int64", *_ALL),
        "lengths int32": (_positive, "int32", *_ALL, 8),
        "last axis int8": (_positive, "int8", *_LAST, 8),
    },
    "matmul": {
        "square float32": (_matrices, "float32", 1),
        "batch by matrix float32": (_matrices, "float32", 8),
        "square int32": (_matrices, "int32", 1),
        "square bfloat16": (_matrices, "bfloat16", 1),
        "few rows float32": (_layer, "float32", 8),
        "few rows bfloat16": (_layer, "bfloat16", 8),
        "attention float32": (_heads, "float32"),
    },
    "group_matmul": {
        "experts float32": (_by_group, "float32", 256, 128),
        "experts bfloat16": (_by_group, "bfloat16", 256, 128),
        "short groups float32": (_by_group, "float32", 64, 16),
    },
}
