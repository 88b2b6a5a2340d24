"""Planning a product whose rows fit in one vector, such as points times a rotation, or a batch of small matrices.

Its tiles would be so short that going from one to the next took most of the time. The sums have the same order.
"""

from typing import NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.products.batch import Batch
from opwright.backends.cpu.products.blocks import Arithmetic, Factor, Matrix, packer
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, threads_for
from opwright.backends.cpu.sum_order import PRODUCT_CHAIN
from opwright.core.dtypes import DType
from opwright.core.symbols import lesser

_HEIGHT = 8
"""So many sums at a time hide an FMA's latency."""
_FEW_TERMS = 16
"""For these, converting the left factor's elements one by one is quicker than packing them."""
_MOST_PACKED_TERMS = 4 * PRODUCT_CHAIN
_MOST_ROWS = 64 * _HEIGHT


class Sizes(NamedTuple):
    batch: Batch
    right: Factor
    rows: int
    columns: int
    row_stride: int
    """Of the left factor."""
    block_rows: int
    blocks: int
    """For each matrix."""


def _is_in_place(how: Arithmetic, right: Matrix, columns: int) -> bool:
    return right.dtype == how.total and (right.line_stride == how.total.size or columns == 1)


def is_narrow(how: Arithmetic, left: Matrix, right: Matrix, rows: int, terms: int, columns: int) -> bool:
    if columns > how.lanes or not (_is_in_place(how, right, columns) or terms <= _MOST_PACKED_TERMS):
        return False
    return terms <= _FEW_TERMS or (left.dtype == how.total and (left.term_stride == how.total.size or rows <= _HEIGHT))


def narrow_job(
    how: Arithmetic, left: Matrix, right: Matrix, batch: Batch, rows: int, columns: int, stored: DType, absorbing: bool
) -> Job:
    terms, item, matrices = batch.segment.size, how.total.size, batch.with_segments
    work = matrices * (rows + 4) * (terms + columns + 4) * item
    block_rows = round_up(lesser(ceil_div(rows, ceil_div(threads_for(work), matrices)), _MOST_ROWS), _HEIGHT)
    in_place, blocks = bool(_is_in_place(how, right, columns)), ceil_div(rows, block_rows)
    factor = Factor(None if in_place else packer(right.dtype, how.total, 1), *right[1:], in_place)
    height = _HEIGHT // 2 if rows <= _HEIGHT // 2 else _HEIGHT
    lanes = next(each for each in (1, min(4, how.lanes), how.lanes) if columns <= each)
    variant = Variant("products.narrow_kernel.rows", (left.dtype, how.total, stored, height, lanes, absorbing))
    sizes = Sizes(batch, factor, rows, columns, left.line_stride, block_rows, blocks)
    return job(variant, sizes, blocks=matrices * blocks, work=work, scratch=0 if in_place else terms * how.lanes * item)
