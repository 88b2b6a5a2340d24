"""flox's quantiles of cubes. They take the groups along the last axis."""

import flox
import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.suites.ordered_groups import Later
from opwright.bench.workloads import Problem


def group_quantile(problem: Problem) -> Idioms:
    (values, ids), attributes = problem.inputs, problem.attributes
    axis, groups = attributes.get("axis", 0), np.arange(attributes["size"])

    def run() -> Later:
        options = {"func": "nanquantile", "expected_groups": groups, "finalize_kwargs": {"q": attributes["q"]}}
        result, _ = flox.groupby_reduce(values.swapaxes(axis, -1), ids, **options)
        return Later(lambda: np.asarray(result, values.dtype).swapaxes(axis, -1))

    if values.ndim > 1:
        yield "nanquantile", run
