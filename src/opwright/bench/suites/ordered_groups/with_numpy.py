"""NumPy's idioms: one sort by id and value, or a call for each of a few groups."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.suites.ordered_groups import Column
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array

# With more, the loop in Python leaves it far behind the other peers.
_MOST_GROUPS, _MOST_SORTED = 1000, 1 << 20


def _each_group(problem: Problem, function: Callable[[Array], Any], *, per_entry: bool, dtype: Any = None) -> Idioms:
    (values, ids), axis = problem.inputs, problem.attributes.get("axis", 0)
    entries = values.swapaxes(0, axis)

    def run() -> Array:
        groups = np.split(np.argsort(ids, kind="stable"), np.bincount(ids).cumsum()[:-1])
        result = np.empty((len(ids if per_entry else groups), *entries.shape[1:]), dtype or values.dtype)
        for number, members in enumerate(groups):
            result[members if per_entry else number] = function(entries[members])
        return result.swapaxes(0, axis)

    if problem.attributes["size"] <= _MOST_GROUPS and (values.size <= _MOST_SORTED or values.ndim > 1):
        yield "each group", run


def group_quantile(problem: Problem) -> Idioms:
    q = problem.attributes["q"]
    if not problem.attributes.get("skip_nan"):
        yield from _each_group(problem, lambda x: np.quantile(x, q, axis=0), per_entry=False)
    elif q == 0.5:
        yield from _each_group(problem, lambda x: np.nanmedian(x, axis=0), per_entry=False)


def group_cumsum(problem: Problem) -> Idioms:
    return _each_group(problem, lambda x: np.where(np.isnan(x), 0, np.nancumsum(x, 0)), per_entry=True)


def group_rank(problem: Problem) -> Idioms:
    def ranks(x: Array) -> Array:
        in_order = np.sort(x)
        return np.asarray((in_order.searchsorted(x) + in_order.searchsorted(x, "right") + 1) / 2)

    return _each_group(problem, ranks, per_entry=True, dtype=np.float64)


def group_top_k(problem: Problem) -> Idioms:
    (values, ids), k = Column(*problem.inputs), problem.attributes["k"]

    def by_sorting() -> tuple[Array, Array]:
        counts = np.bincount(ids)
        positions = np.lexsort((-values, ids))[(counts.cumsum() - counts)[:, None] + np.arange(k)]
        return values[positions], positions

    if values.size <= _MOST_SORTED:
        yield "lexsort", by_sorting
