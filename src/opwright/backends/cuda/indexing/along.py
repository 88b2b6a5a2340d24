"""Copies along an axis. A put first finds each slot's last update, and so becomes a take."""

import math

import numpy as np
import torch
import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.indexing.indices import prepare_range_check
from opwright.backends.cuda.runtime.launch import Launch, ceil_div, do_nothing
from opwright.backends.cuda.runtime.strides import Layout, bits_model, layout_of, offset, reach_of, strides_of
from opwright.backends.cuda.runtime.tensors import Tensor, as_bits, copy_into, new_filled
from opwright.backends.meta import Meta
from opwright.core.spec import Spec
from opwright.loops.indexing import Bound, PutAlong, TakeAlong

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


def _spread(tensor: Meta, sizes: tuple[int, ...]) -> Layout:
    """The layout of a tensor that is repeated to this shape, which may have one more axis at its end."""
    if tensor.ndim < len(sizes):
        tensor = Meta((*tensor.shape, 1), tensor.dtype, (*tensor.strides, 0))
    return layout_of(tensor.broadcast_to(sizes))


def _taking(source: Meta, indices: Meta, fallback: Meta | None, sizes: tuple[int, ...], axis: int) -> Launch:
    bits, kept = bits_model(source), [] if fallback is None else [bits_model(fallback)]
    sizes, size = (*sizes, *bits.shape[len(sizes) :]), math.prod(sizes) * math.prod(bits.shape[len(sizes) :])
    one_slot = Meta([1 if each == axis else length for each, length in enumerate(bits.shape)], bits.dtype, bits.strides)
    layouts = _spread(one_slot, sizes), strides_of(bits)[axis], _spread(indices, sizes)
    arguments = *layouts, layout_of(kept[0]) if kept else (0,), source.shape[axis], size
    return Launch(_take_along, ceil_div(size, _BLOCK), *arguments, reach=reach_of(bits, indices, *kept), BLOCK=_BLOCK)


def prepare_take(loop: TakeAlong, source: Meta, indices: Meta) -> Step:
    check = prepare_range_check(loop.indices, Bound.along(loop.source, loop.axis), indices)
    take = _taking(source, indices, None, loop.result.sizes, loop.axis) if loop.result.size else do_nothing

    def step(source: Tensor, indices: Tensor, out: Tensor) -> None:
        check(indices)
        take(as_bits(source), indices, None, as_bits(out))

    return step


def prepare_put(loop: PutAlong, target: Meta, indices: Meta, updates: Meta) -> Step:
    slots, lines = target.shape[loop.axis], Spec(loop.index_sizes, "int64")
    check = prepare_range_check(loop.indices, Bound.along(loop.target, loop.axis), indices)
    (_, count, inner), is_empty = lines.around(loop.axis), not loop.updates.size
    turn_type = "int32" if count < 1 << 31 else "int64"
    model = Meta(Spec(lines.replacing(loop.axis, slots), turn_type).sizes, np.dtype(turn_type))
    arguments = layout_of(indices), count, slots, inner, lines.size
    find = Launch(_find_last, ceil_div(lines.size, _BLOCK), *arguments, reach=reach_of(indices, model), BLOCK=_BLOCK)
    take = _taking(updates, model, target, loop.target.sizes, loop.axis)

    def step(target: Tensor, indices: Tensor, updates: Tensor, out: Tensor) -> None:
        check(indices)
        if is_empty:
            copy_into(out, target)
            return
        last = new_filled(indices, model.shape, -1, getattr(torch, turn_type))
        find(indices, last)
        take(as_bits(updates), last, as_bits(target), as_bits(out))

    return step


LOOPS = {PutAlong: prepare_put, TakeAlong: prepare_take}
