"""Distinct keys."""

from typing import Any

import numpy as np

from opwright.bench.workloads import Draw, Problem
from opwright.core.parameters import Array

_LARGE = 10_000_000


def spread(draw: Draw, count: int, distinct: float, dtype: str, *, dense: bool = False) -> Array:
    """Keys that are drawn evenly from so many, which lie far apart unless they are `dense`."""
    numbers = draw.rng.integers(max(2, min(int(distinct), count)), size=count)
    return as_keys(numbers if dense else numbers * 2_654_435_761 % (1 << 31), dtype)


def as_keys(numbers: Array, dtype: str) -> Array:
    if dtype.startswith(("S", "U")):
        distinct, places = np.unique(numbers, return_inverse=True)
        return np.strings.add("id", np.strings.zfill(distinct.astype(str), 10)).astype(dtype)[places]
    with np.errstate(over="ignore"):
        return numbers.astype(dtype)


def _count(draw: Draw) -> int:
    return draw.near(1000) if draw.size == "tiny" else draw.rows(1, "int64", _LARGE)


def _even(draw: Draw, dtype: str, distinct: float, dense: bool = False) -> Problem:
    return Problem((spread(draw, _count(draw), distinct, dtype, dense=dense),))


def _zipf(draw: Draw, dtype: str) -> Problem:
    return Problem((as_keys(draw.rng.zipf(1.2, _count(draw)) % (1 << 31), dtype),))


def _nearly_sorted(draw: Draw, dtype: str) -> Problem:
    count = _count(draw)
    return Problem((as_keys((np.arange(count) + draw.rng.integers(50, size=count)) // 8 * 1000, dtype),))


def _patterned(draw: Draw) -> Problem:
    return Problem((spread(draw, _count(draw), 100_000, "int64", dense=True) << 32,))


def _columns(draw: Draw, dtype: str, *distinct: int) -> Problem:
    count = _count(draw)
    return Problem((tuple(spread(draw, count, each, dtype, dense=dtype == "int32") for each in distinct),))


def _voxels(draw: Draw) -> Problem:
    count = draw.rows(3, "int32", 1_000_000)
    return Problem(((draw.rng.standard_normal((count, 3)) * count ** (1 / 3) / 6).astype(np.int32),), {"axis": 0})


_ONE_COLUMN = {
    "100 of int32, dense": (_even, "int32", 100, True),
    "100,000 of int32, dense": (_even, "int32", 100_000, True),
    "1,000 of float64": (_even, "float64", 1000),
    "100,000 multiples of 2**32": (_patterned,),
    "most distinct, int64": (_even, "int64", 1e18),
    "Zipf, int32": (_zipf, "int32"),
    "nearly sorted, int64": (_nearly_sorted, "int64"),
}

REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    "factorize": _ONE_COLUMN | {"10,000 strings": (_even, "U12", 10_000)},
    "unique": _ONE_COLUMN | {"voxels": (_voxels,)},
    "factorize_columns": {
        "two of 100": (_columns, "int32", 100, 100),
        "two of 1,000, far apart": (_columns, "int64", 1000, 1000),
        "six, nearly all distinct": (_columns, "int32", 100, 100, 100_000, 100, 100, 100_000),
    },
}
