"""flox's groupby_reduce, with the engine that it chooses. It reduces the last axis."""

import flox
import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.suites.groups import Statistic
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array


def group_reduce(problem: Problem) -> Idioms:
    if not isinstance(problem, Statistic):
        return
    (values, ids), axis = problem.inputs, problem.attributes.get("axis", 0)
    name, groups = "nan" * problem.skips + problem.attributes["reduce"], np.arange(problem.attributes["size"])

    def reduced() -> Array:
        result: Array = flox.groupby_reduce(np.moveaxis(values, axis, -1), ids, func=name, expected_groups=groups)[0]
        return np.moveaxis(result, -1, axis).astype(problem.dtype, copy=False)

    yield "groupby_reduce", reduced
