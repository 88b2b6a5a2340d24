"""pandas' groups. The ids are a categorical, which spares it factorizing them."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from opwright.bench.peers import Idioms
from opwright.bench.suites.ordered_groups import Later
from opwright.bench.workloads import Problem


def _grouped(problem: Problem, method: Callable[[Any], Any], dtype: Any = None) -> Idioms:
    (values, ids), axis = problem.inputs, problem.attributes.get("axis", 0)
    table = pd.Series(values) if values.ndim == 1 else pd.DataFrame(values.swapaxes(0, axis))
    keys, fill = (
        pd.Categorical.from_codes(ids, pd.RangeIndex(problem.attributes["size"])),
        problem.attributes.get("fill"),
    )

    def run() -> Later:
        result = method(table.groupby(keys, observed=False))
        return Later(lambda: result.fillna(fill or 0).to_numpy(dtype or values.dtype).swapaxes(0, axis))

    yield "groupby", run


def group_quantile(problem: Problem) -> Idioms:
    q = problem.attributes["q"]
    return _grouped(problem, lambda groups: groups.median() if q == 0.5 else groups.quantile(q))


def group_rank(problem: Problem) -> Idioms:
    return _grouped(problem, lambda groups: groups.rank(), "float64")


def group_cumsum(problem: Problem) -> Idioms:
    return _grouped(problem, lambda groups: groups.cumsum())
