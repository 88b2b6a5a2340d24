"""The gradients that a composite's body implies, as one entry, so that they stay fused under `torch.compile`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opwright.arrays.torch.calls import checked, regrouped, tensors_in
from opwright.core.dtypes import DType
from opwright.core.function import declaration
from opwright.core.operator import Call
from opwright.core.registry import FUNCTIONS, bodies
from opwright.core.spec import Spec

_TENSOR = "tensor"


def serves(tensors: Sequence[Any]) -> bool:
    """Whether a backward pass is being compiled, of which no derivative or batch is taken: the entry has no rules."""
    from torch._subclasses.fake_tensor import is_fake

    is_followed = torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
    return any(map(is_fake, tensors)) and not (is_followed or torch._C._are_functorch_transforms_active())


def gradients(call: Call, kept: Mapping[str, Any], grads: Sequence[Any], wanted: Sequence[str]) -> Any:
    """One for each tensor of the `wanted` inputs, given one for each output."""
    arguments = [[call.arguments[name] for name in names] for names in (call.operator.inputs, call.operator.attributes)]
    text = json.dumps([call.operator.name, *arguments, wanted], default=_as_text)
    inputs, models = (tensors_in(kept[name] for name in names) for names in (call.operator.inputs, wanted))
    return torch.ops.opwright._body_gradients(text, inputs, list(grads), models)


def _as_text(value: Any) -> Any:
    """What is neither a spec nor a dtype is an open size, which this fixes."""
    return _TENSOR if isinstance(value, Spec) else value.name if isinstance(value, DType) else int(value)


def _real(text: str, tensors: Sequence[Any], grads: Sequence[Any], _: Sequence[Any]) -> list[Any]:
    name, forms, attributes, wanted = json.loads(text)
    operator, rest = declaration(FUNCTIONS[name]), iter(tensors)
    inputs = [regrouped([form], rest)[0] if isinstance(form, str | list) else form for form in forms]
    call = checked(operator, inputs, dict(zip(operator.attributes, attributes, strict=True)))
    with torch.no_grad():
        found = bodies().gradients(call, dict(zip(operator.inputs, inputs, strict=True)), grads, tuple(wanted))
    return [each.contiguous() for each in tensors_in(found.values())]


def _fake(_: str, __: Sequence[Any], ___: Sequence[Any], models: Sequence[Any]) -> list[Any]:
    return [each.new_empty(each.shape) for each in models]


_library = torch.library.Library("opwright", "FRAGMENT")
_library.define(
    "_body_gradients(str call, Tensor[] inputs, Tensor[] grads, Tensor[] wanted) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe],
)
_library.impl("_body_gradients", _real, "CompositeExplicitAutograd")
torch.library.register_fake("opwright::_body_gradients", _fake, lib=_library)
