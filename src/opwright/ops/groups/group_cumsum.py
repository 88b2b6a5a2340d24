from math import nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.dtypes import NOT_A_TIME, DType
from opwright.core.errors import DTypeError, IndexRangeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Chosen
from opwright.loops.groups import reduced_dtype
from opwright.loops.ordered_groups import GroupScan
from opwright.ops.groups import options, ordered, shared


def _dtype(values: Spec) -> DType:
    return values.dtype if values.dtype.is_time else reduced_dtype(values, "sum")


def _shape(values: Spec, ids: Spec, size: int | None, axis: int, fill: float | None) -> Shape:
    if values.dtype.is_time and values.dtype.numpy.kind == "M":
        raise DTypeError("values", f"has dtype {values.dtype}", "numbers or durations, since dates have no sum")
    ordered.checked_size(values, ids, size, axis, fill, _dtype(values))
    return values.shape


def _lower(
    values: Spec, ids: Spec, y: Spec, size: int, axis: int, reverse: bool, fill: float | None, skip_nan: bool
) -> GroupScan:
    return GroupScan(values, ids, size, axis, y.dtype, skip_nan, fill, reverse)


def _oracle(values: Array, ids: Array, axis: int, reverse: bool, fill: float | None, skip_nan: bool) -> Array:
    entries, step = values.swapaxes(0, axis), -1 if reverse else 1
    sums = ordered.filled(entries.shape, fill, entries[:0].cumsum().dtype)
    for _, column, members, line in ordered.columns_of_groups(entries, ids, skip_nan):
        sums[(members[::step], *column)] = line[::step].cumsum()
    return sums.swapaxes(0, axis)


def _error_scale(values: Array, ids: Array, axis: int, reverse: bool, skip_nan: bool, call: Call) -> Array:
    if values.dtype.kind != "f":
        return np.zeros(values.shape)
    magnitudes, terms = (
        _oracle(each, ids, axis, reverse, 0, skip_nan) for each in (abs(values), np.ones(values.shape))
    )
    return np.nan_to_num(magnitudes * (terms if call.outputs[0].dtype.size == 8 else 1))


def _gradient(grad: Any, ids: Any, size: int, axis: int, reverse: bool) -> Any:
    return group_cumsum(grad, ids, size=size, axis=axis, reverse=not reverse)


def _gradient_of_numbers(grad: Any, values: Any, ids: Any, size: int, axis: int, reverse: bool) -> Any:
    missing = ow.isnan(values)
    return ow.where(missing, 0, _gradient(ow.where(missing, 0, grad), ids, size, axis, reverse))


def _when_skipped(values: Any, fill: float | None) -> float:
    """The values may be of any framework, whose dtypes have only their names in common."""
    if "float" in str(values.dtype):
        return nan if fill is None else fill
    return int(fill) if fill is not None else NOT_A_TIME if "timedelta" in str(values.dtype) else 0


_VALUES, _IDS = [5.0, nan, 7.0, 1.0, 2.0], [0, 0, 2, 0, 2]


@operator(
    inputs={"values": DTypeVar(ordered.ORDERED), "ids": shared.ids_input()},
    outputs={"y": DTypeVar("floats int64 uint64 times", rule=_dtype)},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"values": Chosen(lambda skip_nan: _gradient_of_numbers if skip_nan else _gradient)},
    batched=["values"],
    front=options.per_entry(_when_skipped),
    cases=[
        example(_VALUES, _IDS, size=3, gives=[5, nan, 7, nan, 9]),
        example(_VALUES, _IDS, size=3, skip_nan=True, gives=[5, nan, 7, 6, 9]),
        example(_VALUES, _IDS, size=3, skip_nan=True, fill=0, reverse=True, gives=[6, 0, 9, 1, 2]),
        example(np.full(3, 100, np.int8), [0, 1, 0], size=2, gives=[100, 100, 200]),
        case((30,), (30,), size=9).only("floats int8 uint64 bool"),
        case((2, 9, 11), (9,), size=4, axis=-2, reverse=True, skip_nan=True).only("float32 float64"),
        refused([1.0], [2], size=2, raises=IndexRangeError),
    ],
)
def group_cumsum(
    values: ArrayLike,
    ids: ArrayLike | SortedIds,
    *,
    size: NonNegative | None = None,
    axis: int = 0,
    reverse: bool = False,
    fill: float | None = None,
    skip_nan: bool = False,
    skip_id: int | None = None,
    out: Array | None = None,
) -> Array:
    """Running sums within each group: each slice plus those of its group before it, or with `reverse` after it.

    `ids`, `size` and `skip_id` are as in `group_reduce`, and dtypes as for its sum. Floats are carried in float64.
    NaN or NaT spoils the rest of its group, unless `skip_nan` leaves it out. An entry that is left out gets `fill`,
    which is by default NaN, NaT or else 0.
    """
