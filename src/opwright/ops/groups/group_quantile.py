from functools import reduce
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.dtypes import DType
from opwright.core.errors import DTypeError, IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Widened
from opwright.loops.groups import reduced_dtype
from opwright.loops.ordered_groups import GroupSort
from opwright.ops.gradients import Zeros, times
from opwright.ops.groups import options, ordered, shared
from opwright.ops.groups.group_reduce_gradients import as_indices
from opwright.ops.sorting.quantile import ROUNDINGS, exact_quantile
from opwright.ops.sorting.shared import Levels, levels_of, with_levels


def _dtype(values: Spec) -> DType:
    return values.dtype if values.dtype.is_time else reduced_dtype(values, "mean")


def _shape(values: Spec, ids: Spec, q: Levels, size: int | None, axis: int, fill: float | None) -> Shape:
    return with_levels(q, values.replacing(axis, ordered.checked_size(values, ids, size, axis, fill, _dtype(values))))


def _lower(
    values: Spec, ids: Spec, y: Spec, q: Levels, size: int, axis: int, fill: float | None, skip_nan: bool
) -> GroupSort:
    return GroupSort(values, ids, size, axis, y.dtype, skip_nan, fill, "quantiles", q)


def _oracle(values: Array, ids: Array, q: Levels, size: int, axis: int, fill: float | None, skip_nan: bool) -> Array:
    entries, dtype = values.swapaxes(0, axis), values.dtype if values.dtype.kind in "mM" else np.float64
    answers = ordered.filled((np.size(q), size, *entries.shape[1:]), fill, dtype)
    for group, column, _, line in ordered.columns_of_groups(entries, ids, skip_nan):
        for number, level in enumerate(np.ravel(q).tolist()):
            answers[(number, group, *column)] = exact_quantile(line, level) if (line == line).all() else line.max()
    answers = answers.swapaxes(1, axis % values.ndim + 1)
    return answers if isinstance(q, tuple) else answers[0]


def _error_scale(values: Array, ids: Array, q: Levels, size: int, axis: int, skip_nan: bool, call: Call) -> Any:
    """The arithmetic is in float64, so only that dtype has more than its last rounding."""
    if (dtype := call.outputs[0].dtype).is_time:
        return 0
    largest = _oracle(np.nan_to_num(abs(values.astype(float)), posinf=0), ids, 1.0, size, axis, 0, False)
    answers = np.nan_to_num(abs(_oracle(values, ids, q, size, axis, 0, skip_nan)), posinf=0)
    return answers + largest * (ROUNDINGS * 2.0 ** (dtype.compute.precision - 53))


def _gradient(
    grad: Any, values: Any, ids: Any, q: Levels, size: int, axis: int, skip_nan: bool, call: Call, zeros: Zeros
) -> Any:
    """An entry's weight falls from 1 to 0 as its rank gets 1 away from the quantile's. Ties rank in their order."""
    spec, ids, parts = call.arguments["values"], as_indices(ids, call), []
    ranks = ow.group_rank(values, ids, size=size, axis=axis, method="first", skip_nan=skip_nan, fill=0)
    counts, numbers = (
        ow.group_reduce(values, ids, size=size, axis=axis, reduce="count", skip_nan=each) for each in (skip_nan, True)
    )
    for level, own in zip(levels_of(q), ow.unpack(grad, axis=0) if isinstance(q, tuple) else [grad], strict=True):
        # Unless they are skipped, the result is the first NaN.
        before = ow.where(ow.less(numbers, counts), numbers, ow.multiply(ow.maximum(ow.subtract(counts, 1), 0), level))
        distances = ow.abs(ow.subtract(ow.subtract(ranks, 1), ow.gather(before, ids, axis=axis)))
        weights = ow.astype(ow.maximum(ow.subtract(1, distances), 0), dtype=spec.dtype.name)
        parts.append(times(ow.gather(own, ids, axis=axis), weights))
    return reduce(ow.add, parts) if parts else zeros(spec)


_VALUES, _IDS = [5.0, nan, 7.0, 1.0, 2.0], [0, 0, 2, 0, 2]


@operator(
    inputs={"values": DTypeVar(ordered.ORDERED), "ids": shared.ids_input()},
    outputs={"y": DTypeVar("floats times", rule=_dtype)},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"values": Widened(_gradient)},
    front=options.per_group(lambda q, axis: axis + (isinstance(q, tuple | list) or getattr(q, "ndim", 0) > 0)),
    cases=[
        example(_VALUES, _IDS, q=0.5, size=3, gives=[nan, nan, 4.5]),
        example(_VALUES, _IDS, q=(0.25, 1), size=3, skip_nan=True, fill=0, gives=[[2, 0, 3.25], [5, 0, 7]]),
        example([1, inf, -inf, -inf], [0, 0, 1, 1], q=0.5, size=2, gives=[inf, -inf]),
        case((30,), (30,), q=0.5, size=9, fill=0).only("floats int8 uint64 bool times"),
        case((2, 9, 5), (9,), q=(0.9, 0.1), size=4, axis=-2, skip_nan=True, fill=1).only("float32 float64 times"),
        refused([1.0], [2], q=0.5, size=2, raises=IndexRangeError),
        refused([1.0], [0], q=50, size=1, raises=ShapeError),
        refused([1j], [0], q=0.5, size=1, raises=DTypeError),
    ],
)
def group_quantile(
    values: ArrayLike,
    ids: ArrayLike | SortedIds,
    *,
    q: float | tuple[float, ...],
    size: NonNegative | None = None,
    axis: int = 0,
    fill: float | None = None,
    skip_nan: bool = False,
    skip_id: int | None = None,
    out: Array | None = None,
) -> Array:
    """The quantiles of each group of slices along `axis`, by NumPy's linear rule.

    `ids`, `size` and `skip_id` are as in `group_reduce`. As in `quantile`, `q` is a number from 0 to 1, or a sequence
    of them, which gives the result a new first axis. Integers and bools give float64, and dates stay dates. NaN and
    NaT propagate, unless `skip_nan` leaves them out. An empty group gives `fill`, by default NaN or NaT.
    """
