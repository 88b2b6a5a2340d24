"""One launch of a loop, and the nodes that it computes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opwright.core.errors import OpError
from opwright.graph.building.node import Argument, Node
from opwright.graph.building.value import Value, describe
from opwright.loops import Loop
from opwright.loops.layout import Line


@dataclass(frozen=True, eq=False)
class Origin:
    """What a kernel's errors say of where they arose. It keeps no graph alive."""

    name: str
    label: str
    passed_on: Mapping[str, Argument]

    def mark(self, error: OpError) -> None:
        error.operator, error.where = self.name, self.label
        if error.argument in self.passed_on:
            error.rename(*self.passed_on[error.argument])


@dataclass(frozen=True, eq=False)
class Kernel:
    loop: Loop | None
    """None for a view: the one value that it reads, reshaped, broadcast, sliced or transposed."""
    reads: Sequence[Value]
    nodes: Sequence[Node]
    """All that it computes."""
    writes: Sequence[Value]
    lines: Sequence[Line] = ()
    """For a sliced or transposed view: which of the source's axes each axis follows, from where and by what step."""

    @property
    def is_reshape(self) -> bool:
        return self.loop is None and not self.lines and self.reads[0].size == self.writes[0].size

    @property
    def name(self) -> str:
        return " + ".join(node.op.name for node in self.nodes if node.op)

    @property
    def origin(self) -> Origin:
        """An input's name stands for a caller's argument only if all the nodes that have such an input agree."""
        passed_on = {name: argument for node in self.nodes for name, argument in node.passed_on.items()}
        for node in self.nodes:
            for name in node.call.operator.inputs if node.call else ():
                if passed_on.get(name) != node.passed_on.get(name):
                    passed_on.pop(name, None)
        return Origin(self.name, self.nodes[-1].label, passed_on)

    def describe(self, names: Mapping[Value, str]) -> str:
        results = ", ".join(f"{names.get(each, '_')}: {describe(each.spec)}" for each in self.writes)
        return f"{results} = {self.name}"
