"""Cutting a long series of stages into phases, which are planned apart.

A stage ends where data decides what comes next, and then all later nodes are inferred again. So n stages in a row
would take n * n inferences. A phase has only a few stages.
"""

from collections.abc import Sequence

from opwright.graph.building.node import Node
from opwright.graph.building.value import Value

_STAGES_IN_A_PHASE = 4


def cuts(late: Sequence[Node], outputs: Sequence[Value]) -> list[list[Value]]:
    """The values that each phase but the last hands on. `late` are the nodes, in order, that wait for earlier ones."""
    waits: dict[Node, int] = {}
    for node in late:
        waits[node] = bool(node.awaits) + max((waits.get(each.node, 0) for each in node.inputs), default=0)
    phases = {node: max(count - 1, 0) // _STAGES_IN_A_PHASE for node, count in waits.items()}
    last_use: dict[Value, int] = {}
    for node, phase in phases.items():
        last_use |= {each: max(phase, last_use.get(each, 0)) for each in node.inputs}
    last = max(phases.values())
    handed: list[list[Value]] = [[] for _ in range(last)]
    for value, end in (last_use | dict.fromkeys(outputs, last)).items():
        for phase in () if value.node.is_constant else range(phases.get(value.node, 0), end):
            handed[phase].append(value)
    return handed
