"""The row-wise formulas on random shapes."""

from typing import Any

from opwright.bench.drawn import RandomDraw
from opwright.bench.suites.rowwise import MATRICES_AND_ROWS
from opwright.bench.workloads import Problem


def _operands(draw: RandomDraw) -> Problem:
    formula = draw.one_of(*MATRICES_AND_ROWS)
    matrices, rows = MATRICES_AND_ROWS[formula]
    shape = draw.sizes(2, draw.elements() / matrices)
    return Problem(tuple(map(draw.data, [shape] * matrices + [shape[1:]] * rows)), {"formula": formula})


SWEPT: dict[str, tuple[Any, ...]] = {"fuse_rows": (_operands, (("float32",), ("float16", "bfloat16")))}
