"""A graph as text and as a drawing."""

import reprlib
import shutil
import subprocess
from typing import TYPE_CHECKING, Any

from opwright.core.operator import Operator
from opwright.graph.building.builder import numbered
from opwright.graph.building.node import Node, ancestry, arguments_of
from opwright.graph.building.value import Value, describe

if TYPE_CHECKING:
    from opwright.graph.graph import Graph

# Graphviz takes minutes to lay out more.
_MOST_DRAWN = 500


def names_in(graph: "Graph") -> dict[Value, str]:
    """Each value's name. A model's names may hold anything, so those that would not print are quoted."""
    given = {value: name for name, value in [*reversed(graph.names.items()), *reversed(graph.outputs.items())]}
    given |= {value: name for name, value in graph.inputs.items()}
    names = {value: given.get(value) or numbered(value) for node in graph.nodes for value in node.outputs}
    return {value: name if name.isprintable() else repr(name) for value, name in names.items()}


def _shown(graph: "Graph") -> list[Node]:
    return ancestry([*graph.names.values()]) if graph.outputs else graph.nodes


def _operation(node: Node, inputs: list[str]) -> str:
    if node.op is None:
        contents = node.contents and node.contents[0]
        small = contents is not None and contents.size <= 8  # type: ignore[union-attr]
        return "input" if node.is_input else f"constant {contents.tolist()}" if small else "constant"  # type: ignore[union-attr]
    if not isinstance(node.op, Operator):
        settings = [f"{name}={reprlib.repr(value)}" for name, value in node.attributes.items()]
        return f"{node.op.name}({', '.join([*inputs, *settings])})"
    arguments = arguments_of(node.op, inputs, node.counts, node.attributes)
    parts = [_argument(arguments[name]) for name in node.op.inputs]
    for name, attribute in node.op.attributes.items():
        if attribute.required or arguments[name] != attribute.normalise(attribute.default):
            parts.append(f"{name}={arguments[name]!r}")
    return f"{node.op.name}({', '.join(parts)})"


def _argument(given: Any) -> str:
    return f"[{', '.join(given)}]" if isinstance(given, tuple) else str(given)


def as_text(graph: "Graph") -> str:
    names = names_in(graph)
    lines = [
        ", ".join(f"{names[each]}: {describe(each.spec)}" for each in node.outputs)
        + f" = {_operation(node, [names[each] for each in node.inputs])}"
        for node in _shown(graph)
    ]
    returned = ", ".join(names[value] for value in graph.outputs.values())
    return "\n".join([*lines, *[f"return {returned}"] * bool(returned)])


def _quoted(*lines: str) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def as_dot(graph: "Graph") -> str:
    names, outputs = names_in(graph), set(graph.outputs.values())
    lines = ["digraph {", '  node [shape=box, style=rounded, fontname="Helvetica", fontsize=11];']
    for node in _shown(graph):
        results = [f"{names[each]}: {describe(each.spec)}" for each in node.outputs]
        label = _quoted(_operation(node, [names[each] for each in node.inputs]), *results[:4])
        style = ", style=filled" if node.is_input else ", style=dashed" if node.op is None else ""
        lines.append(
            f"  n{node.number} [label={label}{style}{', peripheries=2' * (not outputs.isdisjoint(node.outputs))}];"
        )
        lines += [f"  n{source} -> n{node.number};" for source in dict.fromkeys(x.node.number for x in node.inputs)]
    return "\n".join([*lines, "}", ""])


def for_notebook(graph: "Graph") -> dict[str, str]:
    """Text and DOT, and a picture too if Graphviz is installed."""
    source = as_dot(graph)
    bundle = {"text/plain": as_text(graph), "text/vnd.graphviz": source}
    if (program := shutil.which("dot")) and len(_shown(graph)) <= _MOST_DRAWN:
        drawn = subprocess.run([program, "-Tsvg"], input=source, capture_output=True, encoding="utf-8", check=True)
        bundle["image/svg+xml"] = drawn.stdout
    return bundle
