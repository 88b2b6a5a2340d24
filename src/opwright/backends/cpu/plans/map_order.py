"""A map over its axes in another order, so that operands which are transposed alike are read as dense ones.

A map's job reads only the addresses of its arrays, so the job for the reordered map takes the arrays as they were.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from opwright.backends.cpu.layout import memory_strides
from opwright.backends.cpu.memory import allocator_for
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Loop, Map
from opwright.scalar import element, substitute

Order = tuple[int, ...]


class Reordered(NamedTuple):
    """What to plan for, and a function that makes a result of the original shape for it."""

    loop: Map
    inputs: list[Array]
    out: Array | None
    allocate: Callable[[], Array]


def transposed(loop: Map, inputs: Sequence[Array], order: Sequence[int]) -> tuple[Map, list[Array]] | None:
    """None if the map depends on the order of its positions."""
    shape = loop.shape
    if loop.lag or loop.pack_bits or loop.repeat != (1, 1):
        return None
    if any(node.kind == "position" for node in loop.value.walk()):
        return None
    for spec, x in zip(loop.inputs, inputs, strict=True):
        reshaped = x.size == loop.size and (1,) * (len(shape) - x.ndim) + x.shape != shape
        if memory_strides(x) is None or (x.size > 1 and (reshaped or x.shape != spec.sizes)):
            return None
    arrays = [x if x.size == 1 else x[(None,) * (len(shape) - x.ndim)].transpose(order) for x in inputs]
    pairs = zip(loop.inputs, arrays, strict=True)
    value = substitute(loop.value, {spec.name: element(Spec(x.shape, spec.dtype, spec.name)) for spec, x in pairs})
    return replace(loop, value=value, result=Spec(tuple(shape[axis] for axis in order), loop.result.dtype)), arrays


def _order_of(array: Array, rank: int) -> Order:
    """The axes from the outermost in memory. Those of one element stay where they are."""
    strides = {axis: abs(array.strides[axis - rank]) for axis in range(rank - array.ndim, rank)}
    long = [axis for axis in strides if array.shape[axis - rank] > 1]
    ranked = iter(sorted(long, key=lambda axis: -strides[axis]))
    return tuple(next(ranked) if axis in long else axis for axis in range(rank))


def _repeats(array: Array) -> bool:
    return any(size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True))


def in_memory_order(loop: Loop, inputs: Sequence[Array], out: Array | None) -> Reordered | None:
    """A map in the order of `out`, or else in the one that all its whole operands share. None if that is C order."""
    models = inputs if out is None else [out]
    if not isinstance(loop, Map) or all(x.flags.c_contiguous for x in models):
        return None
    rank = len(loop.result.sizes)
    whole = [x for x in models if x.size == loop.size and x.ndim <= rank and not _repeats(x)]
    orders = {_order_of(x, rank) for x in whole}
    if len(orders) != 1 or (order := orders.pop()) == tuple(range(rank)):
        return None
    if (found := transposed(loop, inputs, order)) is None:
        return None
    loop, arrays = found
    if out is not None:
        out = next((new for new, old in zip(arrays, inputs, strict=True) if old is out), out.transpose(order))
    allocate, back = allocator_for(loop.result.sizes, loop.result.dtype.numpy), tuple(map(order.index, range(rank)))
    return Reordered(loop, arrays, out, lambda: allocate().transpose(back))
