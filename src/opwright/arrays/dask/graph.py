"""Building the tasks of one call. Their shape follows from the chunks alone, and so does the order of every sum."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, product
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Box, Grid
from opwright.core.errors import OpError
from opwright.core.spec import Spec
from opwright.loops import Loop

Node = Any
"""A block to come: a reference to a task, or a small task that runs inside the one that takes it."""

FAN = 4
"""How many chunks' worth of data a task may take in."""
SMALL_BYTES = 1 << 20
"""A block of this size is never too large, however small the chunks are."""
_NEW_CHUNK_BYTES = 32 << 20
_ENTRIES = "grouped_entries"


class Entries(NamedTuple):
    """The chunks of an array that was reduced by group."""

    ids: Grid
    block_size: int


def new_grid(shape: Sequence[int], width: int) -> Grid:
    """Chunks for an array that has none to follow."""
    return chunks.limited(chunks.whole(shape), _NEW_CHUNK_BYTES // max(1, width))


def most_elements(grid: Grid, width: int) -> int:
    """How large a block may get in work on an array with this grid."""
    return max(FAN * chunks.block_size(grid), SMALL_BYTES // max(1, width))


def in_groups(items: Sequence[Node], size: int = FAN) -> list[Sequence[Node]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _grid_of(array: da.Array) -> Grid:
    return tuple(chunks.borders(accumulate(sizes), int(sum(sizes))) for sizes in array.chunks)


def reshaped(array: da.Array, shape: tuple[int, ...]) -> da.Array:
    if array.shape == shape:
        return array
    if not array.size:
        return da.empty(shape, dtype=array.dtype, chunks=-1)
    # Dask's reshape takes no empty chunks, and only shapes that merge or split axes.
    array = array.rechunk(chunks.sizes_in(_grid_of(array)))
    try:
        return array.reshape(shape)
    except NotImplementedError:
        return array.ravel().reshape(shape)


def _identity(array: Any) -> tuple[Any, ...]:
    # Dask hashes a NumPy array in the order of its memory, so a square one and its transpose would pass for equal.
    return (array.name, array.chunks) if isinstance(array, da.Array) else (tokenize(array), array.dtype, array.strides)


def _on_behalf(operator: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except OpError as error:
        error.operator = operator
        raise


class Source:
    """An input, from which any box can be read."""

    def __init__(self, graph: "Graph", spec: Spec, array: da.Array) -> None:
        self.graph, self.spec, self.array = graph, spec, array
        self._cuts = [(0, *accumulate(map(int, sizes))) for sizes in array.chunks]
        self.grid = _grid_of(array)

    def entries(self, ids: tuple[int, ...]) -> Entries | None:
        """What this array was computed from, if that was reduced by ids of this shape."""
        notes = (layer.collection_annotations or {} for layer in self.array.dask.layers.values())
        found = [Entries(*note[_ENTRIES]) for note in notes if _ENTRIES in note]
        return min((each for each in found if tuple(axis[-1] for axis in each.ids) == ids), default=None)

    def read(self, box: Box) -> Node:
        hits = list(product(*map(chunks.overlaps, self._cuts, box)))
        parts = [tuple(span for _, span in hit) for hit in hits]
        nodes = [self._part([number for number, _ in hit], part) for hit, part in zip(hits, parts, strict=True)]
        return self.joined(box, parts, nodes)

    def joined(self, box: Box, parts: Sequence[Box], nodes: Sequence[Node]) -> Node:
        """One block from parts of it."""
        if list(parts) == [box]:
            return nodes[0]
        places = [chunks.slices_in(box, part) for part in parts]
        return Task(None, blocks.assembled, Spec(chunks.shape_of(box), self.spec.dtype), places, *nodes)

    def _part(self, numbers: list[int], part: Box) -> Node:
        chunk = tuple((cuts[number], cuts[number + 1]) for cuts, number in zip(self._cuts, numbers, strict=True))
        declared = Spec(chunks.shape_of(chunk), self.spec.dtype, self.spec.name)
        arguments = TaskRef((self.array.name, *numbers)), declared, chunks.slices_in(chunk, part)
        # A small part of a large chunk is cut out where the chunk lies, so that the rest need not travel or stay.
        if declared.nbytes > SMALL_BYTES and 2 * math.prod(chunks.shape_of(part)) < declared.size:
            return self.graph.task(blocks.part_of, *arguments, True)
        return Task(None, blocks.part_of, *arguments, False)


class Graph:
    def __init__(self, operator: str, loop: Loop, arrays: dict[str, Any], outputs: Sequence[Spec]) -> None:
        self.operator, self.arrays, self.outputs = operator, arrays, outputs
        self._token = tokenize(repr((loop, outputs, {key: _identity(each) for key, each in arrays.items()})))
        self._tasks: dict[Any, Any] = {}
        self._sources: list[Source] = []
        self.entries: Entries | None = None
        """What this call reduces by group. Its results remember that."""

    def source(self, spec: Spec, shape: tuple[int, ...] | None = None) -> Source:
        """The input with this spec, seen in another shape if one is given."""
        array = self.arrays[spec.name]
        if isinstance(array, np.ndarray):
            name = f"{spec.name}-{self._token}"
            array = da.from_array(array, chunks.sizes_in(self.grid(spec)), name=name)
        self._sources.append(Source(self, spec, array if shape is None else reshaped(array, shape)))
        return self._sources[-1]

    def grid(self, spec: Spec) -> Grid:
        array = self.arrays[spec.name]
        return new_grid(spec.sizes, spec.dtype.size) if isinstance(array, np.ndarray) else _grid_of(array)

    def grid_like(self, result: Spec) -> Grid:
        """The grid of an input that has the result's shape, even one that is not read."""
        for array in self.arrays.values():
            if isinstance(array, da.Array) and array.shape == result.sizes:
                return _grid_of(array)
        return new_grid(result.sizes, result.dtype.size)

    def _new_key(self, name: str) -> tuple[str, int]:
        return f"{self.operator}-{name}-{self._token}", len(self._tasks)

    def task(self, function: Callable[..., Any], *arguments: Any) -> Node:
        key = self._new_key(function.__name__.strip("_"))
        self._tasks[key] = Task(key, _on_behalf, self.operator, function, *arguments)
        return TaskRef(key)

    def constant(self, block: Any) -> Node:
        key = self._new_key("constant")
        self._tasks[key] = DataNode(key, block)
        return TaskRef(key)

    def total(self, terms: Sequence[Node]) -> Node:
        while len(terms) > 1:
            terms = [self.task(blocks.total, *group) if group[1:] else group[0] for group in in_groups(terms)]
        return terms[0]

    def results(self, grid: Grid, *outputs: Sequence[Node]) -> list[da.Array]:
        """The call's outputs, given the task of each block of each, in C order."""
        return self.results_on([grid] * len(outputs), outputs)

    def results_on(self, grids: Sequence[Grid], outputs: Sequence[Sequence[Node]]) -> list[da.Array]:
        """The same for outputs that each have a grid of their own."""
        operator, chunked = self.operator, list(map(chunks.sizes_in, grids))
        names = [f"{operator}-{self._token}-{place}" for place in range(len(outputs))]
        layers: list[dict[Any, Task]] = [{} for _ in outputs]
        for name, layer, sizes, nodes in zip(names, layers, chunked, outputs, strict=True):
            for index, node in zip(np.ndindex(*map(len, sizes)), nodes, strict=True):
                task, key = self._tasks.pop(node.key), (name, *index)
                layer[key] = Task(key, task.func, *task.args)
        inner = f"{operator}-steps-{self._token}"
        inputs = [source.array for source in self._sources]
        steps = MaterializedLayer(self._tasks, collection_annotations=self.entries and {_ENTRIES: tuple(self.entries)})
        shared = HighLevelGraph.from_collections(inner, steps, inputs)
        needs = {inner, *(array.name for array in inputs)}
        return [
            da.Array(
                HighLevelGraph({**shared.layers, name: layer}, {**shared.dependencies, name: needs}),
                name,
                sizes,
                meta=np.empty((0,) * len(sizes), spec.dtype.numpy),
            )
            for name, layer, sizes, spec in zip(names, layers, chunked, self.outputs, strict=True)
        ]
