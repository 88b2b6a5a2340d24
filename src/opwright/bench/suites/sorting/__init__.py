"""Sorts, binary searches and quantiles."""

import math
from typing import Any

import numpy as np

from opwright.bench.workloads import Draw, Problem
from opwright.core.dtypes import BY_NAME
from opwright.core.parameters import Array


def keys(draw: Draw, shape: tuple[int, ...], dtype: str, spread: str = "uniform") -> Array:
    """Every one is drawn, since a repeated tile would make them all ties."""
    rng, count, row = draw.rng, math.prod(shape), BY_NAME[dtype]
    if spread == "Zipf":
        drawn: Array = rng.zipf(1.3, count) % (1 << 30)
    elif spread == "few distinct":
        drawn = keys(draw, (20,), dtype)[rng.integers(20, size=count, dtype=np.uint8)]
    else:
        drawn = rng.integers(*row.limits, count, row.numpy) if row.is_integer else rng.standard_normal(count)
    if spread == "nearly sorted":
        drawn.sort()
        drawn[rng.integers(count, size=count // 100)] = drawn[rng.integers(count, size=count // 100)]
    return drawn.astype(row.numpy, copy=False).reshape(shape)


def _long(draw: Draw, dtype: str, spread: str = "uniform") -> Problem:
    return Problem((keys(draw, (draw.rows(1, dtype, large=10_000_000),), dtype, spread),), {"axis": -1})


def _rows(draw: Draw, dtype: str, length: int, axis: int = -1) -> Problem:
    length = length if length < 10 else draw.width(length)
    count = draw.rows(length, dtype, large=10_000_000 // length)
    return Problem((keys(draw, (count, length) if axis else (length, count), dtype),), {"axis": axis})


def _at(draw: Draw, q: Any, maker: Any, *arguments: Any) -> Problem:
    problem = maker(draw, *arguments)
    return Problem(problem.inputs, problem.attributes | {"q": q})


def _with_nans(draw: Draw, *arguments: Any) -> Problem:
    problem = _rows(draw, *arguments)
    problem.inputs[0][problem.inputs[0] > 1.5] = np.nan
    return Problem(problem.inputs, problem.attributes | {"skip_nan": True})


def _among(draw: Draw, dtype: str, edges: int) -> Problem:
    (x,) = _long(draw, dtype).inputs
    return Problem((np.sort(keys(draw, (min(draw.near(edges), x.size),), dtype)), x))


_SORTS = {
    **{f"uniform {dtype}": (_long, dtype) for dtype in ("float32", "float64", "int32", "int64")},
    "Zipf int64": (_long, "int64", "Zipf"),
    "nearly sorted float64": (_long, "float64", "nearly sorted"),
    "few distinct int32": (_long, "int32", "few distinct"),
    "few distinct float64": (_long, "float64", "few distinct"),
    "rows of 5 float32": (_rows, "float32", 5),
    "rows of 32 float32": (_rows, "float32", 32),
    "rows of 1000 float64": (_rows, "float64", 1000),
    "columns of 100 float32": (_rows, "float32", 100, 0),
}

REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    "sort": _SORTS,
    "argsort": _SORTS,
    "searchsorted": {
        "10 edges float32": (_among, "float32", 10),
        "1000 edges float64": (_among, "float64", 1000),
        "a million edges int64": (_among, "int64", 1_000_000),
    },
    "median": {
        "uniform float32": (_long, "float32"),
        "Zipf int64": (_long, "int64", "Zipf"),
        "rows of 9 float32": (_rows, "float32", 9),
        "rows of 1000 float64": (_rows, "float64", 1000),
        "columns of 365 with NaNs float32": (_with_nans, "float32", 365, 0),
    },
    "quantile": {
        "one level float64": (_at, 0.99, _long, "float64"),
        "quartiles float64": (_at, (0.25, 0.5, 0.75), _long, "float64"),
        "deciles of columns float64": (_at, tuple(each / 10 for each in range(1, 10)), _rows, "float64", 100, 0),
    },
}
