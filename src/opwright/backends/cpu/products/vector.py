"""Planning the product of a matrix and a vector, which reads each element once, in the order in which they lie."""

from typing import NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import L1_BYTES, crowded
from opwright.backends.cpu.products.batch import Axis, Batch, axes_of, batch_of
from opwright.backends.cpu.products.blocks import MOST_STREAMED_BYTES, total_for
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, threads_for
from opwright.backends.cpu.sum_order import PRODUCT_LANE_BYTES
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, as_dtype

STREAMS = 4
"""Runs of memory that are read side by side."""
_MOST_STREAMS = 64
"""With prefetching, up to so many are quicker than keeping each lane's sums in memory."""


class Sizes(NamedTuple):
    batch: Batch
    lines: int
    line_stride: int
    block_lines: int
    blocks: int
    """For each matrix."""
    depth: int
    """The terms that each lane's sums take their share of, before the next lane's have their turn."""


def is_along_terms(matrix: Meta) -> bool:
    return matrix.strides[-1] == matrix.itemsize


def _is_short(terms: int, pitch: int) -> bool:
    """Whether the first cache holds a piece of each term's row at once."""
    return terms * pitch <= L1_BYTES or terms <= _MOST_STREAMS // 4 or (terms <= _MOST_STREAMS and not crowded(pitch))


def vector_job(matrix: Meta, vector: Meta, dtype: DType, absorbing: bool, stored: DType, length: int) -> Job:
    """For factors shaped (*batch, lines, terms). Each segment has `length` terms, and results that are `stored` so."""
    (lines, terms), total = matrix.shape[-2:], total_for(dtype)
    batch = batch_of(axes_of(matrix, vector), terms, Axis(length, matrix.strides[-1], vector.strides[-1]))
    matrices, lanes = batch.with_segments, PRODUCT_LANE_BYTES // total.size
    work = matrices * (lines + 1) * (length * matrix.itemsize + 64)
    constants = as_dtype(matrix.dtype), as_dtype(vector.dtype), total, stored, absorbing
    if is_along_terms(matrix) and is_along_terms(vector):
        variant, scratch = Variant("products.vector_kernel.along_terms", constants), 0
        block_lines = round_up(ceil_div(L1_BYTES, length * matrix.itemsize), STREAMS)
    elif (is_dense := matrix.strides[-2] == matrix.itemsize) and _is_short(length, matrix.strides[-1]):
        variant, scratch = Variant("products.vector_kernel.in_registers", constants), 0
        block_lines = round_up(ceil_div(L1_BYTES, length * matrix.itemsize), lanes)
    else:
        variant = Variant("products.vector_kernel.along_lines", (*constants, is_dense))
        share = ceil_div(lines, ceil_div(threads_for(work), matrices))
        block_lines = round_up(ceil_div(share, ceil_div(share, MOST_STREAMED_BYTES // total.size)), lanes)
        scratch = PRODUCT_LANE_BYTES * block_lines
    # While all the lanes' sums fit in the first cache, the matrix is read from start to end.
    depth, blocks = length if scratch > L1_BYTES else STREAMS * lanes, ceil_div(lines, block_lines)
    sizes = Sizes(batch, lines, matrix.strides[-2], block_lines, blocks, depth)
    return job(variant, sizes, blocks=matrices * blocks, work=work, scratch=scratch)
