"""Running sums: each block is scanned by itself, and gains the sum of the blocks before it."""

from dataclasses import replace

import dask.array as da
import numpy as np

from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.graph import Graph
from opwright.arrays.dask.reduce import lines_of, reduced
from opwright.core.dtypes import DType, float64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.reductions import Scan


def build(graph: Graph, loop: Scan) -> list[da.Array]:
    source, axis, nodes = graph.source(loop.source, loop.result.sizes), loop.axis or 0, {}
    wide = float64 if loop.result.dtype.kind == "float" else loop.result.dtype
    for line in lines_of(source.grid, [axis]):
        start, ordered = None, line[::-1] if loop.reverse else line
        for box in ordered:
            nodes[box] = graph.task(_scan, replace(loop, axis=axis), source.read(box), start)
            if box != ordered[-1]:
                total = graph.task(_total, axis, wide, source.read(box))
                start = total if start is None else graph.task(blocks.total, start, total)
    return graph.results(source.grid, [nodes[box] for box in chunks.boxes(source.grid)])


def _total(axis: int, wide: DType, block: Array) -> Array:
    """Floats are summed as widely as they are scanned, or results would jump where blocks meet."""
    return reduced(blocks.converted(block, wide) if wide == float64 else block, (axis,), "add", wide)


@np.errstate(all="ignore")
def _scan(loop: Scan, block: Array, start: Array | None) -> Array:
    result = Spec(block.shape, loop.result.dtype if start is None else start.dtype)
    sums = blocks.run(replace(loop, source=blocks.spec(block), result=result), [block], block.shape, result.dtype)
    return sums if start is None else blocks.converted(np.add(sums, start, out=sums), loop.result.dtype)


LOOPS = {Scan: build}
