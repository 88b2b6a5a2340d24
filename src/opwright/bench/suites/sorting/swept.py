"""Sorts, binary searches and quantiles on random shapes."""

from typing import Any

import numpy as np

from opwright.bench.drawn import FLOATS, NUMBERS, RandomDraw
from opwright.bench.suites.sorting import keys
from opwright.bench.workloads import Problem


def _along(draw: RandomDraw, bytes_each: int = 0, q: Any = None) -> Problem:
    x = keys(draw, draw.shape(bytes_each=bytes_each), draw.dtype, draw.one_of("uniform", "uniform", "few distinct"))
    return Problem((x,), {"axis": draw.axis} | ({} if q is None else {"q": q}))


def _among(draw: RandomDraw) -> Problem:
    x = keys(draw, draw.shape(bytes_each=8), draw.dtype)
    edges = keys(draw, (draw.between(2, x.size // 4),), draw.dtype)
    return Problem((edges[np.argsort(edges.astype(float))], x))


SWEPT: dict[str, tuple[Any, ...]] = {
    "sort": (_along, NUMBERS),
    "argsort": (_along, NUMBERS, 8),
    "searchsorted": (_among, NUMBERS),
    "median": (_along, FLOATS),
    "quantile": (_along, FLOATS, 0, (0.1, 0.75)),
}
