"""Statistics that take each group in order, on one column and on cubes with NaNs. No group is empty.

A peer is timed until it has its own form of the answer. Putting that in the order of the ids is left out.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from opwright.bench.suites.groups import ids_for
from opwright.bench.workloads import Draw, Problem
from opwright.core.parameters import Array

_ROWS = 10_000_000


class Later:
    """A peer's result, which becomes an array only when it is checked."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make = make

    def __array__(self, *_: Any, **__: Any) -> Array:
        return np.asarray(self.make())


class Column(NamedTuple):
    values: Array
    ids: Array

    @staticmethod
    def of(problem: Problem) -> "Column | None":
        return Column(*problem.inputs) if problem.inputs[0].ndim == 1 else None

    def by_id(self, ids: Any, results: Any) -> Later:
        return Later(lambda: np.asarray(results, self.values.dtype)[np.argsort(np.asarray(ids))])

    def largest(self, k: int, pairs: Callable[[], tuple[Any, Any]]) -> tuple[Later, Later]:
        """From the ids and values of k rows for each group. Peers are not asked for their positions."""

        def values() -> Array:
            ids, best = map(np.asarray, pairs())
            return np.asarray(best[np.lexsort((-best, ids))].reshape(-1, k))

        def positions() -> Array:
            order, counts = np.lexsort((-self.values, self.ids)), np.bincount(self.ids)
            return np.asarray(order[(counts.cumsum() - counts)[:, None] + np.arange(k)])

        return Later(values), Later(positions)


def column(draw: Draw, count: int, dtype: str, per_group: float, words: str, attributes: dict[str, Any]) -> Problem:
    least = attributes.get("k", 1)
    ids, size = ids_for(draw, max(1, count // least), min(per_group, count) / least, words)
    if "dominant" in words:
        is_first = np.zeros(len(ids), bool)
        is_first[np.unique(ids, return_index=True)[1]] = True
        ids[~is_first & (draw.rng.random(len(ids)) < 0.6)] = size // 2
    ids = np.concatenate([draw.rng.permutation(ids) if turn else ids for turn in range(least)])
    return Problem((draw.rng.standard_normal(len(ids)).astype(dtype), ids), {"size": size} | attributes)


def _column(draw: Draw, dtype: str, per_group: float, words: str, attributes: dict[str, Any]) -> Problem:
    return column(draw, draw.rows(2, dtype, _ROWS), dtype, per_group, words, attributes)


def _cube(draw: Draw, days_per_group: int, groups: int, axis: int, attributes: dict[str, Any]) -> Problem:
    """Ten years of days at many places, with some NaNs. Months or days of the year are the groups."""
    days = 60 if draw.size == "tiny" else draw.near(3650)
    ids = np.unique(np.arange(days) // days_per_group % min(groups, days // 6), return_inverse=True)[1]
    values = draw.values((days, draw.rows(days, "float32", 4000)), "float32")
    values[draw.rng.random(values.shape, np.float32) < 0.05] = np.nan
    values[np.unique(ids, return_index=True)[1]] = 0
    attributes = {"size": int(ids.max()) + 1, "axis": axis, "skip_nan": True} | attributes
    return Problem((np.ascontiguousarray(values.swapaxes(0, axis)), ids), attributes)


_MEDIAN = {"q": 0.5}

REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    "group_cumsum": {
        "groups of 100,000": (_column, "float64", 100_000, "", {}),
        "groups of 100": (_column, "float64", 100, "", {}),
        "groups of 2": (_column, "float64", 2, "", {}),
        "cube, by month": (_cube, 30, 12, 0, {"fill": 0}),
    },
    "group_rank": {
        "groups of 100,000": (_column, "float32", 100_000, "", {}),
        "groups of 100": (_column, "float64", 100, "", {}),
        "one dominant group": (_column, "float64", 100, "dominant", {}),
    },
    "group_top_k": {
        "2 of 100": (_column, "float64", 100, "", {"k": 2}),
        "10 of 10,000": (_column, "float32", 10_000, "", {"k": 10}),
    },
    "group_quantile": {
        "median, groups of 100,000": (_column, "float64", 100_000, "", _MEDIAN),
        "median, groups of 1,000": (_column, "float64", 1000, "", _MEDIAN),
        "median, groups of 100": (_column, "float64", 100, "", _MEDIAN),
        "median, groups of 2": (_column, "float64", 2, "", _MEDIAN),
        "median, one dominant group": (_column, "float64", 100, "dominant", _MEDIAN),
        "0.9, Zipf ids": (_column, "float32", 100, "Zipf", {"q": 0.9}),
        "median, cube by month": (_cube, 30, 12, 0, _MEDIAN),
        "0.9, cube by day of year, last axis": (_cube, 1, 365, 1, {"q": 0.9}),
    },
}
