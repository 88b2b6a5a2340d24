"""polars' groups and windows."""

from typing import Any

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_polars import as_frame, pl
from opwright.bench.suites.ordered_groups import Column
from opwright.bench.workloads import Problem

_V = pl.col("values")


def group_quantile(problem: Problem) -> Idioms:
    if column := Column.of(problem):
        frame, q = as_frame(values=column.values, ids=column.ids), problem.attributes["q"]
        statistic = _V.median() if q == 0.5 else _V.quantile(q, "linear")
        yield "group_by", lambda: column.by_id(*frame.group_by("ids").agg(statistic))


def group_top_k(problem: Problem) -> Idioms:
    column, k = Column(*problem.inputs), problem.attributes["k"]
    frame = as_frame(values=column.values, ids=column.ids)

    def top_k() -> Any:
        lists = frame.group_by("ids").agg(_V.top_k(k))
        return column.largest(k, lambda: tuple(lists.explode("values")))

    yield "group_by", top_k


def _over(problem: Problem, statistic: Any) -> Idioms:
    if column := Column.of(problem):
        frame = as_frame(values=column.values, ids=column.ids)
        yield "over", lambda: frame.select(statistic.over("ids")).to_series()


def group_rank(problem: Problem) -> Idioms:
    return _over(problem, _V.rank())


def group_cumsum(problem: Problem) -> Idioms:
    return _over(problem, _V.cum_sum())
