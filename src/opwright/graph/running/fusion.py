"""Deciding which nodes store no result, because their readers compute it.

A map is inlined into a map that reads it, which makes one expression. Failing that, a map or a gather is streamed: its
reader computes it a span at a time as it loads. Neither changes a bit, since each node still rounds to its own dtype.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from opwright.core.operator import specs_in
from opwright.core.spec import Spec
from opwright.graph.building.memo import per_object
from opwright.graph.building.node import STOP, Node
from opwright.graph.building.value import Value
from opwright.loops import Gather, Loop, Map
from opwright.loops.layout import NOWHERE, Copy, Line, Reshape
from opwright.loops.parts import in_parts
from opwright.scalar import element

# These bound the time to compile a kernel, and its stack.
_MOST_NODES = 48
_MOST_NESTED = 3
# A result with several readers is computed by each only if that costs less than storing and loading it.
_MOST_COPIES = 3
_MOST_REPEATED_OPERATIONS = 12


@dataclass(eq=False)
class Lowered:
    node: Node
    loop: Loop
    operands: list[Value]
    """For each of the loop's inputs."""
    is_view: bool
    """Whether its result can be the memory of its operand, seen in another shape."""
    as_producer: Loop

    def __hash__(self) -> int:
        """Sets then keep one order, and so do the guards that loops over them leave."""
        return self.node.number


def lowered(node: Node) -> Lowered:
    """Nodes that share a call share its loop."""
    if node.op is STOP:
        loop: Loop = Reshape(node.inputs[0].spec, node.outputs[0].spec)
        return Lowered(node, loop, [node.inputs[0]], True, _view_as_producer(loop, node))
    loop, places, is_view, as_producer = node.outputs[0].graph.memo.find((_lowered, id(node.call)), _lowered, node)
    return Lowered(node, loop, [node.inputs[place] for place in places], is_view, as_producer)


def _lowered(node: Node) -> tuple[Loop, list[int], bool, Loop]:
    assert node.call is not None
    loop = node.call.lower()
    specs = (spec for name in node.call.operator.inputs for spec in specs_in(node.call.arguments[name]))
    places = {spec.name: place for place, spec in enumerate(specs)}
    is_view = isinstance(loop, Reshape) or (isinstance(loop, Copy) and _only_broadcasts(loop))
    return loop, [places[x.name] for x in loop.inputs], is_view, _view_as_producer(loop, node) if is_view else loop


def _view_as_producer(view: Loop, node: Node) -> Loop:
    """A map would change the payloads of float8's NaNs."""
    source = view.inputs[0]
    is_mapped = source.dtype.kind not in ("complex", "opaque") and not source.dtype.is_float8
    return Map(element(source), node.outputs[0].spec) if is_mapped else view


def _only_broadcasts(copy: Copy) -> bool:
    if len(copy.boxes) != 1 or len(copy.sources) != 1 or len(copy.results) != 1 or copy.boxes[0].source is None:
        return False
    source, result = copy.sources[0].sizes, copy.results[0].sizes
    added = len(result) - len(source)
    lines = [NOWHERE] * added + [NOWHERE if size == 1 else Line(axis) for axis, size in enumerate(source)]
    tracks = copy.boxes[0].tracks
    # The sizes come last, since to compare those of a transpose would leave guards that may flip.
    if added < 0 or [track[1:] for track in tracks] != [(line, Line(axis)) for axis, line in enumerate(lines)]:
        return False
    fits = all(own in (1, full) for own, full in zip(source, result[added:], strict=True))
    return fits and tuple(track.size for track in tracks) == result


Edge = tuple[Lowered, int]
"""A reader, and which of its operands is meant."""
Way = Literal["inline", "stream"]


class Fusion:
    """`ways` has the edges along which nothing is stored. Either all the edges from a node are there, or none."""

    def __init__(self, nodes: Sequence[Lowered], outputs: Collection[Value], *, streams: bool) -> None:
        self.ways: dict[Edge, Way] = {}
        self._streams = streams
        self._homes = {each: {each} for each in nodes}
        """The nodes in whose expression or loop each one is computed."""
        self._hosts = {each: {each} for each in nodes}
        """Itself, and the nodes into whose expressions it goes, on the way to those homes."""
        self._members = dict.fromkeys(nodes, 1)
        self._depth = dict.fromkeys(nodes, 0)
        self._copies = dict.fromkeys(nodes, 1)
        self._repeated = dict.fromkeys(nodes, 0)
        self._loops = {each: each.loop for each in nodes}
        self._streamed_places, self._fits = per_object(_streamed_places), per_object(_fits)
        self._operations = per_object(_operations)
        readers: dict[Value, list[Edge]] = defaultdict(list)
        for each in reversed(nodes):
            result = each.node.outputs[0] if len(each.node.outputs) == 1 else None
            if result is not None and result not in outputs and result.has_sizes and result.size:
                self._consider(each, readers[result])
            for place, operand in enumerate(each.operands):
                readers[operand].append((each, place))

    def _consider(self, producer: Lowered, edges: Sequence[Edge]) -> None:
        loop = producer.as_producer
        if not edges or not (isinstance(loop, Gather) or (isinstance(loop, Map) and _is_plain(loop))):
            return
        ways = {edge: way for edge in edges if (way := self._way(loop, *edge))}
        homes = {home for (reader, _), way in ways.items() if way == "inline" for home in self._homes[reader]}
        streaming = [reader for (reader, _), way in ways.items() if way == "stream"]
        copies = sum(self._copies[each] for each in (*homes, *streaming))
        repeated = self._operations(loop) + max(self._repeated[reader] for reader, _ in edges)
        if len(ways) < len(edges) or (copies > 1 and not _worth_repeating(loop, copies, repeated)):
            return
        self.ways |= ways
        self._loops[producer], self._copies[producer] = loop, copies
        self._repeated[producer] = repeated if copies > 1 else 0
        self._homes[producer] = homes | ({producer} if streaming else set())
        self._hosts[producer].update(*(self._hosts[reader] for (reader, _), way in ways.items() if way == "inline"))
        if streaming:
            self._copies[producer] = sum(self._copies[each] for each in streaming)
            self._depth[producer] = 1 + max(self._depth[home] for each in streaming for home in self._homes[each])
        for home in homes:
            self._members[home] += 1

    def _way(self, producer: Loop, reader: Lowered, place: int) -> Way | None:
        loop, homes = self._loops[reader], self._homes[reader]
        if place not in self._streamed_places(loop):
            return None
        if any(self._members[home] >= _MOST_NODES for home in homes):
            return None
        if isinstance(producer, Map) and all(self._fits(producer, self._loops[host]) for host in self._hosts[reader]):
            return "inline"
        nested = any(self._depth[home] >= _MOST_NESTED for home in homes)
        return "stream" if self._streams and not nested and not (reader.is_view and loop is reader.loop) else None


def _streamed_places(loop: Loop) -> set[int]:
    names = set() if in_parts(loop) else {spec.name for spec in getattr(loop, "streamed", ())}
    return {place for place, spec in enumerate(loop.inputs) if spec.name in names}


def _is_plain(loop: Map) -> bool:
    return not loop.pack_bits and loop.repeat == (1, 1)


def _fits(producer: Map, home: Loop) -> bool:
    """Whether the producer's expression means the same at the positions of `home`."""
    if not isinstance(home, Map) or producer.lag or home.lag:
        return False
    same_axes = _without_leading_ones(producer.shape) == _without_leading_ones(home.shape)
    return all((same_axes and len(x.sizes) <= len(home.shape)) or not producer.broadcasts(x) for x in producer.inputs)


def _without_leading_ones(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[next((axis for axis, size in enumerate(shape) if size != 1), len(shape)) :]


def _operations(loop: Loop) -> int:
    if not isinstance(loop, Map):
        return _MOST_REPEATED_OPERATIONS + 1
    return sum(_MOST_REPEATED_OPERATIONS + 1 if x.kind == "function" else bool(x.operands) for x in loop.value.walk())


def _worth_repeating(loop: Loop, copies: int, operations: int) -> bool:
    if not isinstance(loop, Map) or copies > _MOST_COPIES or operations > _MOST_REPEATED_OPERATIONS:
        return False
    return sum(_bytes_per_position(spec, loop) for spec in loop.inputs) <= loop.result.dtype.size


def _bytes_per_position(spec: Spec, loop: Map) -> int:
    return spec.dtype.size if spec.size == loop.size else 0
