"""What quantiles along axes and within groups share: the levels, the dtype and the gradient's weights."""

from typing import Any

from opwright.core.dtypes import DType, float64
from opwright.core.errors import ShapeError
from opwright.core.parameters import DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec

Levels = float | tuple[float, ...]

ORDERED = DTypeVar("floats integers bool times")


def _interpolated_dtype(x: Spec) -> DType:
    return x.dtype if x.dtype.kind == "float" or x.dtype.is_time else float64


INTERPOLATED = DTypeVar("floats times", rule=_interpolated_dtype)


def levels_of(q: Levels) -> tuple[float, ...]:
    levels = q if isinstance(q, tuple) else (q,)
    for level in levels:
        if not 0 <= level <= 1:
            raise ShapeError("q", f"holds {level}", "numbers from 0 to 1")
    return levels


def with_levels(q: Levels, shape: Shape) -> Shape:
    """Several levels make a new first axis."""
    count = len(levels_of(q))
    return (count, *shape) if isinstance(q, tuple) and shape is not None else shape


def neighbours(last_ranks: Any, q: Levels, index_dtype: str) -> list[tuple[Any, Any]]:
    """For a gradient rule: the ranks of the elements below and above each quantile, each with its weight.

    `last_ranks` holds each row's count less one, and at least 0. The results have a first axis for the levels.
    """
    positions = ow.pack([ow.multiply(last_ranks, level) for level in levels_of(q)])
    below, above = ow.floor(positions), ow.ceil(positions)
    fractions = ow.subtract(positions, below)
    # Where floats are narrow, a position may have been rounded past the end.
    ranks = [ow.minimum(ow.astype(each, dtype=index_dtype), last_ranks) for each in (below, above)]
    return list(zip(ranks, (ow.subtract(1, fractions), fractions), strict=True))
