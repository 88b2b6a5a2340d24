"""Matrix products, through Dask's own; and products by group, for each chunk of rows and chunk of matrices."""

from dataclasses import replace
from itertools import pairwise

import dask.array as da
import numpy as np

from opwright.arrays.coercion import refuse_masked_chunk
from opwright.arrays.dask import blocks, chunks
from opwright.arrays.dask.graph import Graph, Node, Source, new_grid
from opwright.backends import cpu
from opwright.backends.absorbing import absorbing_product
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.products import GroupProduct, MatrixProduct


def build(graph: Graph, loop: MatrixProduct) -> list[da.Array]:
    result, operands = loop.result, []
    if not loop.left.size * loop.right.size:
        return [da.zeros(result.sizes, dtype=result.dtype.numpy)]
    for spec, swap in zip(loop.inputs, loop.transposed, strict=True):
        source = graph.source(spec)
        plain = source.array.map_blocks(refuse_masked_chunk, spec.name, meta=source.array._meta)
        # Dask's matmul takes no empty chunks.
        array = plain.rechunk(chunks.sizes_in(source.grid)).astype(result.dtype.compute.numpy)
        operands.append(array.swapaxes(-1, -2) if swap else array)
    product = absorbing_product(operands[0], operands[1], da) if loop.absorbing else da.matmul(*operands)
    return [product.astype(result.dtype.numpy)]


def _share(loop: GroupProduct, groups: chunks.Span, left: Array, right: Array, ids: Array) -> Array:
    """What the rows of these groups add to the result, unrounded."""
    loop.bound.check(ids, loop.ids)
    (low, high), wide = groups, loop.result.dtype.compute
    rows = np.flatnonzero((ids >= low) & (ids < high))
    factors = (blocks.converted(each, wide) for each in (left[rows], right[rows] if loop.is_outer else right))
    inputs = *factors, ids[rows].astype(np.int64) - low
    result = Spec(loop.result.replacing(0, high - low if loop.is_outer else len(rows)), wide)
    x1, x2, named = map(blocks.spec, inputs)
    own = replace(loop, left=x1, right=x2, ids=named, result=result)
    found = np.empty(result.sizes, wide.numpy)
    cpu.prepare(own, inputs, None)(*inputs, found)
    if loop.is_outer:
        return found
    whole = np.zeros((len(ids), found.shape[1]), wide.numpy)
    whole[rows] = found
    return whole


def _build_by_group(graph: Graph, loop: GroupProduct) -> list[da.Array]:
    left, right, ids = map(graph.source, loop.inputs[:3])
    result, (_, *rest) = loop.result, chunks.whole(loop.result.sizes)
    group_cuts = new_grid(result.sizes, result.dtype.size)[0] if loop.is_outer else right.grid[0]

    def read(source: Source, span: chunks.Span) -> Node:
        return source.read((span, *((0, size) for size in source.spec.sizes[1:])))

    def share(rows: chunks.Span, groups: chunks.Span) -> Node:
        other = read(right, rows if loop.is_outer else groups)
        return graph.task(_share, loop, groups, read(left, rows), other, read(ids, rows))

    shares = [[share(rows, groups) for groups in pairwise(group_cuts)] for rows in pairwise(left.grid[0])]
    cuts, sums = (group_cuts, zip(*shares, strict=True)) if loop.is_outer else (left.grid[0], iter(shares))
    nodes = [graph.task(blocks.converted, graph.total(terms), result.dtype) for terms in sums]
    return graph.results((cuts, *rest), nodes)


LOOPS = {MatrixProduct: build, GroupProduct: _build_by_group}
