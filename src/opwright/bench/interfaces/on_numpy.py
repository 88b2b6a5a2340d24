"""NumPy arrays, beside every peer on its own kind of array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.bench.interfaces import Contender, Race, as_typed
from opwright.bench.peers import installed_peers
from opwright.bench.workloads import Problem


def versions() -> dict[str, str]:
    return {name: module.VERSION for name, module in installed_peers().items()}


def race(function: Callable[..., Any], problem: Problem) -> Race:
    first, *rest = problem.inputs
    rivals = {
        f"{library} {idiom}": Contender(call, module.to_numpy)
        for library, module in installed_peers().items()
        for idiom, call in getattr(module, function.__name__, lambda _: ())(problem)
    }
    ours = as_typed(function, [first.copy() if problem.in_place else first, *rest], problem)
    return Race(Contender(ours, np.asarray), rivals, traced=True)
