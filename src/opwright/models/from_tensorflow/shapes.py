"""TensorFlow's operators that tell a shape, make a tensor, or pass one on."""

from opwright.core.dtypes import DType, int32
from opwright.core.errors import ShapeError
from opwright.graph.building.value import Value
from opwright.models.compose.shapes import (
    arange,
    broadcast,
    broadcast_sizes,
    cast,
    constant,
    counting,
    filled,
    length,
    numbers,
    ow,
    reshaped,
    scalar,
    without_gradient,
)
from opwright.models.translation import Table, Translation, moving


def _ensure_shape(x: Value, /, *, shape: tuple[int, ...] | None) -> Value:
    if shape is not None:
        found = [length(x, axis) if size >= 0 else size for axis, size in enumerate(shape[: x.ndim])]
        if x.ndim != len(shape) or tuple(found) != shape:
            raise ShapeError("the input", f"has shape {x.shape}", f"{shape}, which the node ensures")
    return x


def _range(start: Value, limit: Value, delta: Value, /) -> Value:
    first, last, step = map(scalar, (start, limit, delta))
    if (last - first) * step < 0:
        raise ShapeError("the range", f"is from {first} to {last} by {step}", "a step towards its limit")
    return arange(start, limit, delta, start.dtype)


def _lin_space(start: Value, stop: Value, num: Value, /) -> Value:
    if (count := scalar(num)) < 1:
        raise ShapeError("num", f"is {count}", "1 or more")
    places, first, last = counting(start, count), cast(start, start.dtype.compute), cast(stop, start.dtype.compute)
    inner = first + cast(places, first.dtype) * ((last - first) / max(count - 1, 1))
    return cast(ow.where((places == count - 1) & (places > 0), last, inner), start.dtype)


def _empty(shape: Value, /, *, dtype: DType, init: bool = False) -> Value:
    return filled(shape, numbers(shape), 0, dtype)


TABLE: Table = {
    **moving(
        {
            "DeepCopy": lambda x, /: x,
            "EnsureShape": _ensure_shape,
            "Identity": lambda x, /: x,
            "OnesLike": lambda x, /: filled(x, x.sizes, 1),
            "PreventGradient": lambda x, /, *, message="": without_gradient(x),
            "Snapshot": lambda x, /: x,
            "StopGradient": lambda x, /: without_gradient(x),
            "ZerosLike": lambda x, /: filled(x, x.sizes, 0),
        }
    ),
    "BroadcastArgs": lambda a, b, /: constant(a, broadcast_sizes(numbers(a), numbers(b))),
    "Empty": Translation(_empty, moves=True, gives=("dtype",)),
    "Fill": Translation(lambda sizes, value, /: broadcast(reshaped(value, ()), numbers(sizes)), True, (1,)),
    "IdentityN": Translation(lambda *xs: xs, moves=True, gives=()),
    "LinSpace": _lin_space,
    "Range": _range,
    "Rank": Translation(lambda x, /: constant(x, x.ndim, int32), True, ("int32",)),
    "Shape": Translation(lambda x, /, *, out_type=int32: constant(x, x.sizes, out_type), True, ("out_type",)),
    "ShapeN": Translation(
        lambda *xs, out_type=int32: [constant(x, x.sizes, out_type) for x in xs], True, ("out_type",), "N"
    ),
    "Size": Translation(lambda x, /, *, out_type=int32: constant(x, x.size, out_type), True, ("out_type",)),
}
