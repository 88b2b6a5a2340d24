"""Checking indices on the card, and sorting them into segments. A bad index belongs to no segment."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from opwright.backends.cuda.runtime.faults import UNSORTED, Verdict, checking, report
from opwright.backends.cuda.runtime.launch import Launch, ceil_div, compiled_in, within
from opwright.backends.cuda.runtime.strides import layout_of, offset, reach_of, strides_of
from opwright.backends.cuda.runtime.tensors import Tensor, contiguous, new_filled, new_tensor, replayed
from opwright.backends.meta import Meta
from opwright.core.groups import SortedSpec
from opwright.core.spec import Spec
from opwright.core.symbols import greater
from opwright.loops.indexing import Bound

_BLOCK, _SEARCHES = 1024, 256
_KEY_TYPES = torch.int8, torch.int16, torch.int32, torch.int64
# Up to here, comparing all pairs in one launch is quicker than the several launches of a radix sort.
_MOST_PAIRS = 1 << 27
_RANKED, _COMPARED = 16, 256


class Segments(NamedTuple):
    """Segment g has the entries `order[offsets[g]:offsets[g + 1]]`, and entry j lies in segment `ids[j]`."""

    ids: Tensor
    order: Tensor | None
    offsets: Tensor
    slots: Tensor | None = None
    """If given, the slot of each segment; and `ids` goes by sorted position, not by entry."""


@triton.jit(do_not_specialize=["site", "count", "slots"])
def _check_indices(
    record: tl.tensor,
    site: tl.tensor,
    indices: tl.tensor,
    keys: tl.tensor,
    layout: tl.tuple,
    count: tl.tensor,
    slots: tl.tensor,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """A key is its index counted from the least number of the keys' type."""
    start = tl.program_id(0).to(INDEX) * BLOCK
    if start + BLOCK <= count:
        _check_block(record, site, indices, keys, layout, count, slots, start + tl.arange(0, BLOCK), True)
    else:
        _check_block(record, site, indices, keys, layout, count, slots, start + tl.arange(0, BLOCK), False)


@triton.jit
def _check_block(
    record: tl.tensor,
    site: tl.tensor,
    indices: tl.tensor,
    keys: tl.tensor,
    layout: tl.tuple,
    count: tl.tensor,
    slots: tl.tensor,
    places: tl.tensor,
    WHOLE: tl.constexpr,
) -> None:
    inside = within(places, count, WHOLE)
    index = tl.load(indices + offset(places, layout), inside).to(tl.int64)  # A huge uint64 turns negative.
    known = report(record, site, index, inside, slots)
    if keys is not None:
        follows = inside & (places > 0)
        falls = follows & (index < tl.load(indices + offset(places - 1, layout), follows).to(tl.int64))
        tl.store(record + UNSORTED, 1, tl.max(falls.to(tl.int32)) > 0)
        tl.store(keys + places, (tl.where(known, index, slots) + _least_key(keys)).to(keys.dtype.element_ty), inside)


@triton.jit
def _least_key(keys: tl.tensor) -> tl.tensor:
    return tl.full((), -(1 << keys.dtype.element_ty.primitive_bitwidth - 1), tl.int64)


@triton.jit
def _slot_at(keys: tl.tensor, places: tl.tensor) -> tl.tensor:
    return tl.load(keys + places).to(tl.int64) - _least_key(keys)


@triton.jit
def _entries_below(keys: tl.tensor, count: tl.tensor, slot: tl.tensor, INDEX: tl.constexpr) -> tl.tensor:
    """By bisection of one or more sorted keys."""
    low, left = tl.zeros(slot.shape, INDEX), count.to(INDEX)
    while left > 1:
        half = left // 2
        low = tl.where(_slot_at(keys, low + half - 1) < slot, low + half, low)
        left -= half
    return low + (_slot_at(keys, low) < slot).to(INDEX)


@triton.jit(do_not_specialize=["count", "slots"])
def _find_offsets(
    keys: tl.tensor,
    offsets: tl.tensor,
    heads: tl.tensor,
    named: tl.tensor,
    count: tl.tensor,
    slots: tl.tensor,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Segment g is slot g. Or, with `heads`, it is the run that starts at sorted position g, and otherwise empty."""
    place = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)
    if heads is None:
        tl.store(offsets + place, _entries_below(keys, count, place.to(tl.int64), INDEX), place <= slots)
    else:
        after = tl.where(place > 0, _slot_at(keys, tl.minimum(tl.maximum(place, 1), count) - 1) + 1, 0)
        tl.store(offsets + place, _entries_below(keys, count, tl.minimum(after, slots), INDEX), place <= count)
        slot = _slot_at(keys, tl.minimum(place, count - 1))
        tl.store(heads + place, _entries_below(keys, count, slot, INDEX), place < count)
        tl.store(named + place, slot, place < count)


@triton.jit
def _ranking_keys(index: tl.tensor, place: tl.tensor, count: tl.tensor, slots: tl.tensor) -> tl.tensor:
    return tl.where((index >= 0) & (index < slots), index, slots).to(tl.int32) * count + place


@triton.jit(do_not_specialize=["site", "count", "slots"])
def _rank(
    record: tl.tensor,
    site: tl.tensor,
    indices: tl.tensor,
    order: tl.tensor,
    offsets: tl.tensor,
    stride: tl.tensor,
    count: tl.tensor,
    slots: tl.tensor,
    RANKED: tl.constexpr,
    COMPARED: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Count the entries that sort before each entry, and then those before each slot's first."""
    place = tl.program_id(0) * RANKED + tl.arange(0, RANKED)
    is_entry = place < count
    index = tl.load(indices + place.to(INDEX) * stride, is_entry, 0).to(tl.int64)
    report(record, site, index, is_entry, slots)
    own = tl.where(is_entry, _ranking_keys(index, place, count, slots), (place - count) * count)
    before, done = tl.zeros((RANKED, COMPARED), tl.int32), tl.zeros((), tl.int32)
    while done < count:
        other = done + tl.arange(0, COMPARED)[None, :]
        others = tl.load(indices + other.to(INDEX) * stride, other < count, 0).to(tl.int64)
        keys = tl.where(other < count, _ranking_keys(others, other, count, slots), 2**31 - 1)
        before += (keys < own[:, None]).to(tl.int32)
        done += COMPARED
    rank = tl.sum(before, 1)
    tl.store(order + rank, place, is_entry)
    tl.store(offsets + place - count, rank, ~is_entry & (place - count <= slots))


def _prepare_check(spec: Spec, bound: Bound, indices: Meta, *, sorts: bool) -> Callable[..., Verdict]:
    count, layout, reach = indices.size, layout_of(indices), reach_of(indices)
    launch = Launch(_check_indices, ceil_div(count, _BLOCK), layout, count, bound.size, reach=reach, BLOCK=_BLOCK)
    return checking(spec, bound, launch, sorts=sorts)


def prepare_range_check(spec: Spec, bound: Bound, indices: Meta) -> Callable[[Tensor], object]:
    """Kernels must mask bad indices all the same: the check may be deferred, and sorted ones were checked earlier."""
    if isinstance(spec, SortedSpec) or not indices.size:
        return lambda indices: None
    check = _prepare_check(spec, bound, indices, sorts=False)
    return lambda indices: check(indices, None)


def ranks_by_counting(count: int, slots: int) -> bool:
    """Every slot takes a program's time, however few the entries."""
    return greater(count, 8 * _COMPARED) * (count + slots + 1) <= _MOST_PAIRS


def prepare_sort(spec: Spec, bound: Bound, indices: Meta, *, by_runs: bool = False) -> Callable[..., Segments]:
    """A function of the indices and of any sorting that comes with them.

    There is a segment for each slot. With `by_runs` there is one for each entry, of which only runs' first hold any.
    """
    (count,), slots = indices.shape, bound.size
    if isinstance(spec, SortedSpec):
        return _as_given
    position = torch.int32 if greater(count, slots) < 1 << 31 else torch.int64
    if not count:
        return lambda indices: Segments(indices, None, new_filled(indices, (slots + 1,), 0, position))
    if not by_runs and ranks_by_counting(count, slots):
        arguments, programs = (compiled_in(*strides_of(indices)), count, slots), ceil_div(count + slots + 1, _RANKED)
        launch = Launch(_rank, programs, *arguments, reach=reach_of(indices), RANKED=_RANKED, COMPARED=_COMPARED)
        rank = checking(spec, bound, launch)

        def by_counting(indices: Tensor) -> Segments:
            order, offsets = new_tensor(indices, count, position), new_tensor(indices, slots + 1, position)
            rank(indices, order, offsets)
            return Segments(contiguous(indices), order, offsets)

        return by_counting
    # A radix sort takes a pass for each byte of its keys.
    key_type, segments = next(each for each in _KEY_TYPES if slots < 256**each.itemsize), count if by_runs else slots
    check = _prepare_check(spec, bound, indices, sorts=True)
    search = Launch(_find_offsets, ceil_div(segments + 1, _SEARCHES), count, slots, reach=count, BLOCK=_SEARCHES)

    def by_radix(indices: Tensor) -> Segments:
        keys, offsets = new_tensor(indices, count, key_type), new_tensor(indices, segments + 1, position)
        both = _sorted(keys, check(indices, keys))
        keys, order = _first(both), _second(both)
        heads, named = (new_tensor(indices, count, position) if by_runs else None for _ in range(2))
        search(keys, offsets, heads, named)
        return Segments(heads if by_runs else contiguous(indices), order, offsets, named)

    return by_radix


_first, _second = replayed(itemgetter(0)), replayed(itemgetter(1))


@replayed
def _sorted(keys: Tensor, verdict: Verdict) -> Any:
    """The keys in order, and that order or None."""
    return keys.sort(stable=True) if verdict.may_be_unsorted else (keys, None)


def _as_given(ids: Tensor, *sorting: Tensor) -> Segments:
    return Segments(contiguous(ids), contiguous(sorting[0]) if len(sorting) > 1 else None, contiguous(sorting[-1]))
