"""The row-wise operators on random shapes."""

from typing import Any

from opwright.bench.drawn import FLOATS, RandomDraw
from opwright.bench.suites.layers import MAKERS, Maker
from opwright.bench.workloads import Problem


def _rows(draw: RandomDraw, maker: Maker) -> Problem:
    rows, length = draw.sizes(2, draw.elements())
    return maker(draw, (rows, length), draw.dtype)


SWEPT: dict[str, tuple[Any, ...]] = {name: (_rows, FLOATS, maker) for name, maker in MAKERS.items()}
