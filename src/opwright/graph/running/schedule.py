"""The kernels that compute a graph whose sizes are all known."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from opwright.core.spec import Spec
from opwright.graph.building.node import Node
from opwright.graph.building.value import Value
from opwright.graph.running.fusion import Edge, Fusion, Lowered, Way, lowered
from opwright.graph.running.kernel import Kernel
from opwright.graph.running.rows import joined_by_rows
from opwright.loops import Loop, Map, Reduce
from opwright.loops.fused import Fused
from opwright.loops.layout import Box, Copy, Line, Split
from opwright.loops.products import MatrixProduct
from opwright.scalar import element, substitute


class _Built(NamedTuple):
    """A node's loop, with all that is inlined into it."""

    loop: Loop
    operands: Sequence[Value]
    streamed: frozenset[Value]
    nodes: frozenset[Node]


def schedule(
    outputs: Sequence[Value], *, inlines: bool, streams: bool, joins_rows: bool, joins_maps: bool = False
) -> list[Kernel]:
    """With `joins_maps`, maps of the same operands may share a kernel, whose results are then in C order."""
    nodes = _needed(outputs)
    ways = Fusion(nodes, set(outputs), streams=streams).ways if inlines else {}
    kernels = _Scheduler(nodes, ways, set(outputs), _read_in_place(nodes, outputs) if streams else {}).kernels
    return joined_by_rows(kernels, outputs, of_maps=joins_maps) if joins_rows else kernels


def _needed(outputs: Sequence[Value]) -> list[Lowered]:
    """An input that is read only for its shape is not computed."""
    found: dict[Node, Lowered] = {}
    pending = list(outputs)
    while pending:
        node = pending.pop().node
        if node not in found and node.op is not None and not node.is_folded:
            found[node] = lowered(node)
            pending += found[node].operands
    return sorted(found.values(), key=lambda each: each.node.number)


def _read_in_place(nodes: Sequence[Lowered], outputs: Sequence[Value]) -> dict[Node, list[Kernel]]:
    """The views that stand for slices, flips, splits and transposes, if all their readers follow such strides well."""
    readers: dict[Value, list[Loop]] = defaultdict(list)
    for each in nodes:
        for operand in each.operands:
            readers[operand].append(each.loop)
    returned, views = set(outputs), {}
    for each in nodes:
        loop, results = each.loop, each.node.outputs
        if not isinstance(loop, Copy | Split) or each.is_view or not returned.isdisjoint(results):
            continue
        boxes = loop.as_copy().boxes
        if len(each.operands) != 1 or len(boxes) != len(results):
            continue
        found = [(results[box.target], [track.source for track in box.tracks]) for box in boxes]
        if all(_follows(x, lines) for y, lines in found for x in readers[y]) and all(_is_view(x, each) for x in boxes):
            views[each.node] = [
                Kernel(None, each.operands, [each.node], [y], lines) for y, lines in found if readers[y]
            ]
    return views


def _follows(reader: Loop, lines: Sequence[Line]) -> bool:
    """A product packs its matrices, which is quick if their rows or their columns lie along the source's last axis."""
    axes = [line.axis for line in lines]
    if isinstance(reader, MatrixProduct):
        return len(axes) - 1 in axes[-2:]
    return isinstance(reader, Map | Reduce) and axes == sorted(axes)


def _is_view(box: Box, own: Lowered) -> bool:
    """Whether it fills a result, with one of the source's axes for each of that one's."""
    (source,), result = own.operands, own.node.outputs[box.target]
    if box.source is None or not 0 < len({x.source.axis for x in box.tracks}) == source.ndim == result.ndim:
        return False
    is_straight = all(x.source.step and x.target == Line(axis) for axis, x in enumerate(box.tracks))
    keeps_shapes = own.loop.inputs[0].sizes == source.sizes and tuple(x.size for x in box.tracks) == result.sizes
    return is_straight and keeps_shapes and result.size > 0


class _Scheduler:
    def __init__(
        self, nodes: Sequence[Lowered], ways: dict[Edge, Way], outputs: set[Value], views: dict[Node, list[Kernel]]
    ) -> None:
        self.kernels: list[Kernel] = []
        self._ways = ways
        self._built: dict[Node, _Built] = {}
        self._values: dict[str, Value] = {}
        self._tensors: dict[Value, list[Spec]] = defaultdict(list)
        unstored = {reader.operands[place].node for reader, place in ways}
        for each in nodes:
            if each.node in views:
                self.kernels += views[each.node]
                continue
            if each.is_view and each.operands[0].node not in self._built:
                (result,), (operand,) = each.node.outputs, each.operands
                # A broadcast is better inlined, and must be made dense for the caller.
                if result.size == operand.size or not (each.node in unstored or result in outputs):
                    self.kernels.append(Kernel(None, each.operands, [each.node], [result]))
                    continue
            self._built[each.node] = self._build(each, each.as_producer if each.node in unstored else each.loop)
            if each.node not in unstored:
                loop, reads, members = self._with_producers(self._built.pop(each.node))
                in_order = sorted(members, key=lambda node: node.number)
                self.kernels.append(Kernel(loop, reads, in_order, each.node.outputs))

    def _build(self, own: Lowered, loop: Loop) -> _Built:
        ways = [self._ways.get((own, p)) if x.node in self._built else None for p, x in enumerate(own.operands)]
        streamed = {value for value, way in zip(own.operands, ways, strict=True) if way == "stream"}
        if not isinstance(loop, Map):
            return _Built(loop, own.operands, frozenset(streamed), frozenset([own.node]))
        replacements, members = {}, {own.node}
        for spec, value, way in zip(loop.inputs, own.operands, ways, strict=True):
            if way == "inline":
                producer = self._built[value.node]
                assert isinstance(producer.loop, Map)
                replacements[spec.name] = producer.loop.stored
                streamed |= producer.streamed
                members |= producer.nodes
            else:
                replacements[spec.name] = element(self._tensor(value, spec))
        loop = replace(loop, value=substitute(loop.value, replacements))
        return _Built(loop, [self._values[spec.name] for spec in loop.inputs], frozenset(streamed), frozenset(members))

    def _tensor(self, value: Value, seen_as: Spec) -> Spec:
        """A value has one name in all expressions for each shape that it is read in."""
        if seen_as not in (tensors := self._tensors[value]):
            tensors.append(Spec(seen_as.sizes, seen_as.dtype, f"{value.node.number}.{value.index}.{len(tensors)}"))
            self._values[tensors[-1].name] = value
        return tensors[tensors.index(seen_as)]

    def _with_producers(self, built: _Built) -> tuple[Loop, list[Value], set[Node]]:
        producers: list[Loop | None] = []
        reads, members = list[Value](), set(built.nodes)
        for value in built.operands:
            loop, theirs, nodes = None, [value], set[Node]()
            if value in built.streamed:
                loop, theirs, nodes = self._with_producers(self._built[value.node])
            producers.append(loop)
            reads += theirs
            members |= nodes
        loop = _named_by_place(built.loop) if isinstance(built.loop, Map) else built.loop
        return Fused(loop, tuple(producers)) if built.streamed else loop, reads, members


def _named_by_place(loop: Map) -> Map:
    """Equal layers of a model then have equal loops."""
    renamed = {x.name: element(Spec(x.sizes, x.dtype, f"x{place}")) for place, x in enumerate(loop.inputs)}
    return replace(loop, value=substitute(loop.value, renamed))
