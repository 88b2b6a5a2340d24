"""numpy_groupies' running sums, compiled by Numba where that is installed."""

import numpy_groupies

from opwright.bench.peers import Idioms
from opwright.bench.suites.ordered_groups import Column
from opwright.bench.workloads import Problem


def group_cumsum(problem: Problem) -> Idioms:
    if column := Column.of(problem):
        options = {"func": "cumsum", "size": problem.attributes["size"], "dtype": column.values.dtype}
        yield "aggregate", lambda: numpy_groupies.aggregate(column.ids, column.values, **options)
