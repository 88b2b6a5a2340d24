"""NumPy's idioms."""

from functools import reduce
from typing import Any

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.suites.pooling import Pooled, pooled
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array


def by_slices(given: Pooled, xp: Any, combine: Any, neutral: float, x: Any) -> Any:
    """One axis after the other, in NumPy or a library like it."""
    for axis, windows in given.windows.items():
        if given.pad:
            x = xp.pad(x, [(given.pad * (each == axis),) * 2 for each in range(x.ndim)], constant_values=neutral)
        reach, starts = (windows.count - 1) * windows.stride + 1, range(0, windows.span, windows.dilation)
        x = reduce(combine, [x[(*[slice(None)] * axis, slice(tap, tap + reach, windows.stride))] for tap in starts])
    return x


def divisors_of(given: Pooled) -> Array:
    plane = np.ones([size if axis in given.windows else 1 for axis, size in enumerate(given.x.shape)])
    divisors: Array = by_slices(given, np, np.add, 0, plane).astype(given.x.dtype)
    return divisors


def least_of(given: Pooled) -> float:
    return np.iinfo(given.x.dtype).min if given.x.dtype.kind in "iu" else -np.inf


def is_global(given: Pooled) -> bool:
    return not given.pad and given.each("size") == given.each("width")


def max_pool2d(problem: Problem) -> Idioms:
    given = pooled(problem)
    least = least_of(given)
    if is_global(given):
        yield "max", lambda: given.x.max(tuple(given.windows), keepdims=True)
    else:
        yield "slices", lambda: by_slices(given, np, np.maximum, least, given.x)


def avg_pool2d(problem: Problem) -> Idioms:
    given = pooled(problem)
    divisors = divisors_of(given)
    if is_global(given):
        yield "mean", lambda: given.x.mean(tuple(given.windows), keepdims=True)
    else:
        yield "slices", lambda: by_slices(given, np, np.add, 0, given.x) / divisors


max_pool1d = max_pool2d
