"""Running an operator on PyTorch tensors.

A plain call goes straight to the kernels, since PyTorch's dispatcher takes longer than a small kernel. A call
that PyTorch must see, to compile, trace or transform it, goes through the operator's `torch.library` entry.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from opwright.arrays.numbers import changing_numbers
from opwright.arrays.torch.routing import moved_scalars, route
from opwright.arrays.torch.state import TYPES, mode
from opwright.arrays.torch_dtypes import dtype_of, from_numpy
from opwright.core.dispatch import Replay, add_shortcut, build_function
from opwright.core.dtypes import DType
from opwright.core.function import declaration
from opwright.core.handlers import handler_for
from opwright.core.operator import Operator
from opwright.core.registry import FUNCTIONS


def call(operator: Operator, arguments: dict[str, Any], remember: object) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from opwright.arrays.torch.traced import route_by_name

        return route_by_name(operator.name, arguments)
    return _on_tensors(operator)(**arguments)


@cache
def _on_tensors(operator: Operator) -> Callable[..., Any]:
    """The operator's function with replays for tensors, to which its public function hands over from now on."""
    function = build_function(operator, _plan_and_run, mode)
    if operator.name in FUNCTIONS and declaration(FUNCTIONS[operator.name]) is operator:
        add_shortcut(FUNCTIONS[operator.name], TYPES, function)
    return function


def _plan_and_run(operator: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return call(operator, arguments, remember)
    if (handler := handler_for(arguments, operator.tensor_parameters)).__name__ != __name__:
        return handler.call(operator, arguments, remember)  # A shortcut has seen only the first tensor.
    if mode() is not None and (numbers := changing_numbers(operator, arguments, _dtype_if_plain)):
        return _on_tensors(operator)(**arguments | {name: from_numpy(array) for name, array in numbers.items()})
    if mode() is not None and (moved := moved_scalars(operator, arguments)):
        return _on_tensors(operator)(**arguments | moved)
    return route(operator, arguments, remember)


def _dtype_if_plain(value: Any) -> DType | None:
    """Gradient rules treat a number in their own way, so it stays one beside a tensor that they will see."""
    plain = type(value) in TYPES and value.is_cpu and not (value.requires_grad and torch.is_grad_enabled())
    return dtype_of(value.dtype, "a tensor") if plain else None
