from math import nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import ArgumentTypeError, DTypeError, IndexRangeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.results import TopKResult
from opwright.core.spec import Shape, Spec
from opwright.loops.ordered_groups import GroupSort
from opwright.ops.gradients import Zeros
from opwright.ops.groups import options, ordered, shared

T = DTypeVar(ordered.ORDERED)


def _shape(values: Spec, ids: Spec, k: int, size: int | None, axis: int, fill: float | None) -> tuple[Shape, Shape]:
    shape = values.replacing(axis, ordered.checked_size(values, ids, size, axis, fill, values.dtype), k)
    return shape, shape


def _lower(
    values: Spec, ids: Spec, k: int, size: int, axis: int, largest: bool, fill: float | None, skip_nan: bool
) -> GroupSort:
    return GroupSort(values, ids, size, axis, values.dtype, skip_nan, fill, "first k", k=k, descending=largest)


def _oracle(
    values: Array, ids: Array, k: int, size: int, axis: int, largest: bool, fill: float | None, skip_nan: bool
) -> tuple[Array, ...]:
    entries, axis = np.moveaxis(values, axis, 0), axis % values.ndim
    best = ordered.filled((size, k, *entries.shape[1:]), fill, values.dtype)
    indices = np.full(best.shape, -1)
    for group, column, members, line in ordered.columns_of_groups(entries, ids, skip_nan):
        order = len(line) - 1 - line[::-1].argsort(kind="stable")[::-1] if largest else line.argsort(kind="stable")
        places: Any = group, slice(len(order[:k])), *column
        best[places], indices[places] = line[order[:k]], members[order[:k]]
    return tuple(np.moveaxis(each, (0, 1), (axis, axis + 1)) for each in (best, indices))


def _gradient(grad: Any, indices: Any, k: int, size: int, axis: int, call: Call, zeros: Zeros) -> Any:
    """Places that hold no entry put theirs in a slice before the first, which is dropped."""
    values = call.arguments["values"]
    count, merged = values.sizes[axis], values.replacing(axis, size * k)
    padded, places = zeros(Spec(values.replacing(axis, count + 1), values.dtype)), ow.add(indices, 1)
    spread = ow.put_along_axis(padded, places.reshape(merged), grad[0].reshape(merged), axis=axis)
    return ow.slice(spread, starts=1, stops=count + 1, axes=axis)


_VALUES, _IDS = [5.0, nan, 7.0, 5.0, 2.0], [0, 0, 2, 0, 0]


@operator(
    inputs={"values": T, "ids": shared.ids_input()},
    outputs={"best": T, "indices": DTypeVar("int64")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"values": _gradient},
    batched=["values"],
    front=options.per_group(),
    cases=[
        example(_VALUES, _IDS, k=2, size=3, gives=([[nan, 5], [nan, nan], [7, nan]], [[1, 0], [-1, -1], [2, -1]])),
        example(
            _VALUES,
            _IDS,
            k=2,
            size=3,
            skip_nan=True,
            fill=0,
            gives=([[5, 5], [0, 0], [7, 0]], [[0, 3], [-1, -1], [2, -1]]),
        ),
        example([4, 1, 1], [0, 0, 0], k=2, size=1, largest=False, gives=([[1, 1]], [[1, 2]])),
        case((30,), (30,), k=3, size=9, fill=0).only("float32 float64 uint64 times"),
        case((2, 9, 5), (9,), k=2, size=4, axis=-2, largest=False, fill=1).only("floats uint8 bool"),
        refused([1.0], [2], k=1, size=2, raises=IndexRangeError),
        refused([1j], [0], k=1, size=1, raises=DTypeError),
        refused([1], [0], k=2, size=1, fill=0.5, raises=ArgumentTypeError),
    ],
)
def group_top_k(
    values: ArrayLike,
    ids: ArrayLike | SortedIds,
    *,
    k: NonNegative,
    size: NonNegative | None = None,
    axis: int = 0,
    largest: bool = True,
    fill: float | None = None,
    skip_nan: bool = False,
    skip_id: int | None = None,
) -> TopKResult:
    """The `k` largest or smallest values of each group, and their positions along `axis`. Returns (values, indices).

    `ids`, `size` and `skip_id` are as in `group_reduce`. The results have two axes, `(size, k)`, in place of `axis`.
    The best comes first, and ties go to the lower position. NaN and NaT count as greater than any number, unless
    `skip_nan` leaves them out. A group of fewer than `k` ends in the index -1 and the value `fill`, which is by default
    NaN, NaT or else 0.
    """
