"""Choosing the way for a call: straight to the kernels, through autograd, or through the dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from opwright.arrays.coercion import coerce_inputs
from opwright.arrays.torch import autocast, autograd, kernels, library, plans
from opwright.arrays.torch.calls import checked, filler, results_of, tensors_in
from opwright.arrays.torch.state import is_ordinary, mode
from opwright.arrays.torch_dtypes import dtype_of, from_numpy, torch_dtype
from opwright.core.dispatch import Replay
from opwright.core.dtypes import DType, as_dtype
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.operator import Operator


def route(operator: Operator, arguments: dict[str, Any], remember: Callable[[Replay], None]) -> Any:
    out = arguments.get("out")
    inputs = _tensor_inputs(operator, arguments)
    attributes = {name: library.normalised(each, arguments[name]) for name, each in operator.attributes.items()}
    tensors = tensors_in(inputs)
    everything = tensors_in([*tensors, out])
    differentiated = torch.is_grad_enabled() and any(each.requires_grad for each in everything)
    records_write = differentiated and out is not None
    is_direct, overwrites = mode() is not None and all(map(is_ordinary, everything)), False
    # Under a transform, a tensor does not show whether it is differentiated.
    wanted = autograd.wanted_of(operator, inputs) if is_direct else None
    if records_write or (is_direct and out is not None):
        call = checked(operator, inputs, attributes)
        kernels.check_out(out, call.outputs[0].sizes, torch_dtype(call.outputs[0].dtype))
        overwrites = is_direct and (not records_write or autograd.can_overwrite(call, inputs, out))
        inputs = inputs if overwrites else autograd.apart_from(out, call, inputs, wanted)
    if is_direct:
        # Later calls come with no coercion, so they find this one's script only if they need none.
        given = [
            list(value) if type(arguments[name]) is list and type(value) is tuple else value
            for name, value in zip(operator.inputs, inputs, strict=True)
        ]
        plain = [each.plain(arguments[name]) for name, each in operator.attributes.items()]
        remember(plans.replayer_of(operator).replay)
        if overwrites and records_write:
            # Whether autograd can follow a write depends on more than the signature, so no script records one.
            return autograd.recorded(call, wanted or (), inputs, plans.run(operator, given, plain, out, False))
        result = plans.run(operator, given, plain, out if overwrites else None, mode())
    elif _transform_differentiates():
        fill = filler(inputs)
        result = autograd.run_transformed(
            checked(operator, inputs, attributes),
            tensors_in(inputs),
            lambda tensors: results_of(operator, library.dispatch(operator, fill(tensors), attributes)),
        )
    else:
        result = library.dispatch(operator, inputs, attributes)
    if out is None or overwrites:
        return result
    kernels.check_out(out, result.shape, result.dtype)
    if out.requires_grad and out.is_leaf and torch.is_grad_enabled():
        raise ShapeError("out", "is a leaf that requires grad", "any other tensor, or a call under torch.no_grad()")
    return out.copy_(result)


def _transform_differentiates() -> bool:
    """Whether derivatives are taken in a way that the `torch.library` entry cannot serve."""
    kinds = {each.key().name for each in torch._C._functorch.get_interpreter_stack() or ()}
    return forward_ad._current_level >= 0 or not kinds.isdisjoint(("Grad", "Jvp"))


def _dtype_if_tensor(value: Any) -> DType | None:
    return dtype_of(value.dtype, "a tensor") if isinstance(value, torch.Tensor) else None


def moved_scalars(operator: Operator, arguments: dict[str, Any]) -> dict[str, Any]:
    """The inputs that are 0-d CPU tensors beside another device's tensors, on that device. PyTorch takes them too."""
    tensors = tensors_in(arguments[name] for name in operator.inputs)
    if not (device := next((each.device for each in tensors if not each.is_cpu), None)):
        return {}
    given = {name: value for name in operator.inputs if isinstance(value := arguments[name], torch.Tensor)}
    return {name: kernels.moved_scalar(x, device) for name, x in given.items() if x.is_cpu and not x.dim()}


def _tensor_inputs(operator: Operator, arguments: dict[str, Any]) -> tuple[Any, ...]:
    """The inputs as strided tensors on one device."""
    out = arguments.get("out")
    if out is not None and not isinstance(out, torch.Tensor):
        raise DTypeError("out", f"is a {type(out).__name__}", "a PyTorch tensor")
    numbers = {name: library.concrete(arguments[name]) for name, each in operator.inputs.items() if each.number}
    inputs = coerce_inputs(operator, arguments | numbers | moved_scalars(operator, arguments), _dtype_if_tensor)
    named = [(name, tensor) for name, value in (inputs | {"out": out}).items() for tensor in tensors_in([value])]
    first, model = next((pair for pair in named if pair[1].dim()), named[0])
    for name, tensor in named:
        if tensor.layout != torch.strided or tensor.is_nested:
            raise DTypeError(name, "is a sparse or nested tensor", "a dense one")
        if tensor.device != model.device:
            expected = f"{model.device}, as {first} is; move it with {name}.to({str(model.device)!r})"
            raise DTypeError(name, f"is on {tensor.device}", expected)
    return autocast.cast(operator, [_as_tensors(name, value, model.device) for name, value in inputs.items()], out)


def _as_tensors(name: str, value: Any, device: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_as_tensors(name, item, device) for item in value)
    if isinstance(value, torch.Tensor | int | float | None):
        return value
    if as_dtype(value.dtype).kind == "opaque":
        raise DTypeError(name, f"holds values of dtype {value.dtype}", "numbers")
    return from_numpy(value).to(device)
