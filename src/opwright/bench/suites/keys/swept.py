"""Distinct keys on random shapes."""

import math
from typing import Any

from opwright.bench.drawn import INTEGERS, RandomDraw
from opwright.bench.suites.keys import spread
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array

_KEYS = (*INTEGERS, ("float32",), ("float64",))


def _keys(draw: RandomDraw, shape: tuple[int, ...]) -> Array:
    count = math.prod(shape)
    return spread(draw, count, draw.between(2, max(2, count)), draw.dtype, dense=draw.one_of(True, False)).reshape(
        shape
    )


def _one(draw: RandomDraw) -> Problem:
    return Problem((_keys(draw, draw.shape(bytes_each=16)),))


def _several(draw: RandomDraw) -> Problem:
    count = draw.elements(bytes_each=32)
    return Problem((tuple(_keys(draw, (count,)) for _ in range(draw.few(4))),), {"sort": draw.one_of(False, True)})


SWEPT: dict[str, tuple[Any, ...]] = {
    "factorize": (_one, _KEYS),
    "unique": (_one, _KEYS),
    "factorize_columns": (_several, _KEYS),
}
