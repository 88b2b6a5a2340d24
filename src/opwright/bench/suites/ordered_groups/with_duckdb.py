"""DuckDB's aggregates."""

from typing import Any

import pyarrow.compute as pc

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_duckdb import query
from opwright.bench.suites.ordered_groups import Column
from opwright.bench.workloads import Problem


def group_quantile(problem: Problem) -> Idioms:
    if column := Column.of(problem):
        run = query(
            f"select i, quantile_cont(v, {problem.attributes['q']}) from t group by i", v=column.values, i=column.ids
        )
        yield "quantile_cont", lambda: column.by_id(*run())


def group_top_k(problem: Problem) -> Idioms:
    column, k = Column(*problem.inputs), problem.attributes["k"]
    run = query(f"select i, max(v, {k}) from t group by i", v=column.values, i=column.ids)

    def top_k() -> Any:
        ids, lists = run()
        return column.largest(k, lambda: (ids.to_numpy().repeat(k), pc.list_flatten(lists)))

    yield "max", top_k
