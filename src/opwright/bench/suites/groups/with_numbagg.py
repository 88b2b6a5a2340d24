"""numbagg's grouped reductions, which are made for the last axis."""

import numbagg
import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.suites.groups import Statistic
from opwright.bench.workloads import Problem
from opwright.core.spec import Spec
from opwright.loops.groups import reduced_dtype


def group_reduce(problem: Problem) -> Idioms:
    (values, ids), reduce, axis = problem.inputs, problem.attributes["reduce"], problem.attributes.get("axis", 0)
    if axis == values.ndim - 1 or isinstance(problem, Statistic):
        function = getattr(numbagg, f"group_nan{reduce}")
        dtype = reduced_dtype(Spec(None, values.dtype), reduce).numpy
        options = {"axis": axis, "num_labels": problem.attributes["size"]} | (
            {"ddof": 0} if reduce in ("var", "std") else {}
        )
        yield (
            f"group_nan{reduce}",
            lambda: np.moveaxis(function(values, ids, **options), -1, axis).astype(dtype, copy=False),
        )
