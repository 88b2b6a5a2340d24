"""The dtypes in which `torch.autocast` has a call made, alike for an operator's function and for its entry."""

from collections.abc import Sequence
from typing import Any

import torch

from opwright.arrays.torch.calls import tensors_in
from opwright.core.groups import TWIN_SUFFIX
from opwright.core.operator import Operator

is_on_anywhere = torch._C._is_any_autocast_enabled


def lowers_precision(operator: Operator) -> bool:
    """Whether autocast changes even a call that is valid without it."""
    return operator.name.removesuffix(TWIN_SUFFIX) in ("matmul", "group_matmul")


def cast(operator: Operator, inputs: Sequence[Any], out: Any = None) -> tuple[Any, ...]:
    """The inputs, with those tensors converted that autocast asks for."""
    kinds = {tensor.device.type for tensor in tensors_in(inputs)}
    kind = next((each for each in kinds if each != "cpu"), "cpu")
    if not (torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)):
        return tuple(inputs)
    if not lowers_precision(operator):
        return _widened(operator, inputs)
    if out is not None:
        return tuple(inputs)
    low = torch.get_autocast_dtype(kind)
    return tuple(x if getattr(x, "dtype", None) is torch.float64 else _converted(x, low) for x in inputs)


def _converted(value: Any, dtype: Any) -> Any:
    if dtype is not None and type(value) in (tuple, list):
        return type(value)([_converted(item, dtype) for item in value])
    return value.to(dtype) if dtype and isinstance(value, torch.Tensor) and value.is_floating_point() else value


def _widened(operator: Operator, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Autocast mixes float types, so those that must match are widened to the widest among them."""
    variables = [declared.dtype for declared in operator.inputs.values()]
    widest: dict[object, Any] = {}
    for variable, value in zip(variables, inputs, strict=True):
        for tensor in tensors_in([value]):
            if tensor.is_floating_point() and not variable.promotes:
                widest[variable] = torch.promote_types(widest.get(variable, tensor.dtype), tensor.dtype)
    return tuple(map(_converted, inputs, map(widest.get, variables)))
