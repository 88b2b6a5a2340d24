"""What the group operators' declarations share: their ids, and checks."""

from opwright.core.dtypes import DType
from opwright.core.errors import ArgumentTypeError, ShapeError
from opwright.core.parameters import DTypeVar, Input
from opwright.core.spec import Spec
from opwright.ops._indexing import draw_below


def ids_input() -> Input:
    return Input(DTypeVar("integers"), draw=lambda rng, ids, size: draw_below(rng, size, ids), groups=lambda size: size)


def given_size(size: int | None) -> int:
    if size is None:
        raise ShapeError("size", "is missing", "the number of groups, or a Groups for ids")
    return size


def check_one_id_each(values: Spec, ids: Spec, axis: int) -> None:
    ids.with_rank(1)
    ids.matching((values.length(axis),), f"an id for each slice of {values.name} along axis {axis}")


def check_fill(fill: float | None, dtype: DType) -> None:
    if fill is not None and dtype.is_integer and not (fill % 1 == 0 and dtype.limits[0] <= fill <= dtype.limits[1]):
        raise ArgumentTypeError("fill", f"is {fill}", f"an integer that fits the result's dtype, {dtype}")
