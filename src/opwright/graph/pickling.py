"""A graph as plain data, for pickle and copy. The nodes are a flat list, so a long chain needs no deep stack."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opwright.core.errors import ShapeError
from opwright.core.function import declaration
from opwright.core.groups import TWIN_SUFFIX
from opwright.core.operator import Operator
from opwright.core.parameters import Array
from opwright.core.registry import FUNCTIONS
from opwright.core.spec import Spec
from opwright.graph.building.node import MACROS, Macro, Node, arguments_of, without_repeats

if TYPE_CHECKING:
    from opwright.graph.graph import Graph

Place = tuple[int, int]
"""A node's number, and which of its outputs is meant."""


class _Reference(NamedTuple):
    """An operator or a macro goes by name, as a function does."""

    module: str
    name: str
    is_macro: bool

    @classmethod
    def to(cls, op: Operator | Macro) -> "_Reference":
        if isinstance(op, Macro):
            return cls(op.module or op.expand.__module__, op.name, True)
        return cls(FUNCTIONS[op.name.removesuffix(TWIN_SUFFIX)].__module__, op.name, False)

    def found(self) -> Operator | Macro:
        import_module(self.module)
        if self.name not in (MACROS if self.is_macro else FUNCTIONS):
            raise ShapeError("the graph", f"has operator {self.name}", f"one that importing {self.module} declares")
        return MACROS[self.name] if self.is_macro else declaration(FUNCTIONS[self.name])


class _Record(NamedTuple):
    op: _Reference | None
    inputs: list[Place]
    counts: tuple[int, ...]
    attributes: dict[str, Any]
    label: str
    is_constant: bool
    awaits: list[Place]
    outputs: list[Spec]
    array: Array | None
    """A constant, without its repeats. What was folded from constants is computed again."""


class State(NamedTuple):
    nodes: list[_Record]
    inputs: dict[str, Place]
    names: dict[str, Place]
    outputs: dict[str, Place]


def state_of(graph: "Graph") -> State:
    tables = ({name: x.place for name, x in each.items()} for each in (graph.inputs, graph.names, graph.outputs))
    with graph.lock:
        return State(list(map(_record, graph.nodes)), *tables)


def _record(node: Node) -> _Record:
    op, array = None if node.op is None else _Reference.to(node.op), None
    if op is None and node.contents:
        array = without_repeats(node.contents[0])
    inputs, awaits = ([each.place for each in values] for values in (node.inputs, node.awaits))
    outputs = [each.spec for each in node.outputs]
    return _Record(op, inputs, node.counts, node.attributes, node.label, node.is_constant, awaits, outputs, array)


def restored(kind: type["Graph"], state: State) -> "Graph":
    graph = kind()
    graph.merges = False  # A loaded model may have equal nodes.
    for record in state.nodes:
        inputs, awaits = (tuple(map(graph.value_at, places)) for places in (record.inputs, record.awaits))
        op = None if record.op is None else record.op.found()
        node = Node(op, inputs, record.counts, dict(record.attributes), record.label)
        node.is_constant, node.awaits = record.is_constant, awaits
        if isinstance(op, Operator):
            node.call = op.check(arguments_of(op, [each.spec for each in inputs], node.counts, node.attributes))
        if record.array is not None:
            node.contents = [np.broadcast_to(record.array, record.outputs[0].sizes)]
        graph.append(node, record.outputs)
    graph.merges = True
    for table, places in zip((graph.inputs, graph.names, graph.outputs), state[1:], strict=True):
        table.update((name, graph.value_at(place)) for name, place in places.items())
    return graph
