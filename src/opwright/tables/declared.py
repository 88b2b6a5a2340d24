"""Binding a row to an operator just as it is declared: inputs in order, OpParam as attributes."""

import json
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opwright.cann.catalog import Foreign, entry
from opwright.cann.vocabulary import DTYPES_BY_NUMBER, find_dtype
from opwright.core.attributes import Attribute
from opwright.core.errors import ShapeError
from opwright.core.function import declaration
from opwright.core.operator import Operator
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.tables.binding import Binding, named_parameters
from opwright.tables.errors import Malformed, Unsupported
from opwright.tables.row import Row
from opwright.testing.data import draw_input
from opwright.testing.judge import judge


def bind_declared(function: Callable[..., Any], row: Row) -> Binding:
    operator = declaration(function)
    attributes = _attributes(operator, row)
    owners = _owners(operator, len(row.inputs))
    # ATB has no rank 0, so its tables give a scalar the shape 1.
    specs = [
        Spec((), tensor.spec.dtype) if operator.inputs[owner].number and tensor.spec.shape == (1,) else tensor.spec
        for owner, tensor in zip(owners, row.inputs, strict=True)
    ]

    def grouped(tensors: Sequence[Any]) -> dict[str, Any]:
        groups = {
            name: tuple(tensor for owner, tensor in zip(owners, tensors, strict=True) if owner == name)
            for name in operator.inputs
        }
        return {
            name: group if operator.inputs[name].presence == "dynamic" else next(iter(group), None)
            for name, group in groups.items()
        }

    def arguments(arrays: Sequence[Array]) -> list[Any]:
        return list(grouped([array.reshape(spec.sizes) for array, spec in zip(arrays, specs, strict=True)]).values())

    call = operator.check(grouped(specs) | attributes)

    def customize(rng: np.random.Generator, position: int) -> Array | None:
        owner = owners[position]
        if operator.inputs[owner].draw is None:
            return None
        drawn = draw_input(rng, call, owner)
        array: Array = drawn[position - owners.index(owner)] if isinstance(drawn, tuple) else drawn
        return array

    return Binding(
        call,
        customize,
        run=lambda arrays: function(*arguments(arrays), **attributes),
        judge=lambda arrays, result: judge(call, arguments(arrays), result),
    )


def _owners(operator: Operator, count: int) -> list[str]:
    """The input that each of the row's tensors belongs to. Optional inputs fill up first, then a dynamic one."""
    presences = [tensor.presence for tensor in operator.inputs.values()]
    if presences.count("dynamic") > 1:
        raise Unsupported("InNum", f"cannot say how the tensors divide among {operator.name}'s dynamic inputs")
    spare = count - (len(presences) - presences.count("optional"))
    if spare < 0 or (spare > presences.count("optional") and "dynamic" not in presences):
        raise ShapeError("InNum", f"is {count}", f"the inputs {', '.join(operator.inputs)}")
    given = [name for name, tensor in operator.inputs.items() if tensor.presence == "optional"][:spare]
    return [
        name
        for name, tensor in operator.inputs.items()
        for _ in range({"required": 1, "optional": name in given, "dynamic": 1 + spare - len(given)}[tensor.presence])
    ]


def _attributes(operator: Operator, row: Row) -> dict[str, Any]:
    foreign = entry(operator.name).foreign
    parameters = named_parameters(row, [*operator.attributes, *foreign])
    for name in filter(parameters.__contains__, foreign):
        _check_foreign(name, foreign[name], parameters.pop(name), row)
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
