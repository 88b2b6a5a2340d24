"""Copies of slices by index, with one variant for each element width."""

import math

import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.indexing.indices import prepare_range_check
from opwright.backends.cuda.layout.stack import tile_size
from opwright.backends.cuda.runtime.launch import Launch, compiled_in, do_nothing, row_tiles, rows_and_columns
from opwright.backends.cuda.runtime.strides import bits_model, layout_of, layouts_around, offset, reach_of
from opwright.backends.cuda.runtime.tensors import Tensor, movable
from opwright.backends.meta import Meta
from opwright.core.symbols import greater
from opwright.loops import Gather
from opwright.loops.indexing import Bound


@triton.jit(do_not_specialize=["count", "rows", "slots"])
def _gather(
    source: tl.tensor,
    indices: tl.tensor,
    out: tl.tensor,
    outer_layout: tl.tuple,
    stride: tl.tensor,
    inner_layout: tl.tuple,
    index_layout: tl.tuple,
    count: tl.tensor,
    inner: tl.tensor,
    rows: tl.tensor,
    slots: tl.tensor,
    OUTER: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    row, column, inside = rows_and_columns(rows, inner, ROWS, COLUMNS, INDEX)
    index = tl.load(indices + offset(row % count if OUTER else row, index_layout), row < rows).to(tl.int64)
    start = index.to(INDEX) * stride + (offset(row // count, outer_layout) if OUTER else 0)
    values = tl.load(source + start + offset(column, inner_layout), inside & (index >= 0) & (index < slots), 0)
    tl.store(out + row * inner + column, values, inside)


def gathering(source: Meta, indices: Meta, axis: int) -> Step:
    """A bad index takes zeros."""
    bits, count = bits_model(source), indices.size
    inner, rows = math.prod(bits.shape[axis + 1 :]), math.prod(bits.shape[:axis]) * count
    if not rows * inner:
        return do_nothing
    (programs, shape), reach = row_tiles(rows, inner, tile_size(bits)), greater(reach_of(bits, indices), rows * inner)
    arguments = *layouts_around(bits, axis), layout_of(indices), count, compiled_in(inner), rows, source.shape[axis]
    launch = Launch(_gather, programs, *arguments, reach=reach, OUTER=rows > count, **shape)
    return lambda source, indices, out: launch(movable(source), indices, movable(out))


def prepare_gather(loop: Gather, source: Meta, indices: Meta) -> Step:
    check = prepare_range_check(loop.indices, Bound.along(loop.source, loop.axis), indices)
    gather = gathering(source, indices, loop.axis % source.ndim)

    def step(source: Tensor, indices: Tensor, out: Tensor) -> None:
        check(indices)
        gather(source, indices, out)

    return step


LOOPS = {Gather: prepare_gather}
