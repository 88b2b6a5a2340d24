"""Running an operator on PyTorch tensors.

A plain call goes straight to the kernels, since PyTorch's dispatcher takes longer than a small kernel. A call
that PyTorch must see, to compile, trace or transform it, goes through the operator's `torch.library` entry.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.autograd import profiler
from torch.utils import _pytree

from opwright.arrays.groups import register_with_torch
from opwright.arrays.numbers import changing_numbers
from opwright.arrays.torch import autocast, body_gradients, plans  # noqa: F401 (it registers an entry)
from opwright.arrays.torch.kernels import count_as_written
from opwright.arrays.torch.routing import moved_scalars, route
from opwright.arrays.torch.state import TYPES, mode, mode_unless_profiled
from opwright.arrays.torch_dtypes import dtype_of, from_numpy
from opwright.core.dispatch import Replay, add_shortcut, build_function
from opwright.core.dtypes import DType
from opwright.core.function import declaration
from opwright.core.groups import TWIN_SUFFIX
from opwright.core.handlers import handler_for
from opwright.core.operator import Operator
from opwright.core.registry import FUNCTIONS
from opwright.core.results import TopKResult

_RULES_BLIND_TO_NUMBERS = frozenset({"add", "subtract", "multiply", "divide"})
"""Their gradients have the same bits for a number and for a 0-d tensor of it."""

register_with_torch()
# So that an exported model which returns one can be saved.
_pytree._register_namedtuple(TopKResult, serialized_type_name="opwright.TopKResult")


def call(operator: Operator, arguments: dict[str, Any], remember: object) -> Any:
    if torch.compiler.is_dynamo_compiling():
        from opwright.arrays.torch.traced import route_by_name

        return route_by_name(operator.name, arguments)
    return _on_tensors(operator)(**arguments)


@cache
def _on_tensors(operator: Operator) -> Callable[..., Any]:
    """The operator's function with replays for tensors, to which its public function hands over from now on."""
    state = _mode_outside_autocast if autocast.lowers_precision(operator) else mode_unless_profiled
    function = build_function(operator, _cast_and_profile, state, interrupted=count_as_written)
    if operator.name in FUNCTIONS and declaration(FUNCTIONS[operator.name]) is operator:
        add_shortcut(FUNCTIONS[operator.name], TYPES, function)
    return function


def _mode_outside_autocast() -> object:
    return None if (found := mode_unless_profiled()) is None or autocast.is_on_anywhere() else found


@cache
def _unobserved(operator: Operator) -> Callable[..., Any]:
    """The function with the same replays, which asks about neither autocast nor the profiler."""
    return build_function(operator, _plan_and_run, mode)


def _cast_and_profile(operator: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None]) -> Any:
    if mode() is None or not (profiler._is_profiler_enabled or autocast.is_on_anywhere()):
        return _plan_and_run(operator, arguments, remember)
    remember(plans.replayer_of(operator).replay)
    if autocast.is_on_anywhere():
        inputs = autocast.cast(operator, [arguments[name] for name in operator.inputs], arguments.get("out"))
        arguments = arguments | dict(zip(operator.inputs, inputs, strict=True))
    with torch._C._profiler._RecordFunctionFast(f"opwright::{operator.name.removesuffix(TWIN_SUFFIX)}"):
        return _unobserved(operator)(**arguments)


def _plan_and_run(operator: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None]) -> Any:
    if torch.compiler.is_dynamo_compiling():
        return call(operator, arguments, remember)
    if (handler := handler_for(arguments, operator.tensor_parameters)).__name__ != __name__:
        return handler.call(operator, arguments, remember)  # A shortcut has seen only the first tensor.
    dtype_beside = _dtype_on_cpu if operator.name in _RULES_BLIND_TO_NUMBERS else _dtype_if_plain
    if mode() is not None and (numbers := changing_numbers(operator, arguments, dtype_beside)):
        return _on_tensors(operator)(**arguments | {name: from_numpy(array) for name, array in numbers.items()})
    if mode() is not None and (moved := moved_scalars(operator, arguments)):
        return _on_tensors(operator)(**arguments | moved)
    return route(operator, arguments, remember)


def _dtype_on_cpu(value: Any) -> DType | None:
    return dtype_of(value.dtype, "a tensor") if type(value) in TYPES and value.is_cpu else None


def _dtype_if_plain(value: Any) -> DType | None:
    """Gradient rules may treat a number in their own way, so it stays one beside a tensor that they will see."""
    is_followed = type(value) in TYPES and value.requires_grad and torch.is_grad_enabled()
    return None if is_followed else _dtype_on_cpu(value)
