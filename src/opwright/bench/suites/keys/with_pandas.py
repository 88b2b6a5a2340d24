"""pandas' idioms."""

from typing import Any

import numpy as np
import pandas as pd

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_pandas import as_frame, as_series
from opwright.bench.workloads import Problem


def factorize(problem: Problem) -> Idioms:
    (x,) = problem.inputs
    own = as_series(x).array if x.dtype.kind == "U" else x

    def by_table() -> Any:
        ids, uniques = pd.factorize(own if x.ndim == 1 else x.ravel())
        return ids.reshape(x.shape), np.asarray(uniques, x.dtype)

    yield "factorize", by_table


def _grouped(frame: Any, sort: bool) -> tuple[Any, Any, list[Any]]:
    groups = frame.groupby(list(frame), sort=sort)
    counts = groups.size()
    return groups.ngroup(), counts, [counts.index.get_level_values(name) for name in frame]


def factorize_columns(problem: Problem) -> Idioms:
    frame = as_frame(**{f"k{place}": x for place, x in enumerate(problem.inputs[0])})

    def by_groups() -> Any:
        ids, _, uniques = _grouped(frame, problem.attributes.get("sort", False))
        return ids, *uniques

    yield "groupby", by_groups


def unique(problem: Problem) -> Idioms:
    (x,) = problem.inputs

    def by_table() -> Any:
        ids, values = pd.factorize(x.ravel(), sort=True)
        return values, ids.reshape(x.shape), np.bincount(ids)

    def by_groups() -> Any:
        ids, counts, values = _grouped(pd.DataFrame(x, copy=False), True)
        return np.stack(values, 1), ids, counts

    yield ("groupby", by_groups) if problem.attributes else ("factorize", by_table)
