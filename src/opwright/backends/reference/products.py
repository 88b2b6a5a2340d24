"""Matrix products in plain NumPy."""

import numpy as np

from opwright.backends.absorbing import absorbing_product
from opwright.core.parameters import Array
from opwright.loops.products import GroupProduct, MatrixProduct


def _product(loop: MatrixProduct, left: Array, right: Array, out: Array) -> None:
    compute = loop.result.dtype.compute.numpy
    left, right = (each.mT if swap else each for each, swap in zip((left, right), loop.transposed, strict=True))
    left, right = left.astype(compute), right.astype(compute)
    out[...] = np.matmul(left, right)
    if loop.absorbing and np.isnan(out).any():
        out[...] = absorbing_product(left, right, np)


def _by_group(loop: GroupProduct, left: Array, right: Array, ids: Array, *rest: Array) -> None:
    loop.bound.check(ids, loop.ids)
    out, transposed = rest[-1], (loop.is_outer, loop.transposed)
    one = MatrixProduct(loop.left, loop.right, loop.result, transposed, loop.absorbing)
    out[...] = 0
    for group in np.unique(ids):
        rows = ids == group
        mine, place = (rows, group) if loop.is_outer else (group, rows)
        _product(one, left[rows], right[mine], part := out[place])
        out[place] = part


LOOPS = {MatrixProduct: _product, GroupProduct: _by_group}
