"""DuckDB's idiom: the distinct keys, numbered and joined back to the entries."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_duckdb import query
from opwright.bench.workloads import Problem

_FOUND = """create or replace temp table found as
    select key, count(*) as entries, row_number() over (order by {order}) - 1 as id from t group by key;
    select id from t join found using (key) order by t.rowid;"""


def _numbered(problem: Problem, order: str, columns: str, arrange: Callable[[Any], Any]) -> Idioms:
    """The columns to `arrange` are the size of the new table, the ids, and those that are named."""
    (x,) = problem.inputs
    if x.ndim == 1 and x.dtype.kind != "U":
        call = query(f"{_FOUND.format(order=order)} select {columns} from found order by id", key=x)
        yield "join", lambda: arrange(call())


def factorize(problem: Problem) -> Idioms:
    return _numbered(problem, "min(rowid)", "key", itemgetter(1, 2))


def unique(problem: Problem) -> Idioms:
    return _numbered(problem, "key", "key, entries", itemgetter(2, 1, 3))
