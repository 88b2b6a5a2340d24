"""Planning the product of two matrices, or of two batches of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opwright.backends import Step, cpu
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.planner import Planner
from opwright.backends.cpu.products import blocks
from opwright.backends.cpu.products.blocks import TILE_ROWS, Blocks, Matrix
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.cpu.sum_order import MOST_PARTIAL_PRODUCTS, PRODUCT_CHAIN, SHORTEST_PRODUCT_SEGMENT
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, as_dtype
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import lesser
from opwright.loops import Map, Reduce
from opwright.loops.fused import Fused
from opwright.loops.products import MatrixProduct
from opwright.scalar import cast, element
from opwright.scalar.absorbing import absorbing_product

_SHORTEST_DOT = 64


class Axis(NamedTuple):
    """Of the batch, with each factor's stride."""

    size: int
    left: int
    right: int


class Sizes(NamedTuple):
    blocks: Blocks
    rows: int
    terms: int
    columns: int
    matrices: int
    matrix_bytes: int
    segment_terms: int
    rank: int
    axes: Address
    """From the innermost out."""


def prepare(loop: MatrixProduct, inputs: Sequence[Meta], out: Meta | None) -> Step:
    if not loop.result.size:
        return lambda *arrays: None
    (left, to_left), (right, to_right) = map(blocks.readable, inputs, loop.inputs)
    rank = max(left.ndim, right.ndim, 2) - 2
    batch, dtype = loop.result.sizes[:rank], loop.result.dtype
    left, right = _as_lines(left, batch, loop.transposed[0]), _as_lines(right, batch, not loop.transposed[1])
    is_dot = left.shape[-2] * right.shape[-2] == 1 and left.shape[-1] >= _SHORTEST_DOT
    multiply = (_dots if is_dot else _product)(left, right, dtype, loop.absorbing)
    return lambda left, right, out: multiply(to_left(left), to_right(right), out)


def _as_lines(factor: Meta, batch: Sequence[int], swaps: bool) -> Meta:
    """As (*batch, lines, terms)."""
    if factor.ndim > 1 and swaps:
        factor = factor.transpose([*range(factor.ndim - 2), -1, -2])
    return factor.broadcast_to((*batch, *(1, *factor.shape)[-2:]))


def _dots(left: Meta, right: Meta, dtype: DType, absorbing: bool) -> Step:
    """A single sum would fill one lane of a tile, so it is a reduction instead."""
    a, b = (cast(element(Spec(x.shape, x.dtype, name)), dtype.compute) for x, name in ((left, "x1"), (right, "x2")))
    is_truth, terms = dtype.kind == "bool", Spec(left.shape, dtype.compute)
    products = Map(absorbing_product(a, b) if absorbing else a & b if is_truth else a * b, terms)
    total = Reduce(terms, Spec(left.shape[:-1], dtype), (left.ndim - 1,), "maximum" if is_truth else "add")
    return cpu.prepare(Fused(total, (products,)), [left, right], None)


def _product(left: Meta, right: Meta, dtype: DType, absorbing: bool) -> Step:
    terms, results = left.shape[-1], math.prod(left.shape[:-1]) * right.shape[-2]
    if terms < 2 * SHORTEST_PRODUCT_SEGMENT or 2 * results > MOST_PARTIAL_PRODUCTS:
        return _job(left, right, dtype, dtype, absorbing, terms, 1)
    most = lesser(terms // SHORTEST_PRODUCT_SEGMENT, MOST_PARTIAL_PRODUCTS // results)
    length = round_up(ceil_div(terms, most), PRODUCT_CHAIN)
    count, total = (
        ceil_div(terms, length),
        blocks.arithmetic_for(as_dtype(left.dtype), as_dtype(right.dtype), dtype).total,
    )
    multiply, allocate = (
        _job(left, right, dtype, total, absorbing, length, count),
        allocator_for((count, results), total.numpy),
    )
    # A row of ones adds up the segments.
    one = np.broadcast_to(np.ones(1, total.numpy), 1)
    ones, sums = Meta((1, count), total.numpy, (0, 0)), Meta((count, results), total.numpy).transpose((1, 0))
    add_up = _product(ones, sums, dtype, False)

    def step(left: Array, right: Array, out: Array) -> None:
        multiply(left, right, partial := allocate())
        add_up(one, partial, out)

    return step


def _batch_axes(left: Meta, right: Meta) -> list[Axis]:
    """The fewest, from the innermost out."""
    axes: list[Axis] = []
    for axis in map(Axis, left.shape[-3::-1], left.strides[-3::-1], right.strides[-3::-1]):
        if axes and (axis.left, axis.right) == (axes[-1].size * axes[-1].left, axes[-1].size * axes[-1].right):
            axes[-1] = axes[-1]._replace(size=axes[-1].size * axis.size)
        elif axis.size != 1:
            axes.append(axis)
    return axes


def _job(left: Meta, right: Meta, dtype: DType, stored: DType, absorbing: bool, length: int, segments: int) -> Job:
    """Each segment has `length` terms, and results of its own, which are `stored` in that type."""
    (rows, terms), columns, axes = left.shape[-2:], right.shape[-2], _batch_axes(left, right)
    a, b = (Matrix(as_dtype(each.dtype), *each.strides[-2:]) for each in (left, right))
    if axes and axes[0].right == 0 and (rows == 1 or axes[0].left == rows * a.line_stride):
        # Items that share their right factor are one tall matrix.
        inner = axes.pop(0)
        a, rows = a._replace(line_stride=inner.left) if rows == 1 else a, rows * inner.size
    how, result = blocks.arithmetic_for(a.dtype, b.dtype, dtype), Matrix(stored, columns * stored.size, stored.size)
    swaps = 4 * columns <= how.lanes + 2 and columns < lesser(rows, terms // 4)
    if swaps:  # The transposed product fills more lanes.
        a, b, rows, columns, result = b, a, columns, rows, Matrix(stored, *result[:0:-1])
        how, axes = blocks.arithmetic_for(a.dtype, b.dtype, dtype), [Axis(x.size, x.right, x.left) for x in axes]
        if rows == 1:
            result = result._replace(term_stride=stored.size)
    matrices = math.prod(axis.size for axis in axes)
    work = segments * matrices * blocks.work_of(how, rows, length, columns)
    counts = blocks.cut(how, rows, columns, segments * matrices, work, rows <= TILE_ROWS)
    block_rows = blocks.most_rows(rows, counts[0])
    variant = Variant("products.blocks_kernel.batches", (how.total.size, how.group, how.lanes, how.panel))

    def job_for(each: Blocks) -> Job:
        matrix_bytes = rows * columns * stored.size
        sizes = Sizes(
            each, rows, terms, columns, matrices, matrix_bytes, length, len(axes), Words(axes) if axes else None
        )
        count = segments * matrices * counts[0] * counts[1]
        return job(variant, sizes, blocks=count, work=work, scratch=each.scratch.end)

    planned = blocks.blocks_for(how, a, b, result, (block_rows, terms, columns), counts)
    multiply = blocks.absorbing_job(how, planned, job_for, absorbing)
    return (lambda left, right, out: multiply(right, left, out)) if swaps else multiply


LOOPS = {MatrixProduct: Planner(prepare)}
