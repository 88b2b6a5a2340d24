"""polars' idioms, for one column."""

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_polars import as_series, pl
from opwright.bench.workloads import Problem


def sort(problem: Problem) -> Idioms:
    if problem.inputs[0].ndim == 1:
        yield "sort", as_series(*problem.inputs).sort


def argsort(problem: Problem) -> Idioms:
    if problem.inputs[0].ndim == 1:
        x = as_series(*problem.inputs)
        yield "arg_sort", lambda: x.arg_sort().cast(pl.Int64)


def searchsorted(problem: Problem) -> Idioms:
    if problem.inputs[1].ndim == 1:
        edges, x = map(as_series, problem.inputs)
        yield "search_sorted", lambda: edges.search_sorted(x, "left").cast(pl.Int64)


def median(problem: Problem) -> Idioms:
    (given,) = problem.inputs
    if given.ndim == 1:
        x = as_series(given)
        yield "median", lambda: np.asarray(x.median(), given.dtype if given.dtype.kind == "f" else float)


def quantile(problem: Problem) -> Idioms:
    (given,), q = problem.inputs, problem.attributes["q"]
    if given.ndim == 1:
        frame = as_series(given, "x").to_frame()
        levels = [pl.col("x").quantile(each, "linear").alias(str(each)) for each in np.ravel(q).tolist()]
        yield "quantile", lambda: np.reshape(frame.select(levels).row(0), np.shape(q))
