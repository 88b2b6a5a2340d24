import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ArgumentTypeError, DTypeError, IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call
from opwright.core.pairing import other_axes
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops import Scatter
from opwright.ops.gradients import Zeros, scaled
from opwright.ops.indexing.gather import gather
from opwright.ops.indexing.shared import axis_length, draw_indices, shape_of_updated

T = DTypeVar("floats integers complex bool")


def _shape(x: Spec, indices: Spec, updates: Spec, axis: int, alpha: float) -> Shape:
    if x.dtype.kind not in ("float", "complex") and alpha % 1 != 0:
        raise ArgumentTypeError("alpha", f"is {alpha}", f"an integer, since x has dtype {x.dtype}")
    return shape_of_updated(x, indices, updates, axis)


def _lower(x: Spec, indices: Spec, updates: Spec, axis: int, alpha: float) -> Scatter:
    return Scatter(x, indices, updates, axis, int(alpha != 0) if x.dtype.kind == "bool" else alpha)


def _oracle(x: Array, indices: Array, updates: Array, axis: int, alpha: float) -> Array:
    factor = (np.uint64(int(alpha) % 2**64) if x.dtype.kind in "iu" else np.float64(alpha)).astype(x.dtype)
    y = x.copy()
    np.add.at(y.swapaxes(0, axis), indices.astype(np.int64), factor * updates.swapaxes(0, axis))
    return y


def _error_scale(x: Array, indices: Array, updates: Array, axis: int, alpha: float) -> Array:
    hits = np.bincount(indices.astype(np.int64), minlength=x.shape[axis])
    magnitude = _oracle(abs(x), indices, abs(updates), axis, abs(alpha))
    # An addition for each hit, and the roundings of alpha and of its product.
    scale: Array = (magnitude.swapaxes(-1, axis) * np.where(hits, hits + 2, 0)).swapaxes(-1, axis)
    return scale


def _updates_gradient(grad: Any, indices: Any, axis: int, alpha: float, call: Call, zeros: Zeros) -> Any:
    """A zero in alpha or in the cotangent must not carry a NaN or an infinity along."""
    dtype = call.outputs[0].dtype
    factor = dtype.part.compute.round(alpha) if isinstance(alpha, int | float) else 1
    if factor == 0:
        return zeros(call.arguments["updates"])
    slices = gather(grad, indices, axis=axis)
    if not math.isfinite(factor) and dtype.kind == "float":
        return ow.multiply_absorbing(slices, factor)
    return slices if alpha == 1 else scaled(slices, alpha, dtype)


@operator(
    inputs={
        "x": Input(T, pairing=other_axes),
        "indices": Input(DTypeVar("integers"), draw=draw_indices, groups=axis_length),
        "updates": T,
    },
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x": lambda grad: grad, "updates": _updates_gradient},
    batched=["x", "updates"],
    cases=[
        example([1, 2, 3], [1, 0], [10, 20], alpha=2, gives=[41, 22, 3]),
        example([[0, 0], [0, 0]], [1, 1], [[1, 2], [3, 4]], axis=1, gives=[[0, 3], [0, 7]]),
        example([1j, 2], [0, 0], [1 + 1j, 3], alpha=2, gives=[8 + 3j, 2]),
        example([False, False, True], [0, 0, 2], [True, True, False], gives=[True, False, True]),
        case((5,), (40,), (40,)),
        case((5, 3), (0,), (0, 3)),
        case((4, 0), (2,), (2, 0)),
        case((9, 37), (20,), (20, 37), alpha=-3),
        case((3, 6, 5), (4,), (3, 4, 5), axis=-2, alpha=2),
        refused([1, 2, 3], [0, 7], [1, 1], raises=IndexRangeError),
        refused([1, 2, 3], [-1], [1], raises=IndexRangeError),
        refused([1, 2, 3], [0.0], [1], raises=DTypeError),
        refused([1, 2, 3], [[0]], [1], raises=ShapeError),
        refused([1, 2, 3], [0], [1, 1], raises=ShapeError),
        refused([1.0], [0], [1.0], alpha=10**400, raises=ShapeError),
        refused([1, 2, 3], [0], [1], alpha=0.5, raises=ArgumentTypeError),
    ],
)
def index_add(
    x: ArrayLike,
    indices: ArrayLike | SortedIds,
    updates: ArrayLike,
    *,
    axis: int = 0,
    alpha: float = 1,
    out: Array | None = None,
) -> Array:
    """Add `alpha` times slice j of `updates` to slice `indices[j]` of x, along `axis`.

    Duplicates accumulate. `indices` is 1-D, each in [0, axis length); a negative one is an error, since
    it is usually padding. `updates` has x's shape, but `len(indices)` along `axis`. The result has x's
    dtype: integers wrap, and adding bools is a logical or. For those `alpha` is an integer, and otherwise real.
    `out=x` works in place and touches only the slices named. `indices` may be a `Groups`.
    """
