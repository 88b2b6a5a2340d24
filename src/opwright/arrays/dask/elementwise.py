"""A map, block by block.

A block is not contiguous in C order, so the first elements of each of its rows lag behind the wrong ones. Those
are computed again, in a narrow strip that has their true predecessors to its left.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.chunks import Box
from opwright.arrays.dask.graph import Graph, Node, Source, most_elements, new_grid, reshaped
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Map
from opwright.loops.elementwise import UnpackBits
from opwright.scalar import Expr, element


def build_map(graph: Graph, loop: Map) -> list[da.Array]:
    result = loop.result
    if not result.size:
        return graph.results(chunks.whole(result.sizes), [graph.task(np.empty, result.sizes, result.dtype.numpy)])
    bits, repeats = 8 if loop.pack_bits else 1, loop.repeat != (1, 1)
    shape, width = loop.shape, loop.shape[-1] // bits
    for each in filter(loop.broadcasts, loop.inputs if loop.lag else ()):
        graph.arrays[each.name] = np.broadcast_to(graph.arrays[each.name], shape)
    # An input with a lag is read at every position, and any other only along the axes that it has.
    full = [each for each in loop.inputs if each.size == loop.size or (loop.lag and loop.broadcasts(each))]
    names = [each.name for each in full]
    small = [
        graph.source(each, chunks.aligned(each.sizes, len(shape))) for each in loop.inputs if each.name not in names
    ]
    sources = [graph.source(each, shape) for each in full]
    names = [each.spec.name for each in small] + names
    grid = chunks.common(chunks.whole(shape), *(chunks.broadcast(each.grid, shape) for each in (*small, *sources)))
    if repeats or not sources:
        grid = chunks.limited(grid, chunks.block_size(new_grid(shape, result.dtype.size * math.prod(loop.repeat))))
    last = chunks.borders((cut // bits for cut in grid[-1]), width)
    nodes = []
    for box in chunks.boxes((*grid[:-1], tuple(cut * bits for cut in last))):
        before = (*box[:-1], (box[-1][0] - loop.lag, box[-1][0]))
        halos = [_read_wrapping(source, before) for source in sources] if loop.lag else []
        parts = [each.read(chunks.within(box, each.array.shape)) for each in (*small, *sources)]
        nodes.append(graph.task(_map, loop, box, tuple(names), *parts, *halos))
    outer, inner = loop.repeat
    (array,) = graph.results(((0, outer), last, (0, inner)) if repeats else (*grid[:-1], last), nodes)
    return [reshaped(array, result.sizes)]


def _read_wrapping(source: Source, box: Box) -> Node:
    """A box that may start left of the array, where the ends of earlier rows lie. Zeros precede the first row."""
    moves = list(_wrapped(box, source.array.shape))
    return source.joined(box, [place for place, _ in moves], [source.read(origin) for _, origin in moves])


def _wrapped(box: Box, shape: tuple[int, ...]) -> Iterator[tuple[Box, Box]]:
    """Parts of the box, each with the box inside the array that it stands for."""
    (low, high), length = box[-1], shape[-1]
    for carry in range(low // length, (high - 1) // length + 1):
        start = carry * length
        part = max(low, start), min(high, start + length)
        origin = part[0] - start, part[1] - start
        if len(box) > 1:
            rows = (*box[:-2], (box[-2][0] + carry, box[-2][1] + carry))
            for (*place, (first, last)), rest in _wrapped(rows, shape[:-1]):
                yield (*place, (first - carry, last - carry), part), (*rest, origin)
        elif carry == 0:
            yield (part,), (origin,)


def _map(loop: Map, box: Box, names: tuple[str, ...], *arrays: Array) -> Array:
    """`arrays` are the blocks of the named inputs, and with a lag what precedes those of the last ones."""
    shape = loop.shape
    inputs, halos = dict(zip(names, arrays, strict=False)), arrays[len(names) :]
    result = _evaluate(loop, shape, box, inputs)
    if lag := loop.lag:
        low, high = box[-1]
        strip = (*box[:-1], (low - lag, min(low + lag, high)))
        for name, halo in zip(names[len(names) - len(halos) :], halos, strict=True):
            inputs[name] = np.concatenate([halo, inputs[name][..., :lag]], axis=-1)
        result[..., :lag] = _evaluate(loop, shape, strip, inputs)[..., lag:]
        if np.ravel_multi_index([start for start, _ in box], shape) < lag:
            result[..., :lag][_positions(shape, strip)[..., lag:] < lag] = 0
    return result


def _evaluate(loop: Map, shape: tuple[int, ...], box: Box, inputs: dict[str, Array]) -> Array:
    # Positions in the whole array reach the kernel as one more input, under a name that no parameter can have.
    if any(node.kind == "position" for node in loop.value.walk()):
        inputs = inputs | {"": _positions(shape, box)}

    def localised(node: Expr) -> Expr:
        if node.kind not in ("element", "position"):
            return node
        name, lag = (node.payload[0].name, node.payload[1]) if node.payload else ("", 0)
        return element(blocks.spec(inputs[name], name), lag=lag)

    *leading, width = chunks.shape_of(box)
    sizes = (*leading, width // 8 if loop.pack_bits else width)
    result = Spec(sizes if loop.repeat == (1, 1) else (loop.repeat[0], width, loop.repeat[1]), loop.result.dtype)
    local = replace(loop, value=loop.value.rewritten(localised), result=result)
    return blocks.run(local, [inputs[each.name] for each in local.inputs], result.sizes, result.dtype)


def _positions(shape: tuple[int, ...], box: Box) -> Array:
    positions = np.zeros((), np.int64)
    for length, span in zip(shape, box, strict=True):
        positions = positions[..., None] * length + np.arange(*span)
    return positions


def build_unpack_bits(graph: Graph, loop: UnpackBits) -> list[da.Array]:
    source, dtype = graph.source(loop.source), loop.result.dtype
    grid = chunks.limited(source.grid, most_elements(source.grid, 1) // (8 * dtype.size))
    nodes = [graph.task(_unpack_bits, dtype, source.read(box)) for box in chunks.boxes(grid)]
    return graph.results((*grid[:-1], tuple(8 * cut for cut in grid[-1])), nodes)


def _unpack_bits(dtype: DType, block: Array) -> Array:
    result = Spec((*block.shape[:-1], 8 * block.shape[-1]), dtype)
    return blocks.run(UnpackBits(blocks.spec(block), result), [block], result.sizes, dtype)


LOOPS = {Map: build_map, UnpackBits: build_unpack_bits}
