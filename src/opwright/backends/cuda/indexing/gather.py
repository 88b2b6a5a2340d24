"""Copies of slices by index, with one variant for each element width."""

import math

import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.indexing.indices import prepare_range_check
from opwright.backends.cuda.layout.stack import tile_size
from opwright.backends.cuda.runtime.launch import Launch, compiled_in, do_nothing, row_tiles, rows_and_columns
from opwright.backends.cuda.runtime.strides import Tensor, layout_of, layouts_around, movable, offset, reach_of
from opwright.loops import Gather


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


def gathering(source: Tensor, indices: Tensor, axis: int) -> Step:
    """A bad index takes zeros."""
    bits, count = movable(source), indices.numel()
    inner, rows = math.prod(bits.shape[axis + 1 :]), math.prod(bits.shape[:axis]) * count
    if not rows * inner:
        return do_nothing
    (programs, shape), reach = row_tiles(rows, inner, tile_size(bits)), max(reach_of(bits, indices), rows * inner)
    arguments = *layouts_around(bits, axis), layout_of(indices), count, compiled_in(inner), rows, source.size(axis)
    launch = Launch(_gather, programs, *arguments, reach=reach, OUTER=rows > count, **shape)
    return lambda source, indices, out: launch(movable(source), indices, movable(out))


def prepare_gather(loop: Gather, source: Tensor, indices: Tensor) -> Step:
    check = prepare_range_check(loop.indices, loop.check_indices, indices, source.size(loop.axis))
    gather = gathering(source, indices, loop.axis % source.dim())

    def step(source: Tensor, indices: Tensor, out: Tensor) -> None:
        check(indices)
        gather(source, indices, out)

    return step


LOOPS = {Gather: prepare_gather}
