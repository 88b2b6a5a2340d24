"""NumPy's idioms."""

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.workloads import Problem


def sort(problem: Problem) -> Idioms:
    (x,), axis = problem.inputs, problem.attributes["axis"]
    yield "sort", lambda: np.sort(x, axis)
    if x.itemsize <= 2:
        yield "radix sort", lambda: np.sort(x, axis, kind="stable")


def argsort(problem: Problem) -> Idioms:
    (x,), axis = problem.inputs, problem.attributes["axis"]
    yield "stable argsort", lambda: x.argsort(axis, kind="stable")
    # The default is quicker, and gives the same answer where nothing ties.
    if np.diff(np.sort(x, axis), axis=axis).all():
        yield "argsort", lambda: x.argsort(axis)


def searchsorted(problem: Problem) -> Idioms:
    edges, x = problem.inputs
    yield "searchsorted", lambda: edges.searchsorted(x)


def median(problem: Problem) -> Idioms:
    function = np.nanmedian if problem.attributes.get("skip_nan") else np.median
    yield function.__name__, lambda: np.asarray(function(problem.inputs[0], problem.attributes["axis"]))


def quantile(problem: Problem) -> Idioms:
    (x,), attributes = problem.inputs, problem.attributes
    yield "quantile", lambda: np.asarray(np.quantile(x, **attributes), x.dtype)
