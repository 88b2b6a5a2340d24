"""Planning the conversion, the range check and the stable sort of indices."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends import Step
from opwright.backends.cpu.indexing.slices import copier
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.machine import L2_BYTES
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import in_python
from opwright.backends.cpu.runtime.words import Address
from opwright.backends.cpu.selection.select import SET_PLACES
from opwright.backends.meta import Meta
from opwright.core.dtypes import DType, int32, int64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser
from opwright.loops import Gather, Scatter
from opwright.loops.indexing import changed

CHECK_BLOCK = 8192
CHUNK = 4096
"""Indices that a kernel lists on its stack at a time, at most."""
MOST_AHEAD = 64
"""How many indices ahead a kernel may look to prefetch."""
COUNT, OFFSETS, PLACE = 1, 2, 4
"""The phases of a counting sort, as flags."""
MOST_DIGIT_BITS = 11

# Each reads all the indices.
_MOST_OWNERS = 8
_LONG_GROUP = 32


class CheckSizes(NamedTuple):
    indices: int
    slots: int


class SortSizes(NamedTuple):
    indices: int
    slots: int
    prefetches: int
    """Whether the order is too large for the cache."""


class ShareSizes(NamedTuple):
    sort: SortSizes
    phases: int
    shares: int
    share_indices: int
    counts_pitch: int


class OwnerSizes(NamedTuple):
    sort: SortSizes
    owned_slots: int
    set_places: Address


class RadixSizes(NamedTuple):
    """A key is an index shifted up, plus its position."""

    indices: int
    slots: int
    position_bits: int
    key_bits: int
    digit_bits: int


def index_dtype(indices: Spec) -> DType:
    return int32 if indices.dtype == int32 else int64


def position_dtype(count: int) -> DType:
    return int32 if count < 1 << 31 else int64


def _converted(array: Array, dtype: Any) -> Array:
    return array.astype(dtype, order="C")


def densifier(model: Meta, dtype: DType) -> Callable[[Array], Array]:
    """What makes arrays like this one dense and of this dtype. A uint64 past int64 turns negative, so out of range."""
    if model.dtype != dtype.numpy:
        return lambda array: in_python(_converted, array, dtype.numpy)
    return (lambda array: array) if model.is_dense else copier(model, Spec(model.shape, dtype))


def with_native_indices(loop: Gather | Scatter, indices: Meta, run: Callable[..., int]) -> Step:
    """The step for `run`, whose second array is the indices, dense, and which returns 1 if one is out of range."""
    dense = densifier(indices, index_dtype(loop.indices))

    def step(indexed: Array, indices: Array, *rest: Array) -> None:
        if run(indexed, dense(indices), *rest):
            loop.check_indices(indices)
            raise changed(loop.indices)

    return step


def range_check(index: DType, count: int, slots: int) -> Job:
    variant, blocks = Variant("indexing.sort_kernel.check_range", (index,)), ceil_div(count, CHECK_BLOCK)
    return job(variant, CheckSizes(indices=count, slots=slots), blocks=blocks, work=count * index.size)


def _variant(function: str, index: DType, position: DType) -> Variant:
    return Variant(f"indexing.sort_kernel.{function}", (index, position))


def sorter(index: DType, count: int, slots: int, position: DType) -> Job:
    """A function that takes indices, and fills their order and the slots' offsets. It returns 1 for a bad index."""
    sort = SortSizes(indices=count, slots=slots, prefetches=count * position.size > L2_BYTES)
    work = 64 * count
    threads = threads_for(work)
    # Shares of the indices would write to the same cache lines, unless a slot's positions fill several.
    if threads > 1 and count < _LONG_GROUP * slots:
        owned = ceil_div(slots, lesser(threads, _MOST_OWNERS))
        sizes = OwnerSizes(sort=sort, owned_slots=owned, set_places=SET_PLACES)
        return job(_variant("by_owners", index, position), sizes, blocks=ceil_div(slots, owned), work=work)

    mean_group = count // greater(slots, 1)
    shares = greater(1, lesser(threads_for(16 * count), mean_group))
    pitch = slots + 32  # Threads' rows of counts must not share a cache line.

    def planned(phases: int, blocks: int) -> Job:
        each = ceil_div(count, shares)
        sizes = ShareSizes(sort=sort, phases=phases, shares=shares, share_indices=each, counts_pitch=pitch)
        return job(_variant("by_shares", index, position), sizes, blocks=blocks, work=work)

    if shares == 1:
        return planned(COUNT | OFFSETS | PLACE, 1)
    jobs = planned(COUNT, shares), planned(OFFSETS, 1), planned(PLACE, shares)
    new_counts = allocator_for((shares - 1, pitch), position.numpy)

    def run(indices: Array, order: Array, offsets: Array) -> int:
        counts = new_counts()
        return any(each(indices, order, offsets, counts) for each in jobs)

    return run


def sparse_sorter(index: DType, count: int, slots: int, position: DType) -> Callable[..., Array | None]:
    """Like `sorter`, for few indices into many slots. It gives the slots named, whose offsets alone it fills.

    Empty groups pad them out to as many as there are indices. A bad index gives None.
    """
    position_bits, slot_bits = count.bit_length(), greater(slots - 1, 1).bit_length()
    if position_bits + slot_bits > 63:
        raise MemoryError(f"{count} indices into {slots} slots are too many to sort")
    # A digit with more values than there are keys would spend its time on empty counts.
    passes = ceil_div(slot_bits, lesser(greater(position_bits, 4), MOST_DIGIT_BITS))
    sizes = RadixSizes(
        indices=count,
        slots=slots,
        position_bits=position_bits,
        key_bits=position_bits + slot_bits,
        digit_bits=ceil_div(slot_bits, passes),
    )
    sort = job(_variant("by_digits", index, position), sizes, blocks=1, work=64 * count, scratch=8 * count + 8)
    new_slots = allocator_for((count,), int64.numpy)
    return lambda indices, order, offsets: None if sort(indices, order, offsets, named := new_slots()) else named
