"""Reductions on random shapes."""

import math
from typing import Any

import numpy as np

from opwright.bench.drawn import FLAGS, FLOATS, NUMBERS, RandomDraw
from opwright.bench.workloads import Problem
from opwright.core.dtypes import BY_NAME


def _normal(draw: RandomDraw) -> Problem:
    return Problem((draw.data(draw.shape()),), {"axis": draw.axis})


def _running(draw: RandomDraw) -> Problem:
    """The running sums of integers are int64."""
    return Problem((draw.data(draw.shape(bytes_each=8 * BY_NAME[draw.dtype].is_integer)),), {"axis": draw.axis})


def _signs(draw: RandomDraw) -> Problem:
    return Problem((np.copysign(1, draw.data(draw.shape())),), {"axis": draw.axis})


def _unsettled(draw: RandomDraw, usual: bool) -> Problem:
    """About one element along the axis decides."""
    shape = draw.shape()
    flags = np.resize((draw.rng.random(100_003) * shape[draw.axis] < 1) != usual, shape)
    return Problem((flags.astype(BY_NAME[draw.dtype].numpy),), {"axis": draw.axis})


def _unbroadcast(draw: RandomDraw) -> Problem:
    shape = draw.shape()
    return Problem((draw.data(shape),), {"shape": draw.along(shape, 1)})


def _matrices(draw: RandomDraw) -> Problem:
    """The work, and not the bytes, sets the size."""
    side = math.cbrt(draw.elements(4) * (8 if draw.size != "tiny" else 1))
    rows, terms, columns = (draw.between(side / 3, side * 3) for _ in range(3))
    return Problem((draw.data((rows, terms)), draw.data((terms, columns))))


def _experts(draw: RandomDraw) -> Problem:
    """From a few long groups to many of a row or two."""
    terms, columns = (draw.between(4, 16 if draw.size == "tiny" else 128) for _ in range(2))
    rows = max(2, draw.elements(4) // (terms * columns) * 8)
    size = draw.between(1, max(1, rows // 8))
    return Problem((draw.data((rows, terms)), draw.data((size, terms, columns)), draw.rng.integers(size, size=rows)))


SWEPT: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("sum", "max", "min", "argmax", "argmin", "cummax", "cummin"), (_normal, NUMBERS)),
    **dict.fromkeys(("mean", "var", "std", "norm", "logsumexp", "softmax", "log_softmax"), (_normal, FLOATS)),
    **dict.fromkeys(("prod", "cumprod"), (_signs, FLOATS)),
    "any": (_unsettled, FLAGS + NUMBERS, False),
    "all": (_unsettled, FLAGS + NUMBERS, True),
    "cumsum": (_running, NUMBERS),
    "sum_to": (_unbroadcast, FLOATS),
    "matmul": (_matrices, (("float32",), ("float64",), ("float16", "bfloat16"))),
    "group_matmul": (_experts, FLOATS),
}
