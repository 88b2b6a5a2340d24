"""The groups family. With ids that come sorted, nothing here waits for the card."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.groups.segments import Entries, Folding, prepare_fold
from opwright.backends.cuda.indexing.indices import prepare_range_check, prepare_sort
from opwright.backends.cuda.jit.folds import functions_of, share_function
from opwright.backends.cuda.jit.numbers import narrowed, product, torch_compute_type, widened
from opwright.backends.cuda.reductions.reduce import in_pairs
from opwright.backends.cuda.runtime.launch import (
    THREADS,
    Launch,
    ceil_div,
    compiled_in,
    fitted,
    row_tiles,
    rows_and_columns,
    word_of,
)
from opwright.backends.cuda.runtime.strides import layout_of, offset, reach_of, strides_of
from opwright.backends.cuda.runtime.tensors import Tensor, copy_into, new_tensor, replayed
from opwright.backends.meta import Meta
from opwright.core.dtypes import float16, float32, float64
from opwright.core.groups import sorting_of
from opwright.core.symbols import greater
from opwright.loops.groups import GatherDot, GroupOrder, GroupReduce, GroupSoftmax, GroupStatistics
from opwright.loops.indexing import Bound
from opwright.scalar import constant
from opwright.scalar.folds import MOST_FLOAT32_TERMS

_TILE = 4 * THREADS


def _folder(loop: GroupReduce, values: Meta, *edges: Meta) -> Callable[..., None]:
    axis, fold = loop.axis % values.ndim, loop.fold(knows_counts=True)
    if fold.averages and loop.values.dtype != float16:
        fold = fold.wide  # A float32 sum may overflow where its mean does not.
    ending = "raw" if loop.raw else "finished"
    fill = word_of(constant(loop.filler.payload, fold.output))
    folding = Folding(fold, functions_of(fold), ending, fill, loop.ddof)
    target = Meta(loop.result.sizes, values.dtype)
    if loop.raw:
        target = Meta((*target.shape[:2], 1, *target.shape[3:]), target.dtype, target.strides)
    return prepare_fold(folding, Entries(axis, loop.absorbing, values, *edges), loop.count, loop.size, target)


def _prepare_reduce(loop: GroupReduce, *tensors: Meta) -> Step:
    return _prepare_statistics(GroupStatistics((loop,)), *tensors)


def _prepare_statistics(statistics: GroupStatistics, values: Meta, ids: Meta, *rest: Meta) -> Step:
    """They share the sort, which is most of the work."""
    loop, results = statistics.parts[0], len(statistics.parts)
    edges = len(rest) - len(sorting_of(loop.ids))
    sort, check_sources = prepare_sort(loop.ids, Bound.of_ids(loop.size), ids), None
    if loop.sources:
        check_sources = prepare_range_check(loop.sources, Bound.along(loop.values, loop.axis % values.ndim), rest[0])
    folders = [_folder(part, values, *rest[:edges]) for part in statistics.parts]

    def step(values: Tensor, ids: Tensor, *rest: Tensor) -> None:
        if check_sources:
            check_sources(rest[0])
        segments = sort(ids, *rest[edges:-results])
        for reduce, result in zip(folders, rest[-results:], strict=True):
            reduce(result, None, segments, values, *rest[:edges])

    return step


@triton.jit(do_not_specialize=["count", "groups", "rows"])
def _shares(
    values: tl.tensor,
    ids: tl.tensor,
    states: tl.tensor,
    out: tl.tensor,
    layout: tl.tuple,
    id_stride: tl.tensor,
    count: tl.tensor,
    groups: tl.tensor,
    inner: tl.tensor,
    rows: tl.tensor,
    SHARE: tl.constexpr,
    OUTER: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    row, column, inside = rows_and_columns(rows, inner, ROWS, COLUMNS, INDEX)
    group = tl.load(ids + (row % count if OUTER else row) * id_stride, row < rows).to(tl.int64)
    known = inside & (group >= 0) & (group < groups)
    peak = states + ((row // count * groups if OUTER else 0) + group.to(INDEX)) * 2 * inner + column
    value = widened(tl.load(values + offset(row * inner + column, layout), inside))
    share = SHARE((tl.load(peak, known, 0), tl.load(peak + inner, known, 0)), value)[0]
    tl.store(out + row * inner + column, narrowed(share, out.dtype.element_ty), inside)


def _prepare_softmax(loop: GroupSoftmax, values: Meta, ids: Meta, *sorting: Meta) -> Step:
    (outer, count, inner), states = loop.values.around(loop.axis), loop.normalisers.result
    normalise = _prepare_reduce(loop.normalisers, values, ids, *sorting)
    (programs, shape), is_empty = row_tiles(outer * count, inner, 2 * _TILE), not loop.values.size
    launch = Launch(
        _shares,
        programs,
        *(layout_of(values), *strides_of(ids), count, loop.size, compiled_in(inner), outer * count),
        reach=greater(reach_of(values, ids), states.size),
        SHARE=share_function(states.dtype),
        OUTER=outer > 1,
        **shape,
    )

    def step(values: Tensor, ids: Tensor, *rest: Tensor) -> None:
        found = new_tensor(values, states.sizes, torch_compute_type(states.dtype))
        normalise(values, ids, *rest[:-1], found)
        if not is_empty:
            launch(values, ids, found, rest[-1])

    return step


@replayed
def _write_order(order: Tensor, found: Tensor | None) -> None:
    order.copy_(torch.arange(len(order), device=order.device) if found is None else found)


def _prepare_order(loop: GroupOrder, ids: Meta) -> Step:
    sort = prepare_sort(loop.ids, Bound.of_ids(loop.size), ids)

    def step(ids: Tensor, order: Tensor, offsets: Tensor) -> None:
        found = sort(ids)
        _write_order(order, found.order)
        copy_into(offsets, found.offsets)

    return step


@triton.jit
def _row_starts(
    rows: tl.tensor, strides: tl.tuple, length: tl.tensor, entry: tl.tensor, inside: tl.tensor, INDEX: tl.constexpr
) -> tl.tuple:
    """`strides` has that of the indices and that of the rows."""
    row = tl.load(rows + entry * strides[0], inside).to(tl.int64)
    return row.to(INDEX) * strides[1], inside & (row >= 0) & (row < length)


@triton.jit(do_not_specialize=["length1", "length2", "sums"])
def _dots(
    x1: tl.tensor,
    rows1: tl.tensor,
    x2: tl.tensor,
    rows2: tl.tensor,
    out: tl.tensor,
    strides1: tl.tuple,
    length1: tl.tensor,
    layout1: tl.tuple,
    strides2: tl.tuple,
    length2: tl.tensor,
    layout2: tl.tuple,
    sums: tl.tensor,
    heads: tl.tensor,
    width: tl.tensor,
    ABSORBING: tl.constexpr,
    TERM: tl.constexpr,
    TOTAL: tl.constexpr,
    SUMS: tl.constexpr,
    TERMS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    place = (tl.program_id(0).to(INDEX) * SUMS + tl.arange(0, SUMS))[:, None]
    start1, known1 = _row_starts(rows1, strides1, length1, place // heads, place < sums, INDEX)
    start2, known2 = _row_starts(rows2, strides2, length2, place // heads, place < sums, INDEX)
    total, done = tl.zeros((SUMS, TERMS), TOTAL), tl.zeros((), INDEX)
    while done < width:
        column = (done + tl.arange(0, TERMS))[None, :]
        term, inside = place % heads * width + column, known1 & known2 & (column < width)
        a = widened(tl.load(x1 + start1 + offset(term, layout1), inside, 0))
        b = widened(tl.load(x2 + start2 + offset(term, layout2), inside, 0))
        total += product(a.to(TERM), b.to(TERM), ABSORBING).to(TOTAL)
        done += TERMS
    tl.store(out + place, narrowed(in_pairs(total), out.dtype.element_ty), place < sums)


def _prepare_dot(loop: GatherDot, *tensors: Meta) -> Step:
    checks, sides = [], list[object]()
    for table, named, x, rows in zip(loop.inputs[::2], loop.inputs[1::2], tensors[::2], tensors[1::2], strict=True):
        checks.append(prepare_range_check(named, Bound.along(table, 0), rows))
        sides += (*strides_of(rows), compiled_in(strides_of(x)[0])), x.shape[0], layout_of(x, range(1, x.ndim))
    sums, columns = loop.rows1.size * loop.heads, fitted(loop.width, _TILE)
    total, is_empty = loop.dtype.compute, not sums
    if total == float32 and loop.width > MOST_FLOAT32_TERMS * columns:
        total = float64
    launch = Launch(
        _dots,
        ceil_div(sums, _TILE // columns),
        *(*sides, sums, compiled_in(loop.heads), loop.width),
        reach=reach_of(*tensors),
        ABSORBING=loop.absorbing,
        TERM=getattr(tl, loop.dtype.compute.name),
        TOTAL=getattr(tl, total.name),
        SUMS=_TILE // columns,
        TERMS=columns,
    )

    def step(*tensors: Tensor) -> None:
        for check, rows in zip(checks, tensors[1::2], strict=True):
            check(rows)
        if not is_empty:
            launch(*tensors)

    return step


LOOPS = {
    GatherDot: _prepare_dot,
    GroupOrder: _prepare_order,
    GroupReduce: _prepare_reduce,
    GroupSoftmax: _prepare_softmax,
    GroupStatistics: _prepare_statistics,
}
