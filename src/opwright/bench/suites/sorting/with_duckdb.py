"""DuckDB's idioms, for one column."""

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_duckdb import query
from opwright.bench.workloads import Problem


def sort(problem: Problem) -> Idioms:
    if problem.inputs[0].ndim == 1:
        yield "order by", query("select x from t order by x", x=problem.inputs[0])


def argsort(problem: Problem) -> Idioms:
    if problem.inputs[0].ndim == 1:
        yield "order by", query("select rowid from t order by x, rowid", x=problem.inputs[0])


def quantile(problem: Problem) -> Idioms:
    (x,), q = problem.inputs, problem.attributes.get("q", 0.5)
    if x.ndim == 1:
        run = query(f"select unnest(quantile_cont(x, {np.ravel(q).tolist()})) from t", x=x)
        yield "quantile_cont", lambda: np.reshape(run()[0], np.shape(q))


median = quantile
