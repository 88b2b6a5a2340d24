"""Planning the conversion, the range check and the stable sort of indices."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opwright.backends import Step
from opwright.backends.cpu.indexing.slices import copier
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.selection.select import SET_PLACES
from opwright.core.dtypes import DType, int32, int64
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops import Gather, Scatter
from opwright.loops.indexing import changed

CHECK_BLOCK = 8192
COUNT, OFFSETS, PLACE = 1, 2, 4
# Each reads all the indices.
_MOST_OWNERS = 8
_LONG_GROUP = 32


class CheckSizes(NamedTuple):
    indices: int
    slots: int


class KeySizes(NamedTuple):
    indices: int
    slots: int
    shift: int


class SortSizes(NamedTuple):
    set_places: int
    indices: int
    slots: int
    uncached: int
    share: int
    """The indices or the slots of a block."""
    shares: int
    pitch: int
    phases: int


def index_dtype(indices: Spec) -> DType:
    return int32 if indices.dtype == int32 else int64


def position_dtype(count: int) -> DType:
    return int32 if count < 1 << 31 else int64


def densifier(model: Array, dtype: DType) -> Callable[[Array], Array]:
    """What makes arrays like this one dense and of this dtype. A uint64 past int64 turns negative, so out of range."""
    if model.dtype != dtype.numpy:
        return lambda array: array.astype(dtype.numpy, order="C")
    return (lambda array: array) if model.flags.c_contiguous else copier(model, Spec(model.shape, dtype))


def with_native_indices(loop: Gather | Scatter, indices: Array, run: Callable[..., int]) -> Step:
    """The step for `run`, whose second array is the indices, dense, and which returns 1 if one is out of range."""
    dense = densifier(indices, index_dtype(loop.indices))

    def step(indexed: Array, indices: Array, *rest: Array) -> None:
        if run(indexed, dense(indices), *rest):
            loop.check_indices(indices)
            raise changed(loop.indices)

    return step


def check_variant(index: DType) -> Variant:
    return Variant("indexing.sort_kernel.check_range", (index,))


def order_variants(index: DType, position: DType) -> list[Variant]:
    return [Variant(f"indexing.sort_kernel.{name}", (index, position)) for name in ("by_shares", "by_owners")]


def sparse_variant(position: DType) -> Variant:
    return Variant("indexing.sort_kernel.unpack_keys", (position,))


def range_check(index: DType, count: int, slots: int) -> Job:
    blocks = ceil_div(count, CHECK_BLOCK)
    return job(check_variant(index), CheckSizes(count, slots), blocks=blocks, work=count * index.size)


def sorter(index: DType, count: int, slots: int, position: DType) -> Callable[[Array, Array, Array], int]:
    """A function that takes indices, and fills their order and the slots' offsets. It returns 1 for a bad index."""
    (by_shares, by_owners), work = order_variants(index, position), 64 * count
    threads, words = threads_for(work), (SET_PLACES, count, slots, count > 1 << 18)
    # Shares of the indices would write to the same cache lines, unless a slot's positions fill several.
    if threads > 1 and count < _LONG_GROUP * slots:
        share = ceil_div(slots, min(threads, _MOST_OWNERS))
        return job(by_owners, [*words, share, 0, 0, 0], blocks=ceil_div(slots, share), work=work)
    shares, pitch = max(1, min(threads_for(16 * count), count // max(slots, 1))), slots + 32
    phases = [
        job(
            by_shares,
            [*words, ceil_div(count, shares), shares, pitch, each],
            blocks=1 if each & OFFSETS else shares,
            work=work,
        )
        for each in ((COUNT, OFFSETS, PLACE) if shares > 1 else (COUNT | OFFSETS | PLACE,))
    ]
    new_counts = allocator_for((shares - 1, pitch), position.numpy)

    def run(indices: Array, order: Array, offsets: Array) -> int:
        counts = new_counts()
        return any(phase(indices, order, offsets, counts) for phase in phases)

    return run


def sparse_sorter(count: int, slots: int, position: DType) -> Callable[[Array, Array, Array], Array | None]:
    """Like `sorter`, for few checked indices into many slots. It gives the slots named, whose offsets alone it fills.

    Empty groups pad them out to as many as there are indices.
    """
    # A key is its index shifted up, plus its position. Any sort of the keys is then stable.
    shift = count.bit_length()
    if shift + slots.bit_length() > 63:
        raise MemoryError(f"{count} indices into {slots} slots are too many to sort")
    unpack = job(sparse_variant(position), KeySizes(count, slots, shift), blocks=1, work=16 * count)

    def run(indices: Array, order: Array, offsets: Array) -> Array | None:
        keys: Array = np.left_shift(indices, shift, dtype=np.int64)
        keys |= np.arange(count)
        keys.sort()
        return None if unpack(keys, order, offsets) else keys

    return run
