"""numpy_groupies' aggregate, which uses Numba, for one column."""

import numpy_groupies

from opwright.bench.peers import Idioms
from opwright.bench.suites.groups import Statistic
from opwright.bench.workloads import Problem


def group_reduce(problem: Problem) -> Idioms:
    if not isinstance(problem, Statistic) or problem.inputs[0].ndim > 1:
        return
    (values, ids), name = problem.inputs, "nan" * problem.skips + problem.attributes["reduce"]
    options = {"size": problem.attributes["size"], "dtype": problem.dtype}
    yield "aggregate", lambda: numpy_groupies.aggregate(ids, values, name, **options)
