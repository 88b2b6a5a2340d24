"""Groups in order, on random columns."""

from typing import Any

from opwright.bench.drawn import FLOATS, RandomDraw
from opwright.bench.suites.ordered_groups import column
from opwright.bench.workloads import Problem


def _column(draw: RandomDraw, name: str = "", *choices: Any) -> Problem:
    attributes = {name: draw.one_of(*choices)} if name else {}
    words = draw.one_of("", "", "sorted", "Zipf", "dominant")
    problem = column(draw, max(8, draw.elements()), "float32", draw.between(8, 1000), words, attributes)
    return Problem((draw.data(problem.inputs[1].shape), problem.inputs[1]), problem.attributes)


SWEPT: dict[str, tuple[Any, ...]] = {
    "group_cumsum": (_column, FLOATS),
    "group_rank": (_column, FLOATS),
    "group_top_k": (_column, FLOATS, "k", 1, 2, 5),
    "group_quantile": (_column, FLOATS, "q", 0.5, 0.5, 0.9),
}
