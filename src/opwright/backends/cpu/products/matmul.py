"""Planning the product of two matrices, or of two batches of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.indexing.slices import copier
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.products import blocks, constants
from opwright.backends.cpu.products.batch import Axis, Batch, as_lines, axes_of, batch_of
from opwright.backends.cpu.products.blocks import TILE_ROWS, Arithmetic, Blocks, Matrix
from opwright.backends.cpu.products.constants import PackedProduct
from opwright.backends.cpu.products.narrow import is_narrow, narrow_job
from opwright.backends.cpu.products.vector import is_along_terms, vector_job
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.sum_order import (
    MOST_PARTIAL_PRODUCTS,
    PRODUCT_CHAIN,
    SEGMENT_TERMS_PER_LINE,
    SHORTEST_PRODUCT_SEGMENT,
    SHORTEST_SMALL_PRODUCT_SEGMENT,
    SHORTEST_VECTOR_PRODUCT,
)
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, as_dtype
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser
from opwright.loops import Loop
from opwright.loops.products import MatrixProduct


class Sizes(NamedTuple):
    blocks: Blocks
    batch: Batch
    rows: int
    columns: int
    matrix_bytes: int


def _terms(loop: MatrixProduct) -> int:
    return loop.left.sizes[-2 if loop.transposed[0] else -1]


def _vector_place(loop: MatrixProduct) -> int | None:
    """Which factor has a single line for each matrix of the other, if one has. It decides the order of the sums."""
    if (terms := _terms(loop)) < SHORTEST_VECTOR_PRODUCT:
        return None
    return next((place for place in (1, 0) if loop.inputs[1 - place].size == loop.result.size * terms), None)


def prepare(loop: MatrixProduct, inputs: Sequence[Meta], out: Meta | None, packed: Matrix | None = None) -> Step:
    """The right factor may come `packed`, with those strides."""
    if not loop.result.size:
        return lambda *arrays: None
    models, reads = map(list, zip(*map(blocks.readable, inputs, loop.inputs), strict=True))
    batch, dtype = loop.result.sizes[: max(0, *(each.ndim - 2 for each in inputs))], loop.result.dtype

    def lines(place: int) -> Meta:
        return as_lines(models[place], batch, loop.transposed[place] != bool(place))

    shortest = SHORTEST_PRODUCT_SEGMENT
    if (place := _vector_place(loop)) is None:
        job_for = partial(_matrix_job, lines(0), lines(1), packed, dtype, loop.absorbing)
        most_lines = loop.result.size // lesser(lines(0).shape[-2], lines(1).shape[-2])
        shortest = lesser(greater(most_lines * SEGMENT_TERMS_PER_LINE, SHORTEST_SMALL_PRODUCT_SEGMENT), shortest)
    else:
        if is_along_terms(lines(1 - place)) and not is_along_terms(lines(place)):
            spec = loop.inputs[place]
            models[place], reads[place] = Meta(spec.sizes, spec.dtype.numpy), copier(inputs[place], spec)
        job_for = partial(vector_job, lines(1 - place), lines(place), dtype, loop.absorbing)
    multiply = _in_segments(job_for, _terms(loop), loop.result.size, dtype, shortest)
    if place == 0:
        return lambda left, right, out: multiply(reads[1](right), reads[0](left), out)
    return lambda left, right, out: multiply(reads[0](left), reads[1](right), out)


def _in_segments(job_for: Callable[[DType, int], Job], terms: int, results: int, dtype: DType, shortest: int) -> Step:
    """`job_for` takes the type to store, and the terms in a segment."""
    if terms < 2 * shortest or 2 * results > MOST_PARTIAL_PRODUCTS:
        return job_for(dtype, terms)
    most = lesser(terms // shortest, MOST_PARTIAL_PRODUCTS // results)
    length, total = round_up(ceil_div(terms, most), PRODUCT_CHAIN), blocks.total_for(dtype)
    count = ceil_div(terms, length)
    multiply, allocate = job_for(total, length), allocator_for((count, results), total.numpy)
    # A row of ones adds up the segments.
    one = np.broadcast_to(total.numpy.type(1), 1)
    ones, sums = Meta((1, count), total.numpy, (0, 0)), Meta((count, results), total.numpy).transpose((1, 0))
    add_for = partial(_matrix_job, ones, sums, None, dtype, False)
    add_up = _in_segments(add_for, count, results, dtype, SHORTEST_PRODUCT_SEGMENT)

    def step(left: Array, right: Array, out: Array) -> None:
        multiply(left, right, parts := allocate())
        add_up(one, parts, out)

    return step


def _matrix_job(
    left: Meta, right: Meta, packed: Matrix | None, dtype: DType, absorbing: bool, stored: DType, length: int
) -> Job:
    (rows, terms), columns, axes = left.shape[-2:], right.shape[-2], axes_of(left, right)
    a, b = (Matrix(as_dtype(each.dtype), *each.strides[-2:]) for each in (left, right))
    if axes and axes[0].right == 0 and (rows == 1 or axes[0].left == rows * a.line_stride):
        # Items that share their right factor are one tall matrix.
        inner = axes.pop(0)
        a, rows = a._replace(line_stride=inner.left) if rows == 1 else a, rows * inner.size
    how, result = blocks.arithmetic_for(a.dtype, b.dtype, dtype), Matrix(stored, columns * stored.size, stored.size)
    swaps = not packed and 4 * columns <= how.lanes + 2 and columns < lesser(rows, terms // 4)
    if (not swaps or rows <= how.lanes) and not packed and is_narrow(how, a, b, rows, length, columns):
        batch = batch_of(axes, terms, Axis(length, a.term_stride, b.term_stride))
        return narrow_job(how, a, b, batch, rows, columns, stored, absorbing)
    if swaps:  # The transposed product fills more lanes.
        a, b, rows, columns, result = b, a, columns, rows, Matrix(stored, result.term_stride, result.line_stride)
        how, axes = blocks.arithmetic_for(a.dtype, b.dtype, dtype), [Axis(x.size, x.right, x.left) for x in axes]
    b = packed or b
    batch = batch_of(axes, terms, Axis(length, a.term_stride, b.term_stride))
    matrices = batch.with_segments
    work = matrices * blocks.work_of(how, rows, length, columns)
    counts = blocks.cut(how, a, rows, columns, matrices, work, not packed and rows <= TILE_ROWS)

    def job_for(how: Arithmetic, each: Blocks) -> Job:
        variant = Variant("products.blocks_kernel.batches", how.shape)
        sizes = Sizes(each, batch, rows, columns, rows * columns * stored.size)
        return job(variant, sizes, blocks=matrices * counts[0] * counts[1], work=work, scratch=each.scratch.end)

    extent = blocks.most_rows(rows, counts[0]), terms, columns
    plan = partial(blocks.blocks_for, a, b, result, extent, counts, is_packed=packed is not None)
    multiply = blocks.in_tries(how, plan, job_for, absorbing)
    return (lambda left, right, out: multiply(right, left, out)) if swaps else multiply


def _with_constants(loop: MatrixProduct, arrays: Sequence[Array | None]) -> tuple[Loop, dict[int, Array]] | None:
    right = arrays[1]
    if right is None or not loop.result.size or _vector_place(loop) is not None:
        return None
    panels = constants.panels_of(right, loop)
    return None if panels is None else (PackedProduct(loop), {1: panels})


def _prepare_packed(loop: PackedProduct, inputs: Sequence[Meta], out: Meta | None) -> Step:
    right = loop.product.right
    return prepare(loop.product, [inputs[0], Meta(right.sizes, right.dtype.numpy)], out, loop.strides)


LOOPS = {MatrixProduct: Planner(prepare, with_constants=_with_constants), PackedProduct: Planner(_prepare_packed)}
