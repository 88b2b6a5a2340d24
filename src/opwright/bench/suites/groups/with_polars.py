"""polars' group_by, for one column."""

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_polars import as_frame, pl
from opwright.bench.suites.groups import Statistic
from opwright.bench.workloads import Problem


def group_reduce(problem: Problem) -> Idioms:
    if not isinstance(problem, Statistic) or problem.inputs[0].ndim > 1:
        return
    (values, ids), reduce = problem.inputs, problem.attributes["reduce"]
    frame, column = as_frame(nan_to_null=problem.skips, id=ids, value=values), pl.col("value")
    column = column.drop_nulls() if reduce == "last" else column
    statistic = column.std(ddof=0) if reduce == "std" else getattr(column, reduce)()
    yield "group_by", lambda: problem.by_id(*frame.group_by("id").agg(statistic).get_columns())
