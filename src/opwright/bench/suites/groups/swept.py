"""Groups on random shapes."""

from typing import Any

from opwright.bench.drawn import FLOATS, RandomDraw
from opwright.bench.suites.basics.swept import scattered
from opwright.bench.suites.groups import ids_for
from opwright.bench.workloads import Problem


def _grouped(draw: RandomDraw, *reductions: str) -> Problem:
    values = scattered(draw).inputs[2]
    ids, size = ids_for(draw, values.shape[draw.axis], draw.between(2, 100), draw.one_of("", "", "sorted", "Zipf"))
    reduce = {"reduce": draw.one_of(*reductions)} if reductions else {}
    return Problem((values, ids), {"size": size, "axis": draw.axis} | reduce)


def _edges(draw: RandomDraw) -> Problem:
    width, reduce = draw.few(512), draw.one_of("sum", "sum", "mean", "max")
    count = max(2, draw.elements() // width)
    ids, size = ids_for(draw, count, draw.between(2, 50), draw.one_of("", "sorted"))
    weights = draw.data((count,)) if reduce == "sum" and draw.one_of(True, False) else None
    inputs = draw.data((size, width)), draw.rng.integers(size, size=count), ids, weights
    return Problem(inputs, {"size": size, "reduce": reduce})


SWEPT: dict[str, tuple[Any, ...]] = {
    "group_reduce": (_grouped, FLOATS, "sum", "sum", "mean", "min", "max"),
    "group_softmax": (_grouped, FLOATS),
    "gather_reduce": (_edges, FLOATS),
}
