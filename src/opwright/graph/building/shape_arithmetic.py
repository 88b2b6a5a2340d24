"""Small integer tensors that hold sizes, as imported models compute them. Their elements may be symbols."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from opwright.backends.cpu.runtime.rehearsal import within
from opwright.core.dtypes import DType, int64
from opwright.core.operator import Operator
from opwright.core.parameters import Array
from opwright.core.symbols import fixed, greater, lesser
from opwright.graph.building.builder import Builder, evaluate, is_shape_arithmetic
from opwright.graph.building.node import Node, ancestry, arguments_of
from opwright.graph.building.value import Value

# These move the elements of their first argument. So they can be run on those elements' places instead.
_MOVING = {
    "broadcast_to",
    "concat",
    "flip",
    "gather",
    "pack",
    "reshape",
    "slice",
    "split",
    "tile",
    "transpose",
    "unpack",
}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "add": operator.add,
    "astype": lambda x: x,
    "equal": operator.eq,
    "floor_divide": operator.floordiv,
    "fmod": lambda a, b: a % abs(b) if a >= 0 else -(-a % abs(b)),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "maximum": greater,
    "minimum": lesser,
    "multiply": operator.mul,
    "negative": operator.neg,
    "not_equal": operator.ne,
    "remainder": operator.mod,
    "subtract": operator.sub,
    "where": lambda condition, a, b: a if condition else b,
}
_REDUCING: dict[str, Callable[..., Any]] = {"prod": math.prod, "sum": sum}


def from_numbers(graph: Builder, numbers: Sequence[Any], shape: Sequence[int], dtype: DType) -> Value:
    """A constant with these elements, in C order."""
    return graph.from_sizes(partial(_array_of, fixed(tuple(shape))), fixed(shape), dtype, tuple(numbers))


def _array_of(shape: tuple[int, ...], numbers: Sequence[Any], dtype: np.dtype[Any]) -> Array:
    return np.array(numbers, dtype).reshape(shape)


def counting(graph: Builder, count: int) -> Value:
    """The constant 0, 1, 2 and so on."""
    return graph.from_sizes(_range_of, [count], int64, count)


def _range_of(count: int, dtype: np.dtype[Any]) -> Array:
    return np.arange(count, dtype=dtype)


def numbers_in(value: Value) -> list[Any]:
    """A constant's elements in C order. Symbols are fixed only by operators that are not listed above."""
    known: dict[Value, list[Any]] = {}

    def numbers_of(value: Value) -> list[Any]:
        return known[value] if value in known else value.graph.fold(value, "reference").ravel().tolist()

    for node in ancestry([value], lambda each: not each.node.varies_with_sizes):
        if is_shape_arithmetic(node) and (results := _results(node, numbers_of)):
            known.update(zip(node.outputs, results, strict=True))
    return numbers_of(value)


def _results(node: Node, numbers_of: Callable[[Value], list[Any]]) -> list[list[Any]] | None:
    if not isinstance(node.op, Operator):
        return [list(node.attributes["sizes"])] if getattr(node.maker, "func", None) is _array_of else None
    name, result = node.op.name, node.outputs[0]
    if name in _MOVING:
        return _moved(node, numbers_of)
    if name in _REDUCING and result.size == 1:
        numbers = [_REDUCING[name](numbers_of(node.inputs[0]))]
    elif name in _ELEMENTWISE:
        arguments = arguments_of(node.op, node.inputs, node.counts, node.attributes)
        operands = [_spread(arguments[each], result, numbers_of) for each in node.op.inputs]
        try:
            numbers = [*map(_ELEMENTWISE[name], *operands)]
        except ZeroDivisionError:
            return None
    else:
        return None
    if result.dtype.kind == "bool":
        return [[*map(bool, numbers)]]
    low, high = result.dtype.limits
    return [[+each for each in numbers]] if all(low <= each <= high for each in numbers) else None


def _places(value: Value, start: int = 0) -> Array:
    return np.arange(start, start + int(value.size)).reshape(fixed(value.sizes))


def _spread(operand: Any, result: Value, numbers_of: Callable[[Value], list[Any]]) -> list[Any]:
    """One number for each of the result's elements."""
    if not isinstance(operand, Value):
        return [operand] * result.size
    numbers = numbers_of(operand)
    return [numbers[place] for place in np.broadcast_to(_places(operand), fixed(result.sizes)).flat]


def _moved(node: Node, numbers_of: Callable[[Value], list[Any]]) -> list[list[Any]]:
    numbers = [number for each in node.inputs[: node.counts[0]] for number in numbers_of(each)]
    indices = [each.graph.fold(each, "reference") for each in node.inputs[node.counts[0] :]]
    key = _moved_places, id(node.call), *(each.tobytes() for each in indices)
    moved = node.outputs[0].graph.memo.find(key, _moved_places, node, indices)
    return [[numbers[place] for place in result.flat] for result in moved]


def _moved_places(node: Node, indices: Sequence[Array]) -> list[Array]:
    sources = node.inputs[: node.counts[0]]
    arrays = [*map(_places, sources, accumulate((int(each.size) for each in sources), initial=0)), *indices]
    with within(None):
        return evaluate(node, arrays, "reference")
