"""NumPy's idioms. It finds distinct keys only by sorting."""

from typing import Any

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array

# Past this many keys a sort is far behind pandas' table, and would only make the benchmark long.
_MOST_SORTED = 1 << 20


def _numbered(x: Array, sort: bool) -> tuple[Array, Array]:
    _, firsts, ids = np.unique(x, return_index=True, return_inverse=True)
    return (ids, firsts) if sort else (firsts.argsort().argsort()[ids], np.sort(firsts))


def factorize(problem: Problem) -> Idioms:
    (x,) = problem.inputs

    def by_unique() -> Any:
        ids, firsts = _numbered(x, False)
        return ids, x.take(firsts)

    if x.size <= _MOST_SORTED:
        yield "unique", by_unique


def factorize_columns(problem: Problem) -> Idioms:
    (columns,), sort = problem.inputs, problem.attributes.get("sort", False)

    def by_unique() -> Any:
        ids, firsts = _numbered(np.rec.fromarrays(columns), sort)
        return ids, *(x.take(firsts) for x in columns)

    if 16 * columns[0].size <= _MOST_SORTED:
        yield "unique", by_unique


def unique(problem: Problem) -> Idioms:
    (x,) = problem.inputs
    yield "unique", lambda: np.unique(x, return_inverse=True, return_counts=True, **problem.attributes)
