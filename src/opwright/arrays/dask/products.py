"""Matrix products, through Dask's own."""

import dask.array as da

from opwright.arrays.coercion import refuse_masked_chunk
from opwright.arrays.dask import chunks
from opwright.arrays.dask.graph import Graph
from opwright.backends.absorbing import absorbing_product
from opwright.loops.products import MatrixProduct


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


LOOPS = {MatrixProduct: build}
