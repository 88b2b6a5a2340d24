"""What the reductions share: their axes, shapes and dtypes."""

import math
from typing import Any

import numpy as np

from opwright.core.dtypes import DType, float64, int64, uint64
from opwright.core.errors import ShapeError
from opwright.core.operator import Call, Rule
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops.reductions import Combine, Reduce, Running, Scan
from opwright.ops.layout.shared import distinct_axes

Axes = tuple[int, ...] | None

REAL = DTypeVar("floats integers bool")

# However long a float32 sum is, no term passes through more of its roundings than this.
_MOST_ROUNDINGS = 48


def _summed_dtype(x: Spec) -> DType:
    return {"float": x.dtype, "uint": uint64}.get(x.dtype.kind, int64)


SUMMED = DTypeVar("floats int64 uint64", rule=_summed_dtype)


def _floating_dtype(x: Spec) -> DType:
    return x.dtype if x.dtype.kind == "float" else float64


FLOATING = DTypeVar("floats", rule=_floating_dtype)


def axes_of(x: Spec, axis: Axes | int) -> tuple[int, ...]:
    """The axes named, sorted and not negative. The rank must be known."""
    if axis is None:
        return tuple(range(len(x.sizes)))
    named = (axis,) if isinstance(axis, int) else axis
    for each in named:
        x.length(each)
    return tuple(sorted(distinct_axes(x, named, "axis")))


def skips(x: Spec, skip_nan: bool) -> bool:
    return skip_nan and x.dtype.kind == "float"


def reducing(combine: Combine) -> Rule:
    """The `lower` rule of a reduction with no attributes of its own."""
    return lambda x, y, axis, skip_nan: Reduce(x, y, axes_of(x, axis), combine, skip_nan=skips(x, skip_nan))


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


def without_nans(tensor: Any, x: Any, skip_nan: bool, instead: float = 0) -> Any:
    """For a gradient rule: the tensor, but for where an element of x is skipped."""
    return ow.where(ow.isnan(x), instead, tensor) if skip_nan else tensor


def toward_1(tensor: Any, size: Any, call: Call, *, undo: bool = False) -> Any:
    """For a gradient rule: the tensor, scaled by a power of 2 wherever `size` is near an end of the range."""
    far = 2.0 ** (call.outputs[0].dtype.max_exponent // 2)
    up = 1 / far if undo else far
    raised = ow.where(ow.less(size, 1 / far), ow.multiply(tensor, up), tensor)
    return ow.where(ow.greater(size, far), ow.multiply(tensor, 1 / up), raised)


def count_of_numbers(x: Any, call: Call) -> Any:
    """For a gradient rule: how many terms are not NaN, with the axes kept."""
    count = ow.sum(ow.equal(x, x), axis=call.arguments["axis"], keepdims=True)
    return ow.astype(count, dtype=call.outputs[0].dtype.compute.name)


def taken(x: Array, skip_nan: bool) -> Any:
    """For an oracle: which elements count."""
    return (x == x) | (not skip_nan)


def in_units(x: Array, axis: Axes, skip_nan: bool) -> tuple[Array, Array]:
    """For an oracle that squares: x over a power of 2 near its largest term, with 0 if skipped, and that power."""
    x = np.where(taken(x, skip_nan), x, 0).astype(float)
    powers = np.frexp(np.max(abs(x), axis, keepdims=True, initial=0, where=np.isfinite(x)))[1]
    return np.ldexp(x, -powers), powers


def running_shape(x: Spec, axis: int | None) -> Shape:
    if axis is None:
        return (None if x.shape is None or None in x.shape else x.size,)
    x.length(axis)
    return x.shape


def scanning(combine: Running) -> Rule:
    """The `lower` rule of a running total."""

    def lower(x: Spec, y: Spec, axis: int | None, **flags: Any) -> Scan:
        along = None if axis is None else axis % len(x.sizes)
        return Scan(x, y, along, flags.get("exclusive", False), flags["reverse"], combine)

    return lower


def accumulated(combine: np.ufunc, x: Array, axis: int | None, exclusive: bool, reverse: bool) -> Any:
    """Running totals, for an oracle."""
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    x = np.flip(x, axis) if reverse else x
    totals = combine.accumulate(x, axis)
    if exclusive:
        totals = np.delete(np.insert(totals, 0, combine.identity, axis), -1, axis)
    return np.flip(totals, axis) if reverse else totals


def summing_error(magnitudes: Any, terms: int) -> Any:
    return magnitudes * min(terms, _MOST_ROUNDINGS)


def sum_error_scale(x: Array, axis: Axes, keepdims: bool, skip_nan: bool, call: Call) -> Any:
    magnitudes = np.sum(abs(x), axis, keepdims=keepdims, where=taken(x, skip_nan))
    return summing_error(magnitudes, terms_of(call.arguments["x"], axis))
