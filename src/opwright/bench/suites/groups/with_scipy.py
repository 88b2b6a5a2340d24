"""SciPy's sparse matrices: CSR where the sort is given, and otherwise the formats that need none."""

import numpy as np
from scipy import sparse

from opwright.bench.peers import Idioms
from opwright.bench.suites.groups import Presorted, Statistic
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array


def _products(problem: Problem, x: Array, sources: Array, ids: Array, weights: Array | None = None) -> Idioms:
    reduce, shape = problem.attributes["reduce"], (problem.attributes["size"], len(x))
    if x.dtype != np.float32 or x.ndim > 2 or problem.attributes.get("axis") or reduce not in ("sum", "mean"):
        return
    factors = np.ones(len(ids), x.dtype) if weights is None else weights
    if isinstance(problem, Presorted):
        factors = factors / np.bincount(ids)[ids].astype(x.dtype) if reduce == "mean" else factors
        matrix = sparse.csr_array((factors, (ids.astype(np.int32), sources.astype(np.int32))), shape)
        yield "CSR matmul", lambda: matrix @ x
    elif reduce == "sum":
        yield "COO matmul", lambda: sparse.coo_array((factors, (ids, sources)), shape) @ x


def group_reduce(problem: Problem) -> Idioms:
    if isinstance(problem, Statistic):
        return iter(())
    values, ids = problem.inputs
    return _products(problem, values, np.arange(len(ids)), ids)


def gather_reduce(problem: Problem) -> Idioms:
    return _products(problem, *problem.inputs)
