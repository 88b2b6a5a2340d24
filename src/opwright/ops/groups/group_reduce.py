import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.dtypes import DType
from opwright.core.errors import ArgumentTypeError, DTypeError, IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Chosen
from opwright.loops.groups import GroupReduce
from opwright.ops.groups import options, oracles, several, shared
from opwright.ops.groups.group_reduce_gradients import rule_for
from opwright.scalar.folds import Reduction


def _shape(
    values: Spec,
    ids: Spec,
    size: int | None,
    reduce: Reduction,
    axis: int,
    fill: float | None,
    skip_nan: bool,
    dtype: DType | None,
) -> Shape:
    shared.check_one_id_each(values, ids, axis)
    shared.check_beyond_reals(values, reduce, fill, skip_nan)
    shared.check_result(values, ids, reduce, dtype, fill)
    return values.replacing(axis, shared.given_size(size))


def _lower(
    values: Spec,
    ids: Spec,
    y: Spec,
    size: int,
    reduce: Reduction,
    axis: int,
    fill: float | None,
    skip_nan: bool,
    ddof: int,
) -> GroupReduce:
    return GroupReduce(values, ids, size, axis, reduce, fill, skip_nan, ddof, dtype=y.dtype)


def _oracle(
    values: Array,
    ids: Array,
    size: int,
    reduce: str,
    axis: int,
    fill: float | None,
    skip_nan: bool,
    ddof: int,
    call: Call,
) -> Array:
    entries, dtype = values.swapaxes(0, axis), call.outputs[0].dtype
    return oracles.exact(entries, ids, size, reduce, fill, skip_nan, ddof, dtype).swapaxes(0, axis)


def _error_scale(values: Array, ids: Array, size: int, reduce: str, axis: int, skip_nan: bool, ddof: int) -> Array:
    return oracles.error_scale(values.swapaxes(0, axis), ids, size, reduce, skip_nan, ddof).swapaxes(0, axis)


_VALUES, _IDS, _NAN = [3.0, 1.0, 3.0, 8.0], [2, 2, 2, 0], math.nan


@operator(
    inputs={"values": DTypeVar("floats integers bool complex times"), "ids": shared.ids_input()},
    outputs={"y": DTypeVar("floats integers bool complex", attribute="dtype", rule=shared.result_dtype)},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"values": Chosen(rule_for)},
    batched=["values"],
    front=options.per_group(takes=several.needs_front, run=several.run, attributes={"reduce": Reduction}),
    cases=[
        example([3, 1, 3, 8], _IDS, size=3, gives=[8, 0, 7]),
        example(_VALUES, _IDS, size=3, reduce="argmax", gives=[3, -1, 0]),
        example(_VALUES, _IDS, size=3, reduce="min", fill=-5, gives=[8, -5, 1]),
        example([1.0, _NAN, 2.0], [0, 0, 0], size=1, reduce="max", gives=[_NAN]),
        example([1.0, _NAN, 2.0], [0, 0, 0], size=1, reduce="mean", skip_nan=True, gives=[1.5]),
        example([_NAN, 2.0], [0, 1], size=3, reduce="mean", skip_nan=True, gives=[_NAN, 2, _NAN]),
        example(np.full(2, 100, np.int8), [0, 0], size=1, gives=[200]),
        example(np.full(2, 100, np.int8), [0, 0], size=1, dtype="int8", gives=[-56]),
        example([True, False, True], [0, 0, 0], size=1, gives=[2]),
        example(np.zeros((0, 2)), [], size=1, reduce="prod", gives=[[1, 1]]),
        example([[3, 1, 3, 8]], _IDS, size=3, reduce="count", axis=1, gives=[[1, 0, 3]]),
        example(_VALUES, _IDS, size=3, reduce="last", gives=[8, 0, 3]),
        example([0.0, 0.5, 0.0], [0, 0, 2], size=3, reduce="any", gives=[True, False, False]),
        case((20, 3), (20,), size=7).only("floats integers bool complex"),
        case((14, 2), (14,), size=9, reduce="mean", skip_nan=True, fill=0).only("float32 float64 times"),
        case((14,), (14,), size=9, reduce="max", fill=7).only("float16 float32 float64 int8 uint64"),
        case((14, 2), (14,), size=9, reduce="min").only("bool"),
        case((2, 9, 33), (9,), size=4, reduce="var", axis=-2).only("bfloat16 float32 float64 int32"),
        refused(_VALUES, _IDS, size=2, raises=IndexRangeError),
        refused([1.0], [-1], size=2, reduce="max", raises=IndexRangeError),
        refused([1.0], [0.0], size=2, raises=DTypeError),
        refused([1j], [0], size=1, reduce="max", raises=DTypeError),
        refused(_VALUES, [0], size=3, raises=ShapeError),
        refused(_VALUES, _IDS, size=3, reduce="argmax", fill=0.5, raises=ArgumentTypeError),
        refused(_VALUES, _IDS, size=3, dtype="int32", raises=ArgumentTypeError),
    ],
)
def group_reduce(
    values: ArrayLike,
    ids: ArrayLike | SortedIds,
    *,
    size: NonNegative | None = None,
    reduce: several.Name | Sequence[several.Name] = "sum",
    axis: int = 0,
    fill: float | None = None,
    skip_nan: bool = False,
    ddof: NonNegative = 0,
    dtype: str | None = None,
    skip_id: int | None = None,
    out: Array | None = None,
) -> Any:
    """Reduce the slices of `values` along `axis` by group: slice j belongs to group `ids[j]`.

    Each id is in [0, size), or is `skip_id`, which leaves its slice out. `size` defaults to the greatest id plus one.
    Ids of several axes span as many axes of `values`, from `axis` on. They may be a `Groups`, which implies `size` and
    `skip_id`.

    The result has one axis of `size` slices in place of those. `reduce` may also be "median" or "nunique", or a tuple
    of names, which gives a tuple of results.

    An empty group gives `fill`: by default 0, but 1 for prod and all, -1 for argmin and argmax, and -inf for
    logsumexp. NaN propagates, unless `skip_nan` leaves it out. A group of NaNs is then empty, and the default `fill`
    of a floating mean, min, max, var, std, first or last is NaN. That of median always is, as in `group_quantile`.

    For bools and signed integers, sum and prod are int64, and for unsigned ones uint64; mean, median, var, std and
    logsumexp are float64. argmin and argmax give positions along `axis`, the first of any ties. They, count and
    nunique are int64, and any and all are bool. `dtype` chooses another dtype for the result, in which integers wrap.

    var and std divide by the count less `ddof`, and are NaN if that is not positive. Ties share the gradient of min
    and max evenly.

    Complex values have sums and means. Dates have a mean, median, min, max, first, last, count, nunique, argmin and
    argmax, and durations a sum and a std too. NaT stands for NaN among those, and for an empty group's time.
    """
