"""Reading what is known of graph values, and rearranging them. Whatever can be done with unknown sizes is."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from opwright.core.attributes import INTEGER_LIMIT
from opwright.core.dtypes import DType, bool_, float32, float64, int64
from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.core.registry import FUNCTIONS
from opwright.core.spec import Spec
from opwright.core.symbols import LIMIT, fixed, greater, is_symbol, symbols_in
from opwright.graph.building import shape_arithmetic
from opwright.graph.building.node import NotYetKnownError, leaves
from opwright.graph.building.shape_arithmetic import from_numbers, numbers_in
from opwright.graph.building.value import Value
from opwright.models.limits import MOST_RESULTS, checked_shape
from opwright.ops.elementwise.declaring import broadcast_shape

Sizes = Sequence[int | None]
Integers = Value | Sequence[int]
"""An input in some versions of an operator, and an attribute in others."""


class _Operators:
    """The operators, typed for graph values."""

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return FUNCTIONS[name]


ow = _Operators()


def known(value: Value) -> Array:
    """The contents of sizes, axes or indices. No kernel is compiled to work them out."""
    return value.graph.fold(value, "reference")


def numbers(given: Value | Sequence[Any]) -> tuple[Any, ...]:
    """The elements of a tensor that holds sizes, axes or the like."""
    if not isinstance(given, Value):
        return tuple(given)
    if given.has_sizes and given.size > MOST_RESULTS:
        raise ShapeError("a list of sizes or axes", f"has {given.size} elements", f"at most {MOST_RESULTS}")
    return tuple(numbers_in(given))


def scalar(given: Value | float) -> Any:
    if not isinstance(given, Value):
        return given
    if len(found := numbers(given)) != 1:
        raise ShapeError("a scalar input", f"has shape {given.shape}", "one element")
    return found[0]


def dims(x: Value) -> list[int | None]:
    """The shape, whose rank must be known."""
    return list(x.spec.with_rank(x.ndim))


def length(x: Value, axis: int) -> int:
    if (size := x.spec.length(axis)) is None:
        raise NotYetKnownError(x, "shape")
    return size


def product(sizes: Sizes) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Distinct axes, counted from the start."""
    given = tuple(axes)
    if any(not -rank <= axis < rank for axis in given) or len({axis % rank for axis in given}) < len(given):
        raise ShapeError("axes", f"are {given}", f"distinct axes of a tensor of rank {rank}")
    return tuple(axis % rank for axis in given)


def axis_of(axis: int, rank: int) -> int:
    return axes_of([axis], rank)[0]


def reshaped(x: Value, shape: Sizes) -> Value:
    """One size may be None, which then follows from the others."""
    if (unknown := list(shape).count(None)) > 1 or (unknown and 0 in shape):
        raise NotYetKnownError(x, "shape")
    return x if x.shape == tuple(shape) else ow.reshape(x, shape=tuple(-1 if s is None else s for s in shape))


def expand_dims(x: Value, axes: Sequence[int]) -> Value:
    shape = dims(x)
    for axis in sorted(axes_of(axes, x.ndim + len(axes))):
        shape.insert(axis, 1)
    return reshaped(x, shape)


def squeeze(x: Value, axes: Sequence[int] | None) -> Value:
    removed = [axis for axis, size in enumerate(x.sizes) if size == 1] if axes is None else axes_of(axes, x.ndim)
    if any(length(x, axis) != 1 for axis in removed):
        raise ShapeError("the input", f"has shape {x.shape}", f"size 1 along axes {axes}")
    return reshaped(x, [size for axis, size in enumerate(dims(x)) if axis not in removed])


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector that broadcasts along this axis of a tensor of this rank."""
    return reshaped(vector, [*vector.spec.with_rank(1), *[1] * (rank - 1 - axis_of(axis, rank))])


def permuted(x: Value, axes: Iterable[int]) -> Value:
    order = tuple(axes)
    return x if order == tuple(range(x.ndim)) else ow.transpose(x, axes=order)


def moved(x: Value, source: int, target: int) -> Value:
    order = list(range(x.ndim))
    order.insert(axis_of(target, x.ndim), order.pop(axis_of(source, x.ndim)))
    return permuted(x, order)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    return x if x.shape == tuple(shape) else ow.broadcast_to(x, shape=checked_shape(shape, x.dtype, "the result"))


def broadcast_sizes(own: Sequence[int], other: Sequence[int]) -> tuple[int, ...]:
    if any(size < 0 for size in (*own, *other)):
        raise ShapeError("the shapes", f"are {tuple(own)} and {tuple(other)}", "sizes of 0 or more")
    return Spec(broadcast_shape(Spec(tuple(own), bool_), Spec(tuple(other), bool_, "the shape")), bool_).sizes


def sliced(x: Value, slices: dict[int, slice]) -> Value:
    """By axis, with Python's meaning."""

    def bound(given: int | None, default: int) -> int:
        return max(-INTEGER_LIMIT, min(default if given is None else given, INTEGER_LIMIT))

    if not slices:
        return x
    steps = tuple(bound(each.step, 1) for each in slices.values())
    far = [INTEGER_LIMIT if step > 0 else -INTEGER_LIMIT for step in steps]
    starts = tuple(bound(each.start, -end) for each, end in zip(slices.values(), far, strict=True))
    stops = tuple(bound(each.stop, end) for each, end in zip(slices.values(), far, strict=True))
    return ow.slice(x, starts=starts, stops=stops, steps=steps, axes=tuple(slices))


def padded(x: Value, pairs: Sequence[Sequence[int]], mode: str = "constant", value: Value | float = 0) -> Value:
    """By a (before, after) pair for each axis."""
    pads = tuple(size if is_symbol(size) else int(size) for pair in pairs for size in pair)
    if len(pads) != 2 * x.ndim:
        raise ShapeError("pads", f"are {pads}", f"two for each of {x.ndim} axes")
    if isinstance(value, Value) and not value.node.is_constant:
        # As a number it would have no gradient, and each new one would need a plan.
        return ow.where(padded(filled(x, x.sizes, True, bool_), pairs), padded(x, pairs), reshaped(value, ()))
    return ow.pad(x, pads=pads, mode=mode, value=scalar(value)) if any(pads) else x


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else ow.astype(x, dtype=dtype)


def without_gradient(x: Value) -> Value:
    return x.graph.stop_gradient(x) if x.dtype.kind == "float" else x


def constant(model: Value, contents: Any, dtype: DType | None = None) -> Value:
    """In the graph of `model`, and by default with its dtype. A number, or a flat sequence, may hold symbols."""
    if symbols_in(contents):
        is_number = is_symbol(contents)
        items, shape = ([contents], ()) if is_number else (contents, [len(contents)])
        low, high = dtype.limits if (dtype := dtype or model.dtype).is_integer else (-LIMIT, LIMIT)
        if (dtype.is_integer or dtype is float64) and all(low <= each <= high for each in items):
            return from_numbers(model.graph, items, shape, dtype)
        if dtype is float32:
            return cast(from_numbers(model.graph, items, shape, int64), dtype)
    return model.graph.constant(fixed(contents), dtype or model.dtype)


def filled(model: Value, shape: Sequence[int], number: Any, dtype: DType | None = None) -> Value:
    dtype = dtype or model.dtype
    if is_symbol(number):
        return broadcast(constant(model, number, dtype), shape)
    return model.graph.filled(checked_shape(shape, dtype), np.array(number, dtype.numpy))


def counting(model: Value, count: int) -> Value:
    return shape_arithmetic.counting(model.graph, *checked_shape([count], int64))


def arange(start: Value, limit: Value, delta: Value, counted_in: DType) -> Value:
    """The number of elements is worked out in `counted_in`, whose rounding may change it."""
    first, last, step = map(scalar, (start, limit, delta))
    if step == 0 or not (start.dtype.is_integer or math.isfinite((last - first) / step)):
        raise ShapeError("the range", f"is from {first} to {last} by {step}", "finite bounds, and a step other than 0")
    number = counted_in.numpy.type
    with np.errstate(over="ignore"):
        count = -((first - last) // step) if start.dtype.is_integer else np.ceil(number(last - first) / number(step))
    steps = cast(counting(start, greater(count if start.dtype.is_integer else int(count), 0)), start.dtype.compute)
    start_, delta_ = (constant(steps, each) for each in (first, step))
    return cast(steps * delta_ + start_, start.dtype)


def rounding_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of several operators that computes halves in float32. Float results get the first input's dtype."""

    @wraps(function)
    def widened(*inputs: Value | None, **attributes: Any) -> Any:
        assert inputs[0] is not None
        dtype = inputs[0].dtype
        results = function(*(None if x is None else cast(x, x.dtype.compute) for x in inputs), **attributes)
        narrowed = [cast(y, dtype) if y.dtype is float32 is dtype.compute else y for y in leaves(results)]
        return narrowed[0] if isinstance(results, Value) else narrowed

    return widened
