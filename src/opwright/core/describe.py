"""A declaration in words, for the command line and the reference page."""

from opwright.core.operator import Operator
from opwright.core.parameters import DTypeVar


def call_form(operator: Operator) -> str:
    """The signature without its annotations."""
    signature = operator.public_signature or operator.signature
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return f"{operator.name}{signature.replace(parameters=bare, return_annotation=signature.empty)}"


def parameter_rows(operator: Operator) -> list[tuple[str, str, str]]:
    """(name, role, what it takes) for each input, attribute and output."""
    rows = []
    first: dict[DTypeVar, str] = {}
    for name, tensor in operator.tensors.items():
        variable = tensor.dtype
        model = first.setdefault(variable, name if variable.rule else variable.attribute or name)
        takes = str(variable) if model == name else f"as {model}"
        role = "input" if name in operator.inputs else "output"
        if role == "input" and operator.inputs[name].number:
            takes += ", or a number"
        rows.append((name, role if tensor.presence == "required" else f"{tensor.presence} {role}", takes))
    attributes = [(name, "attribute", attribute.expected) for name, attribute in operator.attributes.items()]
    return [*rows[: len(operator.inputs)], *attributes, *rows[len(operator.inputs) :]]
