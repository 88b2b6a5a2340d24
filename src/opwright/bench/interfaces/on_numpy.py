"""NumPy arrays, beside every peer on its own kind of array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.bench.interfaces import Contender, Race, as_typed
from opwright.bench.peers import idioms_for, installed_peers, peer
from opwright.bench.workloads import Problem

RUNS_GRAPHS = True

# These have no strided arrays, so they would get a dense copy without being timed for it.
_COPY_BEFOREHAND = ("jax", "faiss", "polars", "duckdb")


def versions() -> dict[str, str]:
    return {name: peer(package).VERSION for name, package in installed_peers().items()}


def rivals(function: Callable[..., Any], problem: Problem) -> dict[str, Contender]:
    dense = all(x.flags.c_contiguous for x in problem.arrays)
    return {
        f"{library} {idiom}": Contender(call, peer(package).to_numpy)
        for library, package in installed_peers().items()
        if dense or package not in _COPY_BEFOREHAND
        for idiom, call in idioms_for(package, function.__name__, problem)
    }


def race(function: Callable[..., Any], problem: Problem) -> Race:
    first, *rest = problem.inputs
    ours = as_typed(function, [first.copy("K") if problem.in_place else first, *rest], problem)
    return Race(Contender(ours, np.asarray), rivals(function, problem), traced=True)
