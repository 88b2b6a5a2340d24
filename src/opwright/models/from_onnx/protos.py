"""Walking ONNX's nodes, with the graphs inside them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from opwright.core.text import printable
from opwright.models.errors import ModelError

_MOST_INLINED = 1_000_000
_DEEPEST = 32


def domain_of(proto: Any) -> str:
    return "" if proto.domain == "ai.onnx" else str(proto.domain)


def opsets_of(proto: Any) -> dict[str, int]:
    return {domain_of(each): each.version for each in proto.opset_import}


def label_of(node: Any) -> str:
    return printable(f"{node.op_type} node {node.name or next(iter(node.output), '')!r}")


def subgraphs(node: Any) -> list[Any]:
    return [graph for each in node.attribute for graph in ([each.g] if each.HasField("g") else each.graphs)]


def all_nodes(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def names_read(node: Any) -> list[str]:
    """Its inputs, and what its subgraphs take from the graph around them."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own |= {each.values.name for each in graph.sparse_initializer}
        own |= {name for inner in graph.node for name in inner.output}
        read = (*(name for inner in graph.node for name in names_read(inner)), *(each.name for each in graph.output))
        names += [name for name in read if name not in own]
    return list(dict.fromkeys(names))


def plain(attribute: Any) -> Any:
    """An attribute's value, in a form that a macro can keep: a tensor or a graph as its bytes."""

    def converted(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, list):
            return tuple(map(converted, value))
        return value.SerializeToString() if hasattr(value, "SerializeToString") else value

    if attribute.type == AttributeProto.UNDEFINED or attribute.ref_attr_name:
        raise ModelError(f"attribute {attribute.name!r}", "has no value of any type", "one")
    return converted(helper.get_attribute_value(attribute))


def with_attributes(nodes: Iterable[Any], given: Mapping[str, Any]) -> list[Any]:
    """A copy of a function's nodes, with the caller's attributes in the place of references to them."""
    copies = [NodeProto.FromString(node.SerializeToString()) for node in nodes]
    for node in list(all_nodes(copies)):
        for place, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[place]
    return copies


def function_key(node: Any) -> tuple[str, str, str]:
    return domain_of(node), node.op_type, node.overload


def local_functions(model: Any) -> dict[tuple[str, str, str], Any]:
    """The model's own functions, once it is known that inlining them ends soon."""
    functions = {(domain_of(each), each.name, each.overload): each for each in model.functions}
    counts: dict[tuple[str, str, str], int] = {}

    def inlined(nodes: Iterable[Any], depth: int) -> int:
        if depth > _DEEPEST:
            raise ModelError("the model's functions", "call themselves, or nest deeply", f"at most {_DEEPEST} levels")
        called = [key for key in map(function_key, all_nodes(nodes)) if key in functions]
        for key in called:
            if key not in counts:
                counts[key] = len(list(all_nodes(functions[key].node))) + inlined(functions[key].node, depth + 1)
        return sum(counts[key] for key in called)

    if (count := inlined(model.graph.node, 0)) > _MOST_INLINED:
        raise ModelError("the model's functions", f"expand to {count} nodes", f"at most {_MOST_INLINED}")
    return functions
