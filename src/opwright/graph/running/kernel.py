"""One launch of a loop, and the nodes that it computes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opwright.graph.building.node import Node
from opwright.graph.building.value import Value, describe
from opwright.loops import Loop
from opwright.loops.layout import Line


@dataclass(frozen=True, eq=False)
class Kernel:
    loop: Loop | None
    """None for a view: the one value that it reads, reshaped, broadcast or sliced."""
    reads: Sequence[Value]
    nodes: Sequence[Node]
    """All that it computes."""
    writes: Sequence[Value]
    lines: Sequence[Line] = ()
    """For a sliced view, where each axis starts and how it steps."""

    @property
    def is_reshape(self) -> bool:
        return self.loop is None and not self.lines and self.reads[0].size == self.writes[0].size

    @property
    def name(self) -> str:
        return " + ".join(node.op.name for node in self.nodes if node.op)

    @property
    def label(self) -> str:
        return self.nodes[-1].label

    def describe(self, names: Mapping[Value, str]) -> str:
        results = ", ".join(f"{names.get(each, '_')}: {describe(each.spec)}" for each in self.writes)
        return f"{results} = {self.name}"
