"""A map over its axes in another order, so that operands which are transposed alike are read as dense ones."""

from collections.abc import Sequence
from dataclasses import replace

from opwright.backends.cpu.layout.strided import memory_order, memory_strides
from opwright.backends.cpu.planner import Reordering
from opwright.backends.meta import Meta
from opwright.core.spec import Spec
from opwright.loops import Map
from opwright.scalar import element, substitute


def _with_rank(x: Meta, rank: int) -> Meta:
    return x.broadcast_to((1,) * (rank - x.ndim) + x.shape)


def transposed(loop: Map, inputs: Sequence[Meta], order: Sequence[int]) -> tuple[Map, list[Meta]] | None:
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
    arrays = [x if x.size == 1 else _with_rank(x, len(shape)).transpose(order) for x in inputs]
    pairs = zip(loop.inputs, arrays, strict=True)
    value = substitute(loop.value, {spec.name: element(Spec(x.shape, spec.dtype, spec.name)) for spec, x in pairs})
    return replace(loop, value=value, result=Spec(tuple(shape[axis] for axis in order), loop.result.dtype)), arrays


def _repeats(array: Meta) -> bool:
    return any(size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True))


def reorder(loop: Map, inputs: Sequence[Meta], models: Sequence[Meta]) -> Reordering | None:
    """In the order that all the models share which have an element for each position."""
    rank, inputs, models = len(loop.result.sizes), [*map(Meta.of, inputs)], [*map(Meta.of, models)]
    whole = [x for x in models if x.size == loop.size > 0 and x.ndim <= rank and not _repeats(x)]
    orders = {memory_order(_with_rank(x, rank)) for x in whole if x.ndim}
    if len(orders) != 1 or (order := orders.pop()) == tuple(range(rank)):
        return None
    found = transposed(loop, inputs, order)
    return found and Reordering(*found, order)
