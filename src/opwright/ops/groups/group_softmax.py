import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Chosen
from opwright.loops.groups import GroupSoftmax
from opwright.ops.groups import options, oracles, shared
from opwright.ops.groups.group_reduce_gradients import Grouping

T = DTypeVar("floats")


def _shape(values: Spec, ids: Spec, size: int | None, axis: int) -> Shape:
    shared.check_one_id_each(values, ids, axis)
    shared.given_size(size)
    return values.shape


def _lower(values: Spec, ids: Spec, size: int, axis: int) -> GroupSoftmax:
    return GroupSoftmax(values, ids, size, axis)


def _gaps(values: Array, ids: Array, size: int, axis: int) -> Array:
    entries, ids = values.swapaxes(0, axis), ids.astype(np.int64)
    return np.asarray(entries - oracles.by_group(np.maximum, -np.inf, entries, ids, size)[ids])


def _oracle(values: Array, ids: Array, size: int, axis: int) -> Array:
    powers, ids = np.exp(_gaps(values, ids, size, axis)), ids.astype(np.int64)
    return np.asarray(powers / oracles.by_group(np.add, 0, powers, ids, size)[ids]).swapaxes(0, axis)


def _error_scale(values: Array, ids: Array, size: int, axis: int) -> Array:
    gaps, ids = np.nan_to_num(_gaps(values, ids, size, axis), neginf=0), ids.astype(np.int64)
    roundings = 4 * oracles.by_group(np.add, 1, np.ones(gaps.shape), ids, size)[ids] - gaps
    return np.asarray(roundings.swapaxes(0, axis) * np.nan_to_num(_oracle(values, ids, size, axis)))


def _from_shares(grad: Any, y: Any, ids: Any, call: Call) -> Any:
    groups = Grouping.of(ids, call)
    grad = groups.widened(grad)
    mean = groups.over_all(ow.multiply_absorbing(grad, y), "sum")
    return groups.narrowed(ow.multiply_absorbing(ow.subtract(grad, mean), y))


def _from_values(grad: Any, values: Any, ids: Any, size: int, axis: int, call: Call) -> Any:
    """Shares that were rounded to halves do not add up to 1, so they are computed again."""
    wide = ow.astype(values, dtype="float32")
    return _from_shares(grad, ow.group_softmax(wide, ids, size=size, axis=axis), ids, call)


@operator(
    inputs={"values": T, "ids": shared.ids_input()},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"values": Chosen(lambda values: _from_shares if values.dtype == values.dtype.compute else _from_values)},
    batched=["values"],
    front=options.per_entry(lambda: 0),
    cases=[
        example([1000.0, 5.0, 1000.0, -math.inf], [0, 2, 0, 0], size=3, gives=[0.5, 1, 0.5, 0]),
        case((30,), (30,), size=9),
        case((2, 9, 33), (9,), size=4, axis=-2).only("bfloat16 float32 float64"),
        refused([1.0], [2], size=2, raises=IndexRangeError),
        refused([1], [0], size=2, raises=DTypeError),
        refused([1.0, 2.0], [0], size=2, raises=ShapeError),
    ],
)
def group_softmax(
    values: ArrayLike,
    ids: ArrayLike | SortedIds,
    *,
    size: NonNegative | None = None,
    axis: int = 0,
    skip_id: int | None = None,
    out: Array | None = None,
) -> Array:
    """The softmax within each group of slices along `axis`: slice j belongs to group `ids[j]`.

    `ids`, `size` and `skip_id` are as in `group_reduce`, and a skipped entry gives 0. So does -inf. A group that
    holds NaN or +inf, or nothing but -inf, is all NaN.
    """
