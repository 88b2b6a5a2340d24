from math import nan

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.dtypes import float64
from opwright.core.errors import IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops.ordered_groups import GroupSort, Ties
from opwright.ops.gradients import flat
from opwright.ops.groups import options, ordered, shared


def _shape(values: Spec, ids: Spec, size: int | None, axis: int, fill: float | None) -> Shape:
    ordered.checked_size(values, ids, size, axis, fill, float64)
    return values.shape


def _lower(
    values: Spec, ids: Spec, size: int, method: Ties, descending: bool, axis: int, fill: float | None, skip_nan: bool
) -> GroupSort:
    return GroupSort(values, ids, size, axis, float64, skip_nan, fill, "ranks", ties=method, descending=descending)


def _oracle(
    values: Array, ids: Array, method: Ties, descending: bool, axis: int, fill: float | None, skip_nan: bool
) -> Array:
    ranks = ordered.filled(values.swapaxes(0, axis).shape, fill, np.float64)
    for _, column, members, line in ordered.columns_of_groups(values.swapaxes(0, axis), ids, skip_nan):
        _, runs, counts = np.unique(line, return_inverse=True, return_counts=True)
        runs, counts = (len(counts) - 1 - runs, counts[::-1]) if descending else (runs, counts)
        highest, ties = counts.cumsum()[runs], counts[runs]
        ranks[(members, *column)] = {
            "average": highest - (ties - 1) / 2,
            "min": highest - ties + 1,
            "max": highest,
            "dense": runs + 1,
            "first": runs.argsort(kind="stable").argsort() + 1,
        }[method]
    return ranks.swapaxes(0, axis)


_VALUES, _IDS = [5.0, nan, 7.0, 5.0, 2.0], [0, 0, 2, 0, 0]


@operator(
    inputs={"values": DTypeVar(ordered.ORDERED), "ids": shared.ids_input()},
    outputs={"ranks": DTypeVar("float64")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"values": flat("values")},
    batched=["values"],
    front=options.per_entry(lambda fill: nan if fill is None else fill),
    cases=[
        example(_VALUES, _IDS, size=3, gives=[2.5, 4, 1, 2.5, 1]),
        example(_VALUES, _IDS, size=3, method="min", descending=True, skip_nan=True, gives=[1, nan, 1, 1, 3]),
        example(_VALUES, _IDS, size=3, method="max", skip_nan=True, fill=0, gives=[3, 0, 1, 3, 1]),
        example(_VALUES, _IDS, size=3, method="dense", descending=True, gives=[2, 1, 1, 2, 3]),
        example([0.0, -0.0, 0.0], [0, 0, 0], size=1, method="first", descending=True, gives=[1, 2, 3]),
        case((30,), (30,), size=9, skip_nan=True).only("float32 float64 uint64 times"),
        case((2, 9, 5), (9,), size=4, axis=-2, descending=True).only("bfloat16 float32 float64 int8 bool"),
        refused([1.0], [2], size=2, raises=IndexRangeError),
        refused([1.0], [0], size=1, method="ordinal", raises=ShapeError),
    ],
)
def group_rank(
    values: ArrayLike,
    ids: ArrayLike | SortedIds,
    *,
    size: NonNegative | None = None,
    method: Ties = "average",
    descending: bool = False,
    axis: int = 0,
    fill: float | None = None,
    skip_nan: bool = False,
    skip_id: int | None = None,
    out: Array | None = None,
) -> Array:
    """Each value's rank within its group, from 1 for the least, or with `descending` for the greatest.

    `ids`, `size` and `skip_id` are as in `group_reduce`. As in pandas, equal values get the "average", "min" or "max"
    of their ranks, or get them in the order in which they come "first". "dense" is "min" with no gaps after ties.
    NaN and NaT tie, and are greater than any number, unless `skip_nan` leaves them out. An entry that is left out gets
    `fill`, by default NaN.
    """
