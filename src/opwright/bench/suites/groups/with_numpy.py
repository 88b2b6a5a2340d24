"""NumPy's idioms. `ufunc.at` is quick only for one dimension, so it is left out for more."""

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.suites.groups import Presorted, Statistic, in_order, sorting
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array

_UFUNCS = {"sum": (np.add, 0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}


def group_reduce(problem: Problem) -> Idioms:
    if isinstance(problem, Statistic):
        return
    (values, ids), size, reduce = problem.inputs, problem.attributes["size"], problem.attributes["reduce"]
    if values.ndim > 1:
        return
    if reduce == "mean":
        yield "bincount", lambda: (np.bincount(ids, values, size) / np.bincount(ids, None, size)).astype(values.dtype)
    if reduce not in _UFUNCS:
        return
    ufunc, neutral = _UFUNCS[reduce]

    def at() -> Array:
        ufunc.at(result := np.full(size, neutral, values.dtype), ids, values)
        return result

    yield "ufunc.at", at
    if reduce == "sum":
        yield "bincount", lambda: np.bincount(ids, values, size).astype(values.dtype)
    if isinstance(problem, Presorted) and in_order(ids):
        starts = sorting(ids, size)[1][:-1]
        yield "reduceat", lambda: ufunc.reduceat(values, starts)
