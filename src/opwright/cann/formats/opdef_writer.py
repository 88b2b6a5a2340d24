"""Writes `OpDef` classes."""

from collections.abc import Sequence

from opwright.cann.formats.cpp_text import brace_list, write_builds
from opwright.cann.formats.values import write_value
from opwright.cann.model import Definition, Extras, Tensor
from opwright.cann.vocabulary import camel_case, find_layout, spell_dtype

# For each builder method, the list that it sets and whether that list is free.
LIST_METHODS = {
    "DataType": ("dtypes", False),
    "DataTypeList": ("dtypes", True),
    "Format": ("layouts", False),
    "FormatList": ("layouts", True),
    "UnknownShapeFormat": ("unknown_shape_layouts", False),
}
_METHODS = {meaning: method for method, meaning in LIST_METHODS.items()}
_INDENT = " " * 8


def write(definitions: Sequence[Definition]) -> str:
    lines = ['#include "register/op_def_registry.h"', "", "namespace ops {"]
    for definition in definitions:
        op = definition.op
        lines += [f"class {op} : public OpDef {{", "public:", f"    explicit {op}(const char* name) : OpDef(name)"]
        lines += ["    {", *write_builds(definition, _statements), "    }", "};", "", f"OP_ADD({op});", ""]
    return "\n".join([*lines[:-1], "}  // namespace ops", ""])


def _quoted(text: str) -> str:
    return write_value(text, "string")


def _calls(extras: Extras) -> list[str]:
    return [f"{method}({arguments})" for method, arguments in extras]


def _tensor_statements(owner: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[str]:
    statements = []
    for side, tensor in [*(("Input", t) for t in inputs), *(("Output", t) for t in outputs)]:
        calls = [f"{owner}{side}({_quoted(tensor.name)})", f"ParamType({tensor.presence.upper()})"]
        for name, values in tensor.lists.items():
            if name not in tensor.copied:
                method = _METHODS[name, name in tensor.free]
                if name == "dtypes":
                    words = [spell_dtype(value, "opdef") for value in values]
                else:
                    words = [f"ge::FORMAT_{value}" if find_layout(value) else value for value in values]
                calls.append(f"{method}({brace_list(words, len(f'{_INDENT}    .{method}('))})")
        statements.append(f"\n{_INDENT}    .".join(calls + _calls(tensor.extras)))
    return statements


def _statements(definition: Definition) -> list[str]:
    statements = _tensor_statements("this->", definition.inputs, definition.outputs)
    for attr in definition.attrs:
        default = "" if attr.default is None else write_value(attr.default, attr.type, namespace="ge::")
        calls = [f"this->Attr({_quoted(attr.name)})", f"AttrType({'REQUIRED' if attr.required else 'OPTIONAL'})"]
        typed = [f"{camel_case(attr.type)}({default})"] if attr.type else []
        statements.append(".".join(calls + typed + _calls(attr.extras)))
    statements += [f"this->{call}" for call in _calls(definition.extras)]
    for number, config in enumerate(definition.configs):
        arguments = _quoted(config.soc)
        if config.extras is not None:
            name = f"config{number}"
            statements += [f"OpAICoreConfig {name}", *_tensor_statements(f"{name}.", config.inputs, config.outputs)]
            statements += [f"{name}.{call}" for call in _calls(config.extras)]
            arguments += f", {name}"
        statements.append(f"this->AICore().AddConfig({arguments})")
    return [f"{_INDENT}{statement};" for statement in statements]
