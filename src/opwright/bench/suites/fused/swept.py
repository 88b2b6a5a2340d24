"""The fused formulas on random shapes."""

from typing import Any

from opwright.bench.drawn import FLOATS, RandomDraw
from opwright.bench.suites import fused
from opwright.bench.workloads import Problem

_MATRICES_AND_ROWS = {
    fused.polynomial: (3, 0),
    fused.bias_gelu: (1, 1),
    fused.gated: (2, 0),
    fused.adam: (4, 0),
    fused.distances: (1, 1),
}


def _operands(draw: RandomDraw) -> Problem:
    formula = draw.one_of(*_MATRICES_AND_ROWS)
    matrices, rows = _MATRICES_AND_ROWS[formula]
    shape = draw.sizes(2, draw.elements() / matrices)
    return Problem(tuple(map(draw.data, [shape] * matrices + [shape[1:]] * rows)), {"formula": formula})


SWEPT: dict[str, tuple[Any, ...]] = {"fuse": (_operands, FLOATS)}
