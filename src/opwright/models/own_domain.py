"""Our operators and macros as ONNX nodes. This is a stored format: a release reads every earlier version.

A node's type is the operator's or the macro's name, and its attributes are theirs. An operator's node also has
`opwright.inputs`, the parameter that each input is for; a macro's has `opwright.results`, its outputs' types.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from opwright.core.dtypes import DType
from opwright.core.errors import DTypeError
from opwright.core.function import declaration
from opwright.core.groups import TWIN_SUFFIX
from opwright.core.operator import Operator
from opwright.core.registry import FUNCTIONS
from opwright.core.spec import Spec
from opwright.graph.building.node import DEFAULT, MACROS, STOP, Macro, Node, leaves
from opwright.graph.building.value import Value
from opwright.models.assembly import UNKNOWN, Assembly
from opwright.models.errors import ModelError
from opwright.models.from_onnx.specs import spec_of, type_of
from opwright.models.from_onnx.tensors import array_of
from opwright.models.translation import malformed_nodes_refused

NAME = "ai.opwright"
VERSION = 2
UNNAMED = "opwright.value."
"""With a number, what a saved file calls a value that has no name."""

_INPUTS, _RESULTS = "opwright.inputs", "opwright.results"


def write_node(node: Node, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    assert node.op is not None
    proto = helper.make_node(node.op.name, inputs, outputs, domain=NAME)
    if isinstance(node.op, Operator):
        parameters = [name for name, count in zip(node.op.inputs, node.counts, strict=True) for _ in range(count)]
        proto.attribute.append(helper.make_attribute(_INPUTS, parameters, attr_type=AttributeProto.STRINGS))
    else:
        proto.attribute.append(helper.make_attribute(_RESULTS, [type_of(each.spec) for each in node.outputs]))
    proto.attribute.extend(_encoded(name, value) for name, value in node.attributes.items())
    return proto


def _encoded(name: str, value: Any) -> Any:
    """ONNX's own floats are single, and it has no None, bool or long integer, so those go as types and tensors."""
    items = value if isinstance(value, tuple) else (value,)
    if value is None:
        return helper.make_attribute(name, helper.make_optional_type_proto(type_of(Spec(None, "bool"))))
    if isinstance(value, DType):
        return helper.make_attribute(name, type_of(Spec(None, value)))
    if isinstance(value, bytes):
        return helper.make_attribute(name, numpy_helper.from_array(np.frombuffer(value, np.uint8)))
    if all(type(each) is int and -(1 << 63) <= each < 1 << 63 for each in items):
        return helper.make_attribute(name, value, attr_type=AttributeProto.INTS if value == () else None)
    if type(value) is int:
        return helper.make_attribute(name, helper.make_tensor("", TensorProto.STRING, [], [hex(value).encode()]))
    if all(isinstance(each, str) for each in items):
        return helper.make_attribute(name, value)
    if {type(each) for each in items} in ({float}, {bool}):
        return helper.make_attribute(name, numpy_helper.from_array(np.array(value)))
    raise DTypeError(name, f"is {value!r}", "a number, text, bytes, a dtype, None or a tuple of one kind, to be saved")


def _decoded(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    match attribute.type:
        case AttributeProto.INT:
            return value
        case AttributeProto.INTS:
            return tuple(value)
        case AttributeProto.STRING:
            return value.decode()
        case AttributeProto.STRINGS:
            return tuple(each.decode() for each in value)
        case AttributeProto.TYPE_PROTO:
            return None if value.HasField("optional_type") else spec_of(value).dtype
        case AttributeProto.TYPE_PROTOS:
            return list(map(spec_of, value))
        case AttributeProto.TENSOR if value.data_type == TensorProto.STRING:
            return int(value.string_data[0], 16)
        case AttributeProto.TENSOR:
            array = array_of(value)
            return array.tobytes() if array.dtype == np.uint8 else tuple(array.tolist()) if array.ndim else array.item()
    raise ModelError(f"attribute {attribute.name!r}", "has a type that no saved graph has", "a file from graph.save")


def read_node(assembly: Assembly, node: Any, inputs: Sequence[Value], version: int, label: str) -> Sequence[Value]:
    specs = [UNKNOWN] * len(node.output)
    if not 1 <= version <= VERSION:
        refused = [f"version {version} of domain {NAME}, from a later release of Opwright: this one reads {VERSION}"]
    else:
        attributes = {each.name: _decoded(each) for each in node.attribute}
        parameters, specs = attributes.pop(_INPUTS, None), attributes.pop(_RESULTS, specs)
        refused = _unknown(node.op_type, parameters, attributes)
        if not refused and assembly.admits((each.dtype for each in inputs), label):
            if parameters is None:
                return assembly.add(_macro(node.op_type, inputs, specs), inputs, attributes, specs, label)
            operator = declaration(FUNCTIONS[node.op_type])
            _check_numbers(operator, parameters, attributes)
            for name, value in zip(parameters, inputs, strict=True):
                is_list = operator.inputs[name].presence == "dynamic"
                attributes[name] = (*attributes.get(name, ()), value) if is_list else value
            if version == 1 and operator.name.removesuffix(TWIN_SUFFIX) == "group_reduce":
                attributes |= _group_defaults_of_version_1(attributes)
            return list(leaves(assembly.graph.add_call(operator, attributes)))
    assembly.refuse(refused, label)
    return assembly.stand_in(node.op_type, inputs, specs)


def _group_defaults_of_version_1(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Sums and products had the values' dtype, and under `skip_nan` a group with no value gave 0.

    Gradients rest on neither, so a node that waits to compute one needs no change.
    """
    reduce = arguments.get("reduce", "sum")
    if reduce in ("sum", "prod"):
        return {"dtype": arguments["values"].dtype.name}
    return {"fill": 0} if reduce in ("mean", "min", "max", "var") and arguments.get("fill") is None else {}


class _Stored(Macro):
    """A macro whose attributes come from a file. It may first look at them in a run."""

    def __post_init__(self) -> None:
        """The macro itself keeps its name."""


@cache
def _stored(macro: Macro) -> Macro:
    return _Stored(macro.name, malformed_nodes_refused()(macro.expand))


def _macro(name: str, inputs: Sequence[Value], specs: Sequence[Spec]) -> Macro:
    if (macro := MACROS[name]) not in (STOP, DEFAULT):
        return _stored(macro)
    if [each.dtype for each in specs] != [each.dtype for each in inputs]:
        raise ModelError("the node", "has results of other dtypes than its input", "a file from graph.save")
    return macro


def _check_numbers(operator: Operator, parameters: Sequence[str], attributes: Mapping[str, Any]) -> None:
    """What an operator's function would check of the inputs that are no tensors."""
    for name, tensor in operator.inputs.items():
        given = attributes.get(name)
        if given is None:
            fits = name in parameters or tensor.presence == "optional"
        else:
            fits = name not in parameters and bool(tensor.number) and isinstance(given, int | float)
        if not fits or (parameters.count(name) > 1 and tensor.presence != "dynamic"):
            raise ModelError(f"input {name}", "is missing, repeated or of another kind", "a file from graph.save")


def _unknown(name: str, parameters: Sequence[str] | None, attributes: Mapping[str, Any]) -> list[str]:
    for module in ("opwright.graph.building.indexing", "opwright.models.from_tensorflow.table"):
        import_module(module)  # It declares macros.
    # A gradient that waits for the run names what it is the gradient of.
    needed = [name, *(each for key, each in attributes.items() if name == "gradient" and {*key.split(".")} == {"of"})]
    if missing := [each for each in needed if each not in FUNCTIONS and each not in MACROS]:
        return [f"operator {NAME}.{each}, which no imported module declares" for each in missing]
    if parameters is None:
        return []
    operator = declaration(FUNCTIONS[name])
    unknown = {*parameters, *attributes} - {*operator.inputs, *operator.attributes}
    return [f"attribute {each} of {NAME}.{name}" for each in sorted(unknown)]
