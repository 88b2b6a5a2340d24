"""What the reductions share: their axes, shapes and dtypes."""

import math
from typing import Any

import numpy as np

from opwright.core.dtypes import DType, int64, uint64
from opwright.core.errors import ShapeError
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.ops.layout.shared import distinct_axes

Axes = tuple[int, ...] | None

REAL = DTypeVar("floats integers bool")

# However long a float32 sum is, no term passes through more of its roundings than this.
_MOST_ROUNDINGS = 48


def _summed_dtype(x: Spec) -> DType:
    return {"float": x.dtype, "uint": uint64}.get(x.dtype.kind, int64)


SUMMED = DTypeVar("floats int64 uint64", rule=_summed_dtype)


def axes_of(x: Spec, axis: Axes | int) -> tuple[int, ...]:
    """The axes named, sorted and not negative. The rank must be known."""
    if axis is None:
        return tuple(range(len(x.sizes)))
    named = (axis,) if isinstance(axis, int) else axis
    for each in named:
        x.length(each)
    return tuple(sorted(distinct_axes(x, named, "axis")))


def terms_of(x: Spec, axis: Axes) -> int:
    return math.prod(x.sizes[each] for each in axes_of(x, axis))


def reduced_shape(x: Spec, axis: Axes | int, keepdims: bool) -> Shape:
    if x.shape is None:
        return () if axis is None and not keepdims else None
    axes = axes_of(x, axis)
    return tuple(1 if each in axes else size for each, size in enumerate(x.shape) if keepdims or each not in axes)


def shape_of_extreme(x: Spec, axis: Axes | int, keepdims: bool) -> Shape:
    if x.shape is not None and any(x.shape[each] == 0 for each in axes_of(x, axis)):
        raise ShapeError("x", f"has shape {x.shape}", "at least one element along each axis that is reduced")
    return reduced_shape(x, axis, keepdims)


def with_axes_kept(reduced: Any, call: Call) -> Any:
    """A tensor like the call's result, in the shape that broadcasts against its x."""
    return reduced.reshape(reduced_shape(call.arguments["x"], call.arguments["axis"], keepdims=True))


def summing_error(magnitudes: Any, terms: int) -> Any:
    return magnitudes * min(terms, _MOST_ROUNDINGS)


def sum_error_scale(x: Array, axis: Axes, keepdims: bool, call: Call) -> Any:
    return summing_error(np.sum(abs(x), axis, keepdims=keepdims), terms_of(call.arguments["x"], axis))
