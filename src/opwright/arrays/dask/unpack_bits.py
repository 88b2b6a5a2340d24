"""Unpacking bits, block by block."""

import dask.array as da

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.graph import Graph, most_elements
from opwright.core.dtypes import DType
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.elementwise import UnpackBits


def build(graph: Graph, loop: UnpackBits) -> list[da.Array]:
    source, dtype = graph.source(loop.source), loop.result.dtype
    grid = chunks.limited(source.grid, most_elements(source.grid, 1) // (8 * dtype.size))
    nodes = [graph.task(_unpack_bits, dtype, source.read(box)) for box in chunks.boxes(grid)]
    return graph.results((*grid[:-1], tuple(8 * cut for cut in grid[-1])), nodes)


def _unpack_bits(dtype: DType, block: Array) -> Array:
    result = Spec((*block.shape[:-1], 8 * block.shape[-1]), dtype)
    return blocks.run(UnpackBits(blocks.spec(block), result), [block], result.sizes, dtype)


LOOPS = {UnpackBits: build}
