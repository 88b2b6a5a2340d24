"""Finding the maxima that only keep exponentials in range, as in a softmax. Their gradients add up to 0."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opwright.graph.building.node import Node
from opwright.graph.building.value import Value


class _Effect(NamedTuple):
    """When the maximum grows by d, a value grows by `times` * d, or else is scaled by the exponential of that."""

    scales: bool
    times: int


# For each operator, whether the effects that it takes and gives are scalings, and the sign of each operand's.
_RULES = {
    "add": (False, False, (1, 1)),
    "subtract": (False, False, (1, -1)),
    "multiply": (True, True, (1, 1)),
    "divide": (True, True, (1, -1)),
    "exp": (False, True, (1,)),
    "log": (True, False, (1,)),
    "sum": (True, True, (1,)),
    "mean": (True, True, (1,)),
}


def idle_shifts(nodes: Sequence[Node], targets: Collection[Value]) -> set[Node]:
    """Those among the nodes on which no target depends but by rounding."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        for value in node.inputs:
            readers[value].append(node)
    peaks = (node for node in nodes if node.op and node.op.name == "max" and node.attributes.get("keepdims"))
    return {peak for peak in peaks if _cancels(peak, readers, set(targets))}


def _cancels(peak: Node, readers: Mapping[Value, Sequence[Node]], targets: set[Value]) -> bool:
    effects, pending, queued = dict[Value, _Effect](), [(peak.number, peak)], {peak}
    while pending:
        _, node = heapq.heappop(pending)
        if (effect := _Effect(False, 1) if node is peak else _effect(node, effects, peak)) is None:
            return False
        if effect.times:
            effects[node.outputs[0]] = effect
            for reader in set(readers[node.outputs[0]]) - queued:
                queued.add(reader)
                heapq.heappush(pending, (reader.number, reader))
    return targets.isdisjoint(effects)


def _effect(node: Node, effects: Mapping[Value, _Effect], peak: Node) -> _Effect | None:
    """None if it is of neither kind."""
    if not node.counts or not node.op or node.op.name not in _RULES:
        return None
    takes, gives, signs = _RULES[node.op.name]
    axes = peak.attributes["axis"]
    if "axis" in node.attributes and (node.attributes["axis"] != axes or not node.attributes["keepdims"]):
        return None
    # Another operand may have a higher rank, which moves the axes that are counted from the front.
    if max(axes or (-1,)) >= 0 and not all(x in effects or x is peak.inputs[0] for x in node.inputs):
        return None
    given = [sign for sign, count in zip(signs, node.counts, strict=True) if count]
    met = [(sign, effects[x]) for sign, x in zip(given, node.inputs, strict=True) if x in effects]
    if any(effect.scales != takes for _, effect in met):
        return None
    return _Effect(gives, sum(sign * effect.times for sign, effect in met))
