"""A graph of one node, run on NumPy arrays, beside the peers' plain calls."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.bench.interfaces import Contender, Race, on_numpy
from opwright.bench.workloads import Problem
from opwright.core.parameters import Array
from opwright.graph.graph import Graph
from opwright.testing.judge import flatten

versions = on_numpy.versions


def one_node(function: Callable[..., Any], problem: Problem) -> tuple[Graph, dict[str, Array]]:
    """The graph and its feeds."""
    graph, feeds = Graph(), dict[str, Array]()

    def fed(x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            return tuple(map(fed, x)) if isinstance(x, tuple) else x
        feeds[name := f"x{len(feeds)}"] = x
        return graph.input(name, x.shape, x.dtype)

    for place, value in enumerate(flatten(function(*fed(problem.inputs), **problem.attributes))):
        graph.output(value, f"y{place}")
    return graph, feeds


def race(function: Callable[..., Any], problem: Problem) -> Race:
    graph, feeds = one_node(function, problem)
    ours = Contender(lambda: tuple(graph.run(feeds).values()), np.asarray)
    return Race(ours, on_numpy.rivals(function, replace(problem, in_place=False)))
