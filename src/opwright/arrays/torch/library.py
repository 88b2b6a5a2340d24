"""Each operator as `torch.ops.opwright.<name>`, with its fake kernel, gradient and batching rule.

Every parameter is positional there. An input that may be a number takes two places: a tensor and a scalar.
"""

import re
from collections.abc import Sequence
from functools import cache, partial
from itertools import takewhile
from typing import Any

import torch

from opwright.arrays.torch import autocast, autograd, kernels, plans
from opwright.arrays.torch.calls import checked, filler, regrouped, results_of, returned, tensors_in
from opwright.arrays.torch_dtypes import torch_dtype
from opwright.core import registry
from opwright.core.attributes import Attribute
from opwright.core.errors import ShapeError
from opwright.core.function import declaration
from opwright.core.groups import TWIN_SUFFIX, extra_names
from opwright.core.open_sizes import SIZE_ATTRIBUTES
from opwright.core.operator import Operator
from opwright.core.parameters import Input
from opwright.core.transforms import batch_shape, batched_attributes
from opwright.ops import builtin_functions

_TENSOR_TYPES = {"required": "Tensor", "optional": "Tensor?", "dynamic": "Tensor[]"}
_ATTRIBUTE_TYPES = {"int": "int", "float": "Scalar", "bool": "bool", "str": "str", "ints": "int[]", "dtype": "str"}
# No type of a schema is either one number or several, so those go as their text.
_ATTRIBUTE_TYPES["floats"] = "str"

_READ_LENGTHS = ("group_matmul", "_group_outer")
"""They fetch the groups' lengths from the card."""

_libraries: dict[str, Any] = {}


def normalised(attribute: Attribute, value: Any) -> Any:
    return attribute.normalise(value if _may_be_open(attribute) else concrete(value))


def _may_be_open(attribute: Attribute) -> bool:
    return attribute.name in SIZE_ATTRIBUTES and attribute.kind in ("int", "ints")


def concrete(value: Any) -> Any:
    """A value in Python's own terms. A symbolic number is fixed at its present value."""
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if isinstance(value, tuple | list):
        return tuple(map(concrete, value))
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value


@cache
def _optional(operator: Operator) -> list[str]:
    """The last attributes, if they are off by default. So an exported model outlives the adding of such a one."""

    def is_off(name: str) -> bool:
        default = operator.attributes[name].default
        return default is None or default is False

    return list(takewhile(is_off, reversed(list(operator.attributes))))


def _schema(operator: Operator) -> str:
    parameters = [
        f"Tensor? {name}, Scalar? {name}_number" if each.number else f"{_TENSOR_TYPES[each.presence]} {name}"
        for name, each in operator.inputs.items()
    ]
    for name, attribute in operator.attributes.items():
        default = f"={attribute.default}" * (name in _optional(operator))
        kind = _ATTRIBUTE_TYPES[attribute.kind]
        kind = kind.replace("int", "SymInt") if _may_be_open(attribute) else kind
        parameters.append(f"{kind}{'?' * attribute.nullable} {name}{default}")
    results = ", ".join(_TENSOR_TYPES[output.presence] for output in operator.outputs.values())
    return f"({', '.join(parameters)}) -> {results if len(operator.outputs) == 1 else f'({results})'}"


def positional(operator: Operator, inputs: Sequence[Any], attributes: dict[str, Any]) -> list[Any]:
    """A call's arguments in the order of the schema."""
    places: list[Any] = []
    for (name, declared), value in zip(operator.inputs.items(), inputs, strict=True):
        if declared.number:
            places += [value, None] if isinstance(value, torch.Tensor) else [None, _scalar(name, value)]
        else:
            places.append(list(value) if isinstance(value, tuple) else value)
    for name, attribute in operator.attributes.items():
        if (given := attributes[name]) is not None and attribute.kind in ("floats", "dtype"):
            given = repr(given) if attribute.kind == "floats" else given.name
        places.append(_scalar(name, given))
    return places


def _scalar(name: str, value: Any) -> Any:
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ShapeError(name, "is past 64 bits", "a number that PyTorch's dispatcher can pass")
    return value


def _inputs(operator: Operator, places: Sequence[Any]) -> tuple[Any, ...]:
    rest, inputs = iter(places), []
    for declared in operator.inputs.values():
        value, number = next(rest), next(rest) if declared.number else None
        inputs.append(concrete(number) if value is None else tuple(value) if isinstance(value, list) else value)
    return tuple(inputs)


def _read(attribute: Attribute, value: Any) -> Any:
    if attribute.kind != "floats" or not isinstance(value, str):
        return value
    numbers = tuple(map(float, re.findall(r"[^(), ]+", value)))
    return numbers if value.startswith("(") else numbers[0]


def _parsed(operator: Operator, places: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The reverse of `positional`. The dispatcher leaves out the last arguments if they equal their defaults."""
    declared = list(operator.attributes.values())
    values = places[sum(1 + bool(each.number) for each in operator.inputs.values()) :]
    given = zip(declared, [*values, *(each.default for each in declared[len(values) :])], strict=True)
    return _inputs(operator, places), {each.name: normalised(each, _read(each, value)) for each, value in given}


def _with_sequences(kind: type, operator: Operator, result: Any) -> Any:
    return returned([each if isinstance(each, torch.Tensor) else kind(each) for each in results_of(operator, result)])


def dispatch(operator: Operator, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
    result = _entry(operator, inputs)(*positional(operator, inputs, attributes))
    return _with_sequences(tuple, operator, result)


def _real(operator: Operator, *places: Any) -> Any:
    inputs, attributes = _parsed(operator, places)
    return _with_sequences(list, operator, plans.below_autograd(operator)(*inputs, **attributes))


def _fake(operator: Operator, *places: Any) -> Any:
    inputs, attributes = _parsed(operator, places)
    call, model = checked(operator, inputs, attributes), tensors_in(inputs)[0]
    kernels.device_of(tensors_in(inputs))
    unknown = torch.library.get_ctx().new_dynamic_size() if call.sized_by_data else None
    outputs = [
        model.new_empty([unknown if size is None else size for size in spec.sizes], dtype=torch_dtype(spec.dtype))
        for spec in call.outputs
    ]
    return _with_sequences(list, operator, call.structured(outputs))


def _differentiable(operator: Operator, keys: Any, *places: Any) -> Any:
    """The entry's kernel for autograd. The one that `register_autograd` makes would drop tangents in silence."""

    def below(places: Sequence[Any]) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            entry = _entry(operator, _inputs(operator, places))
            return entry.redispatch(keys & torch._C._after_autograd_keyset, *places)

    tensors = tensors_in(places)
    if not autograd.is_followed(tensors):
        return below(places)
    inputs, attributes = _parsed(operator, places)
    fill = filler(inputs)
    result = autograd.run_in_dispatcher(
        checked(operator, inputs, attributes),
        tensors,
        lambda tensors: results_of(operator, below(positional(operator, fill(tensors), attributes))),
    )
    return _with_sequences(list, operator, result)


def _autocasting(operator: Operator, key: str, *places: Any) -> Any:
    inputs, attributes = _parsed(operator, places)
    inputs = autocast.cast(operator, inputs)
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))):
        return _entry(operator, inputs)(*positional(operator, inputs, attributes))


def _batched(operator: Operator, info: Any, dims: Sequence[Any], *places: Any) -> tuple[Any, Any]:
    (inputs, attributes), size = _parsed(operator, places), info.batch_size
    axes = {
        name: each if isinstance(value, tuple) else (each,) * isinstance(value, torch.Tensor)
        for name, value, each in zip(operator.inputs, inputs, _inputs(operator, dims), strict=True)
    }

    def over(change: Any) -> list[Any]:
        """The inputs with `change(name, tensor, its batch axis)` in place of each tensor."""
        changed = []
        for name, value in zip(operator.inputs, inputs, strict=True):
            tensors = [change(name, *pair) for pair in zip(tensors_in([value]), axes[name], strict=True)]
            changed.append(regrouped([value], tensors)[0] if tensors else value)
        return changed

    def like_one_item(_: str, tensor: Any, axis: int | None) -> Any:
        return tensor if axis is None else tensor.new_empty(()).expand(tensor.movedim(axis, 0).shape[1:])

    def batch_first(name: str, tensor: Any, axis: int | None) -> Any:
        if axis is not None:
            return (moved := tensor.movedim(axis, 0)).reshape(batch_shape(call, moved.shape))
        return tensor.expand(size, *tensor.shape) if name in (operator.batched or mapped) else tensor

    call = checked(operator, over(like_one_item), attributes)
    if call.sized_by_data:
        raise ShapeError("the result", "has a size that depends on the data", "a call outside vmap")
    mapped = [name for name, each in axes.items() if any(axis is not None for axis in each)]
    if (whole := batched_attributes(call, mapped, size)) is not None:
        result = dispatch(operator, over(batch_first), whole)
    else:
        items = [
            dispatch(
                operator, over(lambda _, x, axis, item=item: x if axis is None else x.select(axis, item)), attributes
            )
            for item in range(size)
        ]
        columns, model = [tensors_in(results_of(operator, item)) for item in items], tensors_in(inputs)[0]
        outputs = [
            torch.stack([row[place] for row in columns])
            if size
            else model.new_empty((0, *spec.sizes), dtype=torch_dtype(spec.dtype))
            for place, spec in enumerate(call.outputs)
        ]
        result = call.structured(outputs)
    return _with_sequences(list, operator, result), 0


def _holds_indices(tensor: Input) -> bool:
    """Integers for which not every value will do. Checking them waits for the card, which no CUDA graph can do."""
    return bool(tensor.draw) and not tensor.number and all(each.kind != "float" for each in tensor.dtype.choices)


@cache
def _sortable(operator: Operator) -> list[str]:
    """The inputs of a twin that may come with their sort, and are then not checked."""
    return [name for name in operator.inputs if extra_names(name)[1] in operator.inputs]


def _overloads(operator: Operator) -> dict[str, bool]:
    """Whether each waits. A twin has a `Groups` for at least one of its sortable inputs, and "mixed" for just some."""
    waits = any(_holds_indices(each) for name, each in operator.inputs.items() if name not in _sortable(operator))
    waits = waits or operator.name.removesuffix(TWIN_SUFFIX) in _READ_LENGTHS
    return {"": waits} | ({".mixed": True} if len(_sortable(operator)) > 1 else {})


def _entry(operator: Operator, inputs: Sequence[Any]) -> Any:
    packet, given = getattr(torch.ops.opwright, operator.name), dict(zip(operator.inputs, inputs, strict=True))
    unsorted = [name for name in _sortable(operator) if given[extra_names(name)[1]] is None]
    return packet.mixed if unsorted and len(_sortable(operator)) > 1 else packet.default


def _register(function: Any) -> None:
    operator = declaration(function)
    if earlier := _libraries.pop(operator.name, None):
        earlier._destroy()
    library = _libraries[operator.name] = torch.library.Library("opwright", "FRAGMENT")
    for overload, waits in _overloads(operator).items():
        name = operator.name + overload
        tags = [torch.Tag.pt2_compliant_tag, *[torch.Tag.cudagraph_unsafe] * waits]
        library.define(name + _schema(operator), tags=tags)
        for device in ("CPU", "CUDA"):
            library.impl(name, partial(_real, operator), device)
            library.impl(name, partial(_autocasting, operator, f"Autocast{device}"), f"Autocast{device}")
        torch.library.register_fake(f"opwright::{name}", partial(_fake, operator), lib=library)
        library.impl(name, partial(_differentiable, operator), "Autograd", with_keyset=True)
        torch.library.register_vmap(f"opwright::{name}", partial(_batched, operator), lib=library)


builtin_functions()
registry.watch(_register)
