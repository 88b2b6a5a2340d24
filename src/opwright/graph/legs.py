"""Cutting a long series of stages into legs.

A stage replays all that comes after it, so n stages in a row would take n * n replays. A leg has only a few.
"""

from collections.abc import Sequence

from opwright.graph.node import Node
from opwright.graph.value import Value

_STAGES_IN_A_LEG = 4


def cuts(late: Sequence[Node], outputs: Sequence[Value]) -> list[list[Value]]:
    """The values that each leg but the last hands on. `late` are the nodes, in order, that wait for earlier ones."""
    waits: dict[Node, int] = {}
    for node in late:
        waits[node] = bool(node.awaits) + max((waits.get(each.node, 0) for each in node.inputs), default=0)
    legs = {node: max(count - 1, 0) // _STAGES_IN_A_LEG for node, count in waits.items()}
    last_use: dict[Value, int] = {}
    for node, leg in legs.items():
        last_use |= {each: max(leg, last_use.get(each, 0)) for each in node.inputs}
    last = max(legs.values())
    handed: list[list[Value]] = [[] for _ in range(last)]
    for value, end in (last_use | dict.fromkeys(outputs, last)).items():
        for leg in () if value.node.is_constant else range(legs.get(value.node, 0), end):
            handed[leg].append(value)
    return handed
