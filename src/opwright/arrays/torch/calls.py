"""Walking the inputs and results of a call, in which an item is a tensor, a sequence of them, None or a number."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from opwright.arrays.torch_dtypes import spec_of
from opwright.core.operator import Call, Operator


def tensors_in(items: Iterable[Any]) -> list[Any]:
    leaves = (leaf for item in items for leaf in (item if isinstance(item, tuple | list) else (item,)))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def map_tensors(function: Callable[[Any], Any], items: Iterable[Any]) -> tuple[Any, ...]:
    def mapped(item: Any) -> Any:
        if isinstance(item, tuple | list):
            return tuple(map(function, item))
        return function(item) if isinstance(item, torch.Tensor) else item

    return tuple(map(mapped, items))


def _tensors_come_first(inputs: Sequence[Any], count: int) -> bool:
    return count <= len(inputs) and all(isinstance(item, torch.Tensor) for item in inputs[:count])


def filler(inputs: Sequence[Any]) -> Callable[[Sequence[Any]], Any]:
    """A function that puts other values in the places of these inputs' tensors. It keeps no tensor alive."""
    count = len(tensors_in(inputs))
    if _tensors_come_first(inputs, count):
        rest = list(inputs[count:])
        return (lambda values: [*values, *rest]) if rest else tuple
    places = iter(range(count))
    template = map_tensors(lambda _: [next(places)], inputs)

    def fill(values: Sequence[Any]) -> list[Any]:
        return [
            tuple([values[place] for (place,) in item])
            if type(item) is tuple
            else values[item[0]]
            if type(item) is list
            else item
            for item in template
        ]

    return fill


def checked(operator: Operator, inputs: Sequence[Any], attributes: dict[str, Any]) -> Call:
    return operator.check(dict(zip(operator.inputs, map_tensors(spec_of, inputs), strict=True)) | attributes)


def results_of(operator: Operator, result: Any) -> tuple[Any, ...]:
    """What a function returned, as one item for each declared output."""
    return (result,) if len(operator.outputs) == 1 else tuple(result)


def returned(results: Sequence[Any]) -> Any:
    """The reverse of `results_of`."""
    return results[0] if len(results) == 1 else tuple(results)


def regrouped(like: Iterable[Any], leaves: Iterable[Any]) -> tuple[Any, ...]:
    """One of `leaves` for each item of `like`, or several for a sequence."""
    rest: Iterator[Any] = iter(leaves)
    return tuple(tuple(next(rest) for _ in item) if isinstance(item, tuple | list) else next(rest) for item in like)
