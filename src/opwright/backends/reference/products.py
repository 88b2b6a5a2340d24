"""Matrix products in plain NumPy."""

import numpy as np

from opwright.backends.absorbing import absorbing_product
from opwright.core.parameters import Array
from opwright.loops.products import MatrixProduct


def _product(loop: MatrixProduct, left: Array, right: Array, out: Array) -> None:
    compute = loop.result.dtype.compute.numpy
    left, right = (each.mT if swap else each for each, swap in zip((left, right), loop.transposed, strict=True))
    left, right = left.astype(compute), right.astype(compute)
    out[...] = np.matmul(left, right)
    if loop.absorbing and np.isnan(out).any():
        out[...] = absorbing_product(left, right, np)


LOOPS = {MatrixProduct: _product}
