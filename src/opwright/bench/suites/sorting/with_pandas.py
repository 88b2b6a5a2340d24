"""pandas' idioms. Its sorts and searches are NumPy's."""

import numpy as np

from opwright.bench.peers import Idioms
from opwright.bench.peers.with_pandas import as_series
from opwright.bench.workloads import Problem


def median(problem: Problem) -> Idioms:
    if problem.inputs[0].ndim == 1:
        x = as_series(*problem.inputs)
        yield "median", lambda: np.asarray(x.median())
