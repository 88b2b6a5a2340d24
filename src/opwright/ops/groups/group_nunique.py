"""The operator behind `group_reduce(reduce="nunique")`."""

from math import inf, nan

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example
from opwright.core.dtypes import DType, int64
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops.ordered_groups import GroupSort
from opwright.ops.groups import ordered, shared


def _dtype(dtype: DType | None) -> DType:
    return dtype or int64


def _shape(values: Spec, ids: Spec, size: int | None, axis: int, fill: float | None, dtype: DType | None) -> Shape:
    return values.replacing(axis, ordered.checked_size(values, ids, size, axis, fill, _dtype(dtype)))


def _lower(values: Spec, ids: Spec, y: Spec, size: int, axis: int, fill: float | None, skip_nan: bool) -> GroupSort:
    return GroupSort(values, ids, size, axis, y.dtype, skip_nan, fill, "distinct")


def _oracle(values: Array, ids: Array, size: int, axis: int, fill: float | None, skip_nan: bool) -> Array:
    entries = values.swapaxes(0, axis)
    counts = ordered.filled((size, *entries.shape[1:]), fill, np.int64)
    for group, column, _, line in ordered.columns_of_groups(entries, ids, skip_nan):
        counts[(group, *column)] = len(set(line[line == line].tolist())) + (line != line).any()
    return counts.swapaxes(0, axis)


_VALUES, _IDS = [0.0, -0.0, nan, -nan, inf, 1, 2, 1, nan], [0, 0, 0, 0, 0, 2, 2, 2, 3]


@operator(
    inputs={"values": DTypeVar(ordered.ORDERED), "ids": shared.ids_input()},
    outputs={"y": DTypeVar("int32 int64", attribute="dtype", rule=_dtype)},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    batched=["values"],
    cases=[
        example(_VALUES, _IDS, size=4, gives=[3, 0, 2, 1]),
        example(_VALUES, _IDS, size=4, skip_nan=True, fill=-1, gives=[2, -1, 2, -1]),
        case((2, 40, 3), (40,), size=4, axis=1).only("float32 int8 bool times"),
    ],
)
def _group_nunique(
    values: ArrayLike,
    ids: ArrayLike | SortedIds,
    *,
    size: NonNegative | None = None,
    axis: int = 0,
    fill: float | None = None,
    skip_nan: bool = False,
    dtype: str | None = None,
    out: Array | None = None,
) -> Array:
    """How many values differ in each group. Both zeros are one value, and so are all NaNs, unless they are skipped."""
