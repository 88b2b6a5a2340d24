"""Copies along an axis. A put first finds each slot's last update, and so becomes a take."""

import math

import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.indexing.indices import prepare_range_check
from opwright.backends.cuda.runtime.launch import Launch, ceil_div
from opwright.backends.cuda.runtime.strides import Layout, Tensor, as_bits, layout_of, offset, reach_of
from opwright.core.spec import Spec
from opwright.loops.indexing import PutAlong, TakeAlong

_BLOCK = 1024


@triton.jit
def _take_along(
    source: tl.tensor,
    indices: tl.tensor,
    fallback: tl.tensor,
    out: tl.tensor,
    source_layout: tl.tuple,
    stride: tl.tensor,
    index_layout: tl.tuple,
    fallback_layout: tl.tuple,
    slots: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """An index of -1 takes the fallback's element."""
    places = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    inside = places < size
    index = tl.load(indices + offset(places, index_layout), inside, other=0).to(tl.int64)
    known = inside & (index >= 0) & (index < slots)
    values = tl.load(source + offset(places, source_layout) + index.to(INDEX) * stride, known, 0)
    if fallback is not None:
        kept = tl.load(fallback + offset(places, fallback_layout), inside & (index < 0))
        values = tl.where(index < 0, kept, values)
    tl.store(out + places, values, inside)


@triton.jit
def _find_last(
    indices: tl.tensor,
    last: tl.tensor,
    layout: tl.tuple,
    count: tl.tensor,
    slots: tl.tensor,
    inner: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """The greatest of some integers does not depend on their order."""
    places = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    row, inside = places // inner, places < size
    index = tl.load(indices + offset(places, layout), inside, other=0).to(tl.int64)
    known = inside & (index >= 0) & (index < slots)
    turns = (row % count).to(last.dtype.element_ty)
    tl.atomic_max(last + (row // count * slots + index.to(INDEX)) * inner + places % inner, turns, known, sem="relaxed")


def _spread(tensor: Tensor, sizes: tuple[int, ...]) -> Layout:
    """The layout of a tensor that is repeated to this shape, which may have one more axis at its end."""
    return layout_of((tensor if tensor.dim() == len(sizes) else tensor.unsqueeze(-1)).expand(sizes))


def _taking(source: Tensor, indices: Tensor, fallback: Tensor | None, sizes: tuple[int, ...], axis: int) -> Launch:
    bits, kept = as_bits(source), None if fallback is None else as_bits(fallback)
    sizes, size = (*sizes, *bits.shape[len(sizes) :]), math.prod(sizes) * math.prod(bits.shape[len(sizes) :])
    strides = [0 if each == axis or bits.size(each) == 1 else bits.stride(each) for each in range(bits.dim())]
    across = layout_of(torch.empty_strided(sizes, strides, device="meta"))
    arguments = across, bits.stride(axis), _spread(indices, sizes), (0,) if kept is None else layout_of(kept)
    reach = reach_of(bits, indices, *[kept] * (kept is not None))
    return Launch(_take_along, ceil_div(size, _BLOCK), *arguments, source.size(axis), size, reach=reach, BLOCK=_BLOCK)


def prepare_take(loop: TakeAlong, source: Tensor, indices: Tensor) -> Step:
    check = prepare_range_check(loop.indices, loop.lookup.check_indices, indices, source.size(loop.axis))
    take = _taking(source, indices, None, loop.result.sizes, loop.axis)

    def step(source: Tensor, indices: Tensor, out: Tensor) -> None:
        check(indices)
        if loop.result.size:
            take(as_bits(source), indices, None, as_bits(out))

    return step


def prepare_put(loop: PutAlong, target: Tensor, indices: Tensor, updates: Tensor) -> Step:
    slots, lines = target.size(loop.axis), Spec(loop.index_sizes, "int64")
    check = prepare_range_check(loop.indices, loop.lookup.check_indices, indices, slots)
    _, count, inner = lines.around(loop.axis)
    model = torch.empty(
        lines.replacing(loop.axis, slots), dtype=torch.int32 if count < 1 << 31 else torch.int64, device="meta"
    )
    arguments = layout_of(indices), count, slots, inner, lines.size
    find = Launch(_find_last, ceil_div(lines.size, _BLOCK), *arguments, reach=reach_of(indices, model), BLOCK=_BLOCK)
    take = _taking(updates, model, target, loop.target.sizes, loop.axis)

    def step(target: Tensor, indices: Tensor, updates: Tensor, out: Tensor) -> None:
        check(indices)
        if not loop.updates.size:
            out.copy_(target)
            return
        last = indices.new_full(model.shape, -1, dtype=model.dtype)
        find(indices, last)
        take(as_bits(updates), last, as_bits(target), as_bits(out))

    return step


LOOPS = {PutAlong: prepare_put, TakeAlong: prepare_take}
