"""DuckDB's GROUP BY, for one column. Its `last` keeps no order between threads, so it sits that out."""

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_duckdb import query
from opwright.bench.suites.groups import Statistic
from opwright.bench.workloads import Problem


def group_reduce(problem: Problem) -> Idioms:
    if not isinstance(problem, Statistic) or problem.inputs[0].ndim > 1 or problem.attributes["reduce"] == "last":
        return
    (values, ids), reduce = problem.inputs, problem.attributes["reduce"]
    statistic = (
        f"{'stddev_pop' if reduce == 'std' else reduce}(value)::{'DOUBLE' if problem.dtype.kind == 'f' else 'BIGINT'}"
    )
    run = query(f"SELECT id, {statistic} FROM t GROUP BY id", nan_to_null=problem.skips, id=ids, value=values)
    yield "GROUP BY", lambda: problem.by_id(*run())
