"""Joining the kernels that work on the same rows into one, which reads each row from memory once.

A reduction along adjacent axes starts a group, or else a costly map. The kernels around it join if their loops can
be stages of its `RowWise`, and if that leaves an order in which all can run.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from opwright.core.spec import Spec
from opwright.core.symbols import varies
from opwright.graph.building.memo import Memo, key_of
from opwright.graph.building.value import Value
from opwright.graph.running.kernel import Kernel
from opwright.loops import Loop, Map, Reduce
from opwright.loops.fused import Fused
from opwright.loops.rowwise import (
    Around,
    Extent,
    Operand,
    RowWise,
    Stage,
    broadcast_extent,
    folded_extent,
    is_stage,
    rows_of,
    size_of,
)
from opwright.scalar import Expr, element, substitute

# This bounds the time to compile a kernel.
_MOST_NODES = 128
# A group is closed once so many kernels in a row have not joined it, so that planning takes linear time.
_MOST_PASSED_OVER = 8
# A map on the columns, such as a weight's cast, is computed for each row if it has no more operations than this.
_MOST_REPEATED_OPERATIONS = 3
# Strided rows are read many side by side, which must fill a vector and fit a cache.
_FEWEST_STRIDED, _LONGEST_STRIDED = 32, 512
# Maps alone repay a row-wise kernel, which takes longer to compile, only on so many elements in rows this long.
_FEWEST_MAPPED, _SHORTEST_MAPPED = 1 << 14, 64

_Start = Callable[[Kernel], Around | None]
"""Gives the rows of the group that a kernel would start."""
_Source = tuple[Map | None, tuple[str, ...]]
"""What a stage reads: a tensor by its name, or a map that it repeats, with the names of that one's inputs."""


class _Read(NamedTuple):
    source: "Value | _Part"
    extent: Extent
    spread: tuple[int, ...] | None = None


@dataclass(eq=False)
class _Part:
    """A kernel's loop, or one of its producers, as a stage."""

    stage: Stage
    reads: Sequence[_Read]

    def values_read(self) -> Iterator[tuple[Value, _Read]]:
        for read in self.reads:
            if isinstance(read.source, _Part):
                yield from read.source.values_read()
            else:
                yield read.source, read


def _part(loop: Loop, values: Iterator[Value], around: Around) -> _Part | None:
    """None if the loop does not follow these rows."""
    own, producers = (loop.loop, loop.producers) if isinstance(loop, Fused) else (loop, [None] * len(loop.inputs))
    sources: dict[str, Value | _Part | None] = {
        spec.name: next(values) if producer is None else _part(producer, values, around)
        for spec, producer in zip(own.inputs, producers, strict=True)
    }
    part = None
    for each in _stages(own):
        if (extent := _result_extent(each, around)) is None:
            return None
        reads = [_read(sources[spec.name], spec, Stage(each, extent), around) for spec in each.inputs]
        if any(read is None for read in reads):
            return None
        part = sources[each.result.name] = _Part(Stage(each, extent), [read for read in reads if read])
    return part


def _stages(loop: Loop | None) -> Sequence[Map | Reduce]:
    """None at all if it cannot be part of a row-wise loop."""
    if isinstance(loop, RowWise) and loop.is_unary:
        return [stage.loop for stage in loop.stages]
    return [loop] if isinstance(loop, Map | Reduce) and is_stage(loop) else []


def _result_extent(loop: Map | Reduce, around: Around) -> Extent | None:
    if isinstance(loop, Reduce):
        return folded_extent(loop, around)
    extents: tuple[Extent, ...] = "each", "row"
    return next((extent for extent in extents if _is_always(loop.size, size_of(extent, around))), None)


def _is_always(size: int, other: int) -> bool:
    """A size that varies equals a constant only by chance, which would cost a new plan and new kernels."""
    return varies(size) == varies(other) and size == other


def _read(source: Value | _Part | None, spec: Spec, reader: Stage, around: Around) -> _Read | None:
    loop = reader.loop
    if source is None:
        return None
    if isinstance(loop, Reduce):
        return _Read(source, "each")
    if spec.size == loop.size:
        return _Read(source, reader.extent)
    if spec.size == 1:
        return _Read(source, "row" if size_of("row", around) == 1 else "single")
    if reader.extent == "row":
        return None
    extent = broadcast_extent(spec.sizes, loop.shape, around)
    return _Read(source, extent) if extent else _Read(source, "each", loop.shape)


def _rows_folded_by(kernel: Kernel, strided: bool) -> Around | None:
    stages = _stages(kernel.loop.loop if isinstance(kernel.loop, Fused) else kernel.loop)
    if not stages or not isinstance(loop := stages[0], Reduce) or not loop.source.size or not (around := rows_of(loop)):
        return None
    _, length, inner = around
    return around if (inner >= _FEWEST_STRIDED and length <= _LONGEST_STRIDED if strided else inner == 1) else None


def _rows_mapped_by(kernel: Kernel) -> Around | None:
    """Only a costly map has enough to share with its neighbours."""
    loop = kernel.loop
    if not isinstance(loop, Map) or not is_stage(loop) or all(node.kind != "function" for node in loop.value.walk()):
        return None
    *leading, length = loop.shape
    return (
        (math.prod(leading), length, 1)
        if loop.size >= _FEWEST_MAPPED and _SHORTEST_MAPPED <= length <= loop.size // 16
        else None
    )


def _is_cheap(loop: Loop | None) -> bool:
    if not isinstance(loop, Map) or not is_stage(loop):
        return False
    kinds = [node.kind for node in loop.stored.walk() if node.operands]
    return len(kinds) <= _MOST_REPEATED_OPERATIONS and {"function", "divide", "sqrt"}.isdisjoint(kinds)


class _Memory:
    """Who writes and reads each value's memory, which its reshapes share."""

    def __init__(self, kernels: Sequence[Kernel], outputs: Collection[Value]) -> None:
        self.reshapes = {kernel.writes[0]: kernel for kernel in kernels if kernel.is_reshape}
        self._owners: dict[Value, Value] = {}
        for value, kernel in self.reshapes.items():
            self._owners[value] = self.owner(kernel.reads[0])
        self.kernels = [kernel for kernel in kernels if kernel.writes[0] not in self.reshapes]
        self.written = Memo()
        """Stages and row-wise loops, so that equal layers of a model get the same objects."""
        self.returned = set(map(self.owner, outputs))
        self.writers = {value: kernel for kernel in self.kernels for value in kernel.writes}
        self.readers: dict[Value, list[Kernel]] = defaultdict(list)
        for kernel in self.kernels:
            for value in kernel.reads:
                self.readers[self.owner(value)].append(kernel)

    def owner(self, value: Value) -> Value:
        return self._owners.get(value, value)

    def with_reshapes(self, kernels: Sequence[Kernel], outputs: Sequence[Value]) -> list[Kernel]:
        """Each just before it is first needed."""
        waiting, ordered = dict(self.reshapes), list[Kernel]()

        def reshapes_for(values: Sequence[Value]) -> Iterator[Kernel]:
            for value in values:
                chain = []
                while value in waiting:
                    chain.append(waiting.pop(value))
                    (value,) = chain[-1].reads
                yield from reversed(chain)

        for kernel in kernels:
            ordered += [*reshapes_for(kernel.reads), kernel]
        return [*ordered, *reshapes_for(outputs)]


class _Group:
    def __init__(self, around: Around, memory: _Memory) -> None:
        self.around, self._memory = around, memory
        self.parts: dict[Kernel, _Part] = {}
        self.written: dict[Value, Extent] = {}
        self._reads: dict[Value, list[_Read]] = defaultdict(list)
        self._nodes = 0

    def join(self, kernel: Kernel) -> bool:
        """Take the kernel in, if it fits."""
        reads = [self._memory.owner(value) for value in kernel.reads]
        shares = any(value in self.written or self.reads_whole(value) for value in reads)
        is_near = shares or not self.parts or kernel.writes[0] in self._reads
        if not (is_near or _rows_folded_by(kernel, self.around[2] != 1)):
            return False
        if self._nodes + len(kernel.nodes) > _MOST_NODES or (part := self._as_part(kernel)) is None:
            return False
        (result,), extent = kernel.writes, part.stage.extent
        owned = [(self._memory.owner(value), read) for value, read in part.values_read()]
        edges = [(self.written[value], read) for value, read in owned if value in self.written]
        edges += [(extent, read) for read in self._reads.get(result, ())]
        if any(written == "column" or read.extent != written or read.spread for written, read in edges):
            return False
        self.parts[kernel], self.written[result] = part, extent
        self._nodes += len(kernel.nodes)
        for value, read in owned:
            self._reads[value].append(read)
        return True

    def reads_whole(self, value: Value) -> bool:
        return any(read.extent == "each" and not read.spread for read in self._reads.get(value, ()))

    def _as_part(self, kernel: Kernel) -> _Part | None:
        loop: Loop | None = kernel.loop
        is_broadcast = loop is None and not kernel.lines
        if is_broadcast and self._memory.owner(source := kernel.reads[0]) in self.written:
            loop = Map(element(source.spec), kernel.writes[0].spec)
        return None if loop is None else _part(loop, iter(kernel.reads), self.around)

    def repeatable(self) -> Iterator[Kernel]:
        """The cheap maps whose results nothing else needs, and which it reads by columns."""
        memory = self._memory
        for value, reads in self._reads.items():
            kernel = memory.writers.get(value)
            if kernel is None or self._is_stored(value) or not _is_cheap(kernel.loop) or len(self.parts) == 1:
                continue
            has_one_shape = all(each.sizes == value.sizes for each in kernel.reads)
            if has_one_shape and all(read.source is value and read.extent == "column" for read in reads):
                yield kernel

    def _is_stored(self, value: Value) -> bool:
        return value in self._memory.returned or any(each not in self.parts for each in self._memory.readers[value])

    def as_kernel(self, repeated: Sequence[Kernel]) -> Kernel:
        kernels = sorted(self.parts, key=lambda kernel: kernel.nodes[-1].number)
        if len(kernels) == 1:
            return kernels[0]
        writer = _Writer(self._memory, {kernel.writes[0]: kernel for kernel in repeated})
        for kernel in kernels:
            writer.results[kernel.writes[0]] = writer.add(self.parts[kernel])
        stored = list(filter(self._is_stored, writer.results))
        outputs = tuple(writer.results[value] for value in stored)
        seen = key_of((self.around, *(operand[1:] for operand in writer.operands)))
        key = seen, *map(id, (*writer.stages, *outputs))
        fields = self.around, tuple(writer.operands), tuple(writer.stages), outputs
        loop = self._memory.written.find(key, RowWise, *fields)
        nodes = sorted({node for each in (*kernels, *repeated) for node in each.nodes}, key=lambda node: node.number)
        return Kernel(loop, writer.values, nodes, stored)


class _Writer:
    """Names tensors by their places, so that equal layers of a model have equal loops."""

    def __init__(self, memory: _Memory, repeated: Mapping[Value, Kernel]) -> None:
        self._memory, self._repeated = memory, repeated
        self.operands: list[Operand] = []
        self.values: list[Value] = []
        """One for each operand."""
        self.stages: list[Stage] = []
        self.results: dict[Value, Spec] = {}
        self._added: dict[_Part, Spec] = {}

    def add(self, part: _Part) -> Spec:
        if part in self._added:
            return self._added[part]
        loop = part.stage.loop
        sources = [self._source(x, read) for x, read in zip(loop.inputs, part.reads, strict=True)]
        name = f"t{len(self.stages)}"
        key = id(loop), part.stage.extent, name, *((id(each), names) for each, names in sources)
        self.stages.append(stage := self._memory.written.find(key, _renamed, part.stage, sources, name))
        self._added[part] = stage.result
        return stage.result

    def _source(self, spec: Spec, read: _Read) -> _Source:
        if isinstance(read.source, _Part) or (kernel := self._repeated.get(read.source)) is None:
            return None, (self._name(spec, read),)
        assert isinstance(kernel.loop, Map)
        pairs = zip(kernel.loop.inputs, kernel.reads, strict=True)
        return kernel.loop, tuple([self._name(x, _Read(value, "column")) for x, value in pairs])

    def _name(self, spec: Spec, read: _Read) -> str:
        if isinstance(read.source, _Part):
            return self.add(read.source).name
        if (owner := self._memory.owner(read.source)) in self.results:
            return self.results[owner].name
        for value, operand in zip(self.values, self.operands, strict=True):
            if value is read.source and (operand.extent, operand.spread) == (read.extent, read.spread):
                return operand.spec.name
        self.values.append(read.source)
        self.operands.append(Operand(Spec(spec.sizes, spec.dtype, f"x{len(self.operands)}"), read.extent, read.spread))
        return self.operands[-1].spec.name


def _renamed(stage: Stage, sources: Sequence[_Source], name: str) -> Stage:
    def seen(spec: Spec, repeated: Map | None, names: Sequence[str]) -> Expr:
        if repeated is None:
            return element(Spec(spec.sizes, spec.dtype, names[0]))
        pairs = zip(repeated.inputs, names, strict=True)
        return substitute(repeated.stored, {x.name: seen(x, None, [own]) for x, own in pairs})

    loop, extent = stage
    elements = {x.name: seen(x, *source) for x, source in zip(loop.inputs, sources, strict=True)}
    result = Spec(loop.result.sizes, loop.result.dtype, name)
    if isinstance(loop, Reduce):
        return Stage(replace(loop, source=elements[loop.source.name].payload[0], result=result), extent)
    return Stage(replace(loop, value=substitute(loop.value, elements), result=result), extent)


class _Joiner:
    def __init__(self, memory: _Memory, start: _Start) -> None:
        self._memory, self._start, self._pending = memory, start, deque(memory.kernels)
        self.order: dict[Kernel, None] = {}
        self._grouped: set[Kernel] = set()
        """Those that are in the order as members of a group."""
        while self._pending:
            kernel = self._pending.popleft()
            if (around := start(kernel)) and self._take(group := _Group(around, memory), kernel):
                self._grow(group)
                repeated = [each for each in group.repeatable() if each in self.order]
                for each in repeated:
                    del self.order[each]
                self._grouped.update(group.parts, repeated)
                kernel = group.as_kernel(repeated)
            self.order[kernel] = None

    def _grow(self, group: _Group) -> None:
        """A later kernel joins it, or else runs before it, or if that cannot be, after it."""
        after: list[Kernel] = []
        late, passed_over = set[Value](), 0
        while self._pending and passed_over < _MOST_PASSED_OVER:
            kernel = self._pending.popleft()
            reads = list(map(self._memory.owner, kernel.reads))
            if late.isdisjoint(reads) and self._take(group, kernel):
                passed_over = 0
                continue
            passed_over += 1
            if any(value in late or value in group.written for value in reads) or self._start(kernel):
                after.append(kernel)
                late.update(kernel.writes)
            else:
                self.order[kernel] = None
        self._pending.extendleft(reversed(after))

    def _take(self, group: _Group, kernel: Kernel) -> bool:
        """With it go the earlier kernels that write or read what it reads, unless another needs them where they are."""
        if not group.join(kernel):
            return False
        self.order.pop(kernel, None)
        memory = self._memory
        for value in map(memory.owner, kernel.reads):
            for other in memory.writers.get(value), *(memory.readers[value] if group.reads_whole(value) else ()):
                if other is not None and other in self.order and not self._is_needed(other):
                    self._take(group, other)
        return True

    def _is_needed(self, kernel: Kernel) -> bool:
        readers = (reader for value in kernel.writes for reader in self._memory.readers[value])
        return any(reader in self.order or reader in self._grouped for reader in readers)


def joined_by_rows(kernels: list[Kernel], outputs: Sequence[Value], *, of_maps: bool) -> list[Kernel]:
    """Contiguous rows go first, since a sum across them is also one along strided rows."""
    starts: list[_Start] = [partial(_rows_folded_by, strided=strided) for strided in (False, True)]
    for start in starts + [_rows_mapped_by] * of_maps:
        if any(map(start, kernels)):
            memory = _Memory(kernels, outputs)
            kernels = memory.with_reshapes(list(_Joiner(memory, start).order), outputs)
    return kernels
