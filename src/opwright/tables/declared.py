"""Binding a row to an operator just as it is declared: inputs in order, OpParam as attributes."""

import json
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from opwright.cann.catalog import Foreign, entry
from opwright.cann.vocabulary import DTYPES_BY_NUMBER, find_dtype
from opwright.core.attributes import Attribute
from opwright.core.errors import ShapeError
from opwright.core.function import declaration
from opwright.core.operator import Operator
from opwright.core.spec import Spec
from opwright.tables.binding import Binding, bind_call, named_parameters
from opwright.tables.errors import Malformed, Unsupported
from opwright.tables.row import Row


def bind_declared(function: Callable[..., Any], row: Row) -> Binding:
    operator = declaration(function)
    foreign = entry(operator.name).foreign
    stand_ins = [name for name, tensor in operator.inputs.items() if tensor.number or tensor.presence == "optional"]
    parameters = named_parameters(row.parameters, [*operator.attributes, *foreign, *stand_ins])
    for name in filter(parameters.__contains__, foreign):
        _check_foreign(name, foreign[name], parameters.pop(name), row)
    constants = {name: _constant(operator, name, parameters.pop(name)) for name in stand_ins if name in parameters}
    attributes = _attributes(operator, parameters, row)
    owners = _owners(operator, constants, len(row.inputs))

    def arrange(tensors: Sequence[Any]) -> list[Any]:
        groups: dict[str, list[Any]] = {name: [] for name in operator.inputs}
        for owner, tensor in zip(owners, tensors, strict=True):
            groups[owner].append(tensor)
        return [
            tuple(group) if operator.inputs[name].presence == "dynamic" else next(iter(group), constants.get(name))
            for name, group in groups.items()
        ]

    try:
        return bind_call(function, row.specs, arrange, **attributes)
    except ShapeError:
        # ATB has no rank 0, so its tables give a scalar the shape 1.
        specs = [
            Spec((), spec.dtype) if operator.inputs[owner].number and spec.shape == (1,) else spec
            for owner, spec in zip(owners, row.specs, strict=True)
        ]
        return bind_call(function, specs, arrange, **attributes)


def _constant(operator: Operator, name: str, value: Any) -> float | None:
    """What OpParam gives in place of a tensor: a number, or null for an input that is left out."""
    tensor = operator.inputs[name]
    if value is None and tensor.presence == "optional":
        return None
    if tensor.number and isinstance(value, int | float):
        return value
    raise Unsupported(
        "OpParam", f"has {name} {reprlib.repr(value)}; expected {'a number' if tensor.number else 'null'}"
    )


def _owners(operator: Operator, constants: Collection[str], count: int) -> list[str]:
    inputs = {name: tensor.presence for name, tensor in operator.inputs.items() if name not in constants}
    owners = owners_of(operator.name, inputs, count)
    typed = {operator.inputs[name].dtype for name in owners}
    for name in constants:
        if operator.inputs[name].number and operator.inputs[name].dtype not in typed:
            raise Unsupported("OpParam", f"gives {name} as a number, but no tensor of the row says of what dtype")
    return owners


def owners_of(operator: str, inputs: Mapping[str, str], count: int) -> list[str]:
    """The input that each tensor belongs to, by their presences. Optional ones fill up first, then a dynamic one."""
    presences = list(inputs.values())
    if presences.count("dynamic") > 1:
        raise Unsupported("InNum", f"cannot say how the tensors divide among {operator}'s dynamic inputs")
    spare = count - (len(presences) - presences.count("optional"))
    if spare < 0 or (spare > presences.count("optional") and "dynamic" not in presences):
        raise ShapeError("InNum", f"is {count}", f"the inputs {', '.join(inputs)}")
    given = [name for name, presence in inputs.items() if presence == "optional"][:spare]
    return [
        name
        for name, presence in inputs.items()
        for _ in range({"required": 1, "optional": name in given, "dynamic": 1 + spare - len(given)}[presence])
    ]


def _attributes(operator: Operator, parameters: dict[str, Any], row: Row) -> dict[str, Any]:
    attributes = {name: _translated(operator.attributes[name], value) for name, value in parameters.items()}
    layouts = [tensor.layout or "ND" for tensor in row.inputs]
    allowed = {"ND"}
    if "format" in operator.attributes and layouts and (layout := layouts[0]) != "ND":
        if attributes.setdefault("format", layout) != layout:
            raise Malformed("InFormat", f"is {layout}, but OpParam gives another format")
        allowed.add(layout)
    for column, stated in (("InFormat", layouts), ("OutFormat", row.outputs.layouts)):
        if other := [layout for layout in stated if layout not in allowed]:
            raise Unsupported(column, f"has {other[0]}; expected {' or '.join(sorted(allowed))}")
    return attributes


def _check_foreign(name: str, attribute: Foreign, value: Any, row: Row) -> None:
    if not attribute.admits(value):
        raise Unsupported("OpParam", f"has {name} {reprlib.repr(value)}; expected {json.dumps(attribute.default)}")
    if attribute.serves == "input count" and value != len(row.inputs):
        raise ShapeError(name, f"is {reprlib.repr(value)}", f"{len(row.inputs)}, the number of inputs")


def _translated(attribute: Attribute, value: Any) -> Any:
    """A value as CANN writes it, in our spelling. Anything else is left for the operator to refuse."""
    if attribute.kind == "dtype" and type(value) is int and value in DTYPES_BY_NUMBER:
        return DTYPES_BY_NUMBER[value].name
    if not isinstance(value, str):
        return value
    if attribute.kind == "dtype":
        return find_dtype(value) or value
    return next((choice for choice in attribute.choices if choice.lower() == value.lower()), value)
