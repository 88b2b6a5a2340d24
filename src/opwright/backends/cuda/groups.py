"""The group family. With ids that come sorted, nothing here waits for the card."""

from functools import partial

import numpy as np
import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.folds import function_of, functions_of
from opwright.backends.cuda.indices import prepare_range_check, prepare_sort
from opwright.backends.cuda.launch import THREADS, Launch, ceil_div, compiled_in, fitted
from opwright.backends.cuda.layout import Tensor, as_bits, layout_of, offset, reach_of
from opwright.backends.cuda.numbers import narrowed, torch_compute_type, widened
from opwright.backends.cuda.runs import Folding, prepare_runs
from opwright.core.groups import sorting_of
from opwright.loops.groups import GatherDot, GroupOrder, GroupReduce, GroupSoftmax
from opwright.loops.indices import check_indices
from opwright.scalar.expression import constant_word
from opwright.scalar.folds import share_of

_TILE = 4 * THREADS


def _prepare_reduce(loop: GroupReduce, values: Tensor, ids: Tensor, *rest: Tensor) -> Step:
    axis, fold, result = loop.axis % values.dim(), loop.fold(), loop.result
    edges = rest[: len(rest) - len(sorting_of(loop.ids))]
    sort, check_sources = prepare_sort(loop.ids, loop.check_indices, ids, loop.size), None
    if loop.sources:
        refuse = partial(check_indices, indices=loop.sources, indexed=loop.values, axis=axis)
        check_sources = prepare_range_check(loop.sources, refuse, edges[0], values.size(axis))
    folding = Folding(
        fold, functions_of(fold), "raw" if loop.raw else "finished", constant_word(loop.filler), loop.ddof
    )
    model = values.new_empty(result.sizes, device="meta")
    reduce = prepare_runs(folding, model.narrow(2, 0, 1) if loop.raw else model, axis, loop.count, values, *edges)
    empty = (
        0 if loop.raw else int(np.array(loop.filler.payload).astype(result.dtype.numpy).view(f"i{result.dtype.size}"))
    )

    def step(values: Tensor, ids: Tensor, *rest: Tensor) -> None:
        keys, order = sort(ids, *rest[len(edges) : -2])
        if check_sources:
            check_sources(rest[0])
        as_bits(rest[-1]).fill_(empty)
        reduce(rest[-1], keys, order, values, *rest[: len(edges)])

    return step


@triton.jit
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
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    places = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    row = places // inner
    inside = row < rows
    group = tl.load(ids + row % count * id_stride, inside).to(tl.int64)
    known = inside & (group >= 0) & (group < groups)
    peak = states + (row // count * groups + group.to(INDEX)) * 2 * inner + places % inner
    value = widened(tl.load(values + offset(places, layout), inside))
    share = SHARE((tl.load(peak, known), tl.load(peak + inner, known)), value)[0]
    tl.store(out + places, narrowed(share, out.dtype.element_ty), inside)


def _prepare_softmax(loop: GroupSoftmax, values: Tensor, ids: Tensor, *sorting: Tensor) -> Step:
    (outer, count, inner), states = loop.values.around(loop.axis), loop.normalisers.result
    normalise = _prepare_reduce(loop.normalisers, values, ids, *sorting)
    launch = Launch(
        _shares,
        ceil_div(loop.values.size, _TILE),
        *(layout_of(values), ids.stride(0), count, loop.size, compiled_in(inner), outer * count),
        reach=max(reach_of(values, ids), states.size),
        SHARE=function_of("a, value", [share_of(states.dtype)]),
        BLOCK=_TILE,
    )

    def step(values: Tensor, ids: Tensor, *rest: Tensor) -> None:
        found = values.new_empty(states.sizes, dtype=torch_compute_type(states.dtype))
        normalise(values, ids, *rest[:-1], found)
        if loop.values.size:
            launch(values, ids, found, rest[-1])

    return step


def _prepare_order(loop: GroupOrder, ids: Tensor) -> Step:
    sort = prepare_sort(loop.ids, loop.check_indices, ids, loop.size)

    def step(ids: Tensor, order: Tensor, offsets: Tensor) -> None:
        keys, found = sort(ids)
        order.copy_(torch.arange(len(ids), device=ids.device) if found is None else found)
        offsets[:-1] = torch.searchsorted(keys, torch.arange(loop.size, device=ids.device).to(keys.dtype))
        offsets[-1:].fill_(len(ids))

    return step


@triton.jit
def _row_starts(rows: tl.tensor, side: tl.tuple, entry: tl.tensor, inside: tl.tensor, INDEX: tl.constexpr) -> tl.tuple:
    """`side` has the stride of the indices, the number of rows and their stride."""
    row = tl.load(rows + entry * side[0], inside).to(tl.int64)
    return row.to(INDEX) * side[2], inside & (row >= 0) & (row < side[1])


@triton.jit
def _dots(
    x1: tl.tensor,
    rows1: tl.tensor,
    x2: tl.tensor,
    rows2: tl.tensor,
    out: tl.tensor,
    side1: tl.tuple,
    layout1: tl.tuple,
    side2: tl.tuple,
    layout2: tl.tuple,
    sums: tl.tensor,
    heads: tl.tensor,
    width: tl.tensor,
    COMPUTE: tl.constexpr,
    SUMS: tl.constexpr,
    HALVINGS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    place = (tl.program_id(0).to(INDEX) * SUMS + tl.arange(0, SUMS))[:, None]
    start1, known1 = _row_starts(rows1, side1, place // heads, place < sums, INDEX)
    start2, known2 = _row_starts(rows2, side2, place // heads, place < sums, INDEX)
    total = tl.zeros((SUMS, 1 << HALVINGS), COMPUTE)
    for first in range(0, width, 1 << HALVINGS):
        column = (first + tl.arange(0, 1 << HALVINGS).to(INDEX))[None, :]
        term, inside = place % heads * width + column, known1 & known2 & (column < width)
        a = widened(tl.load(x1 + start1 + offset(term, layout1), inside, 0))
        total += a * widened(tl.load(x2 + start2 + offset(term, layout2), inside, 0))
    # Pair by pair, since the order of a longer `tl.sum` depends on the strides.
    for halving in tl.static_range(HALVINGS):
        total = tl.sum(tl.reshape(total, (SUMS, 1 << HALVINGS - halving - 1, 2)), 2)
    tl.store(out + place, narrowed(total, out.dtype.element_ty), place < sums)


def _prepare_dot(loop: GatherDot, *tensors: Tensor) -> Step:
    checks, sides = [], list[object]()
    for table, named, x, rows in zip(loop.inputs[::2], loop.inputs[1::2], tensors[::2], tensors[1::2], strict=True):
        checks.append(
            prepare_range_check(named, partial(check_indices, indices=named, indexed=table, axis=0), rows, len(x))
        )
        sides += (rows.stride(0), len(x), compiled_in(x.stride(0))), layout_of(x, range(1, x.dim()))
    sums, columns = loop.rows1.size * loop.heads, fitted(loop.width, _TILE)
    launch = Launch(
        _dots,
        ceil_div(sums, _TILE // columns),
        *(*sides, sums, compiled_in(loop.heads), loop.width),
        reach=reach_of(*tensors),
        COMPUTE=getattr(tl, loop.x1.dtype.compute.name),
        SUMS=_TILE // columns,
        HALVINGS=columns.bit_length() - 1,
    )

    def step(*tensors: Tensor) -> None:
        for check, rows in zip(checks, tensors[1::2], strict=True):
            check(rows)
        if sums:
            launch(*tensors)

    return step


LOOPS = {
    GatherDot: _prepare_dot,
    GroupOrder: _prepare_order,
    GroupReduce: _prepare_reduce,
    GroupSoftmax: _prepare_softmax,
}
