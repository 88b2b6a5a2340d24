"""The kernels that compute a graph whose sizes are all known."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from opwright.core.spec import Spec
from opwright.graph.building.memo import Memo, per_object
from opwright.graph.building.node import Node
from opwright.graph.building.value import Value
from opwright.graph.running.fusion import Edge, Fusion, Lowered, Way, lowered
from opwright.graph.running.kernel import Kernel
from opwright.graph.running.rows import joined_by_rows
from opwright.loops import Loop, Map, Reduce
from opwright.loops.fused import Fused
from opwright.loops.layout import Box, Copy, Line, Split
from opwright.loops.products import MatrixProduct
from opwright.scalar import Expr, element, stored, substitute


class _Member(NamedTuple):
    """A node's loop, and for each of its inputs the way in which it is computed there, if it is."""

    loop: Loop
    operands: Sequence[Value]
    ways: Sequence[Way | None]


_Recipe = tuple[tuple[int, tuple[int, ...]], ...]
"""For each map of an expression its `id`, and what it reads: an earlier map by its place, or a tensor by ~place."""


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
    return [found[node] for node in _in_order(found)]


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
        self._built: dict[Node, _Member] = {}
        self._joined = Memo()
        self._fused = per_object(lambda loop, *producers: Fused(loop, producers))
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
            own = [ways.get((each, p)) if x.node in self._built else None for p, x in enumerate(each.operands)]
            self._built[each.node] = _Member(
                each.as_producer if each.node in unstored else each.loop, each.operands, own
            )
            if each.node not in unstored:
                loop, reads, members = self._with_producers(each.node)
                del self._built[each.node]
                self.kernels.append(Kernel(loop, reads, _in_order(members), each.node.outputs))

    def _with_producers(self, node: Node) -> tuple[Loop, list[Value], set[Node]]:
        members = self._inlined_into(node)
        loop, operands, _ = self._built[node]
        if isinstance(loop, Map):
            loop, operands = self._as_one_map(_in_order(members))
        streamed = {value for each in members for value in self._read_by_way(each, "stream")}
        producers: list[Loop | None] = []
        reads: list[Value] = []
        for value in operands:
            producer, theirs, nodes = self._with_producers(value.node) if value in streamed else (None, [value], ())
            producers.append(producer)
            reads += theirs
            members.update(nodes)
        return self._fused(loop, *producers) if streamed else loop, reads, members

    def _read_by_way(self, node: Node, way: Way) -> list[Value]:
        _, operands, ways = self._built[node]
        return [value for value, own in zip(operands, ways, strict=True) if own == way]

    def _inlined_into(self, node: Node) -> set[Node]:
        """With the node itself."""
        found, pending = set[Node](), [node]
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += [value.node for value in self._read_by_way(node, "inline")]
        return found

    def _as_one_map(self, nodes: Sequence[Node]) -> tuple[Map, list[Value]]:
        """The last node's, and its operands. Equal layers of a model get the same object."""
        places = {node: place for place, node in enumerate(nodes)}
        tensors: dict[tuple[Value, int], int] = {}

        def source(spec: Spec, value: Value, way: Way | None) -> int:
            if way == "inline":
                return places[value.node]
            # A value is one tensor for each shape that it is read in.
            if spec not in (shapes := self._tensors[value]):
                shapes.append(spec)
            return ~tensors.setdefault((value, shapes.index(spec)), len(tensors))

        members = [self._built[node] for node in nodes]
        recipe = tuple([(id(x.loop), tuple(map(source, x.loop.inputs, x.operands, x.ways))) for x in members])
        loop, order = self._joined.find(recipe, _substituted, [x.loop for x in members], recipe)
        values = [value for value, _ in tensors]
        return loop, [values[place] for place in order]


def _in_order(nodes: Collection[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.number)


def _substituted(maps: Sequence[Any], recipe: _Recipe) -> tuple[Map, list[int]]:
    """With it, which of the recipe's tensors each of its inputs is."""
    results: list[Expr] = []
    tensors: dict[int, Expr] = {}
    for loop, (_, sources) in zip(maps, recipe, strict=True):
        for spec, source in zip(loop.inputs, sources, strict=True):
            if source < 0 and source not in tensors:
                tensors[source] = element(Spec(spec.sizes, spec.dtype, str(~source)))
        read = {x.name: tensors[at] if at < 0 else results[at] for x, at in zip(loop.inputs, sources, strict=True)}
        value = substitute(loop.value, read)
        results.append(stored(value, loop.result.dtype) if len(results) + 1 < len(maps) else value)
    loop = replace(maps[-1], value=results[-1])
    # Equal expressions then have equal names, in whatever order their nodes were added.
    renamed = {x.name: element(Spec(x.sizes, x.dtype, f"x{place}")) for place, x in enumerate(loop.inputs)}
    return replace(loop, value=substitute(loop.value, renamed)), [int(x.name) for x in loop.inputs]
