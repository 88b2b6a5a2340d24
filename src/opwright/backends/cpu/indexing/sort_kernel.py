"""The kernels that check and sort indices."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opwright.backends.cpu.groups import stacking
from opwright.backends.cpu.indexing.indexed_kernel import checked, is_below, own_places, require_below
from opwright.backends.cpu.indexing.shares import CHUNK
from opwright.backends.cpu.indexing.sort import CHECK_BLOCK, COUNT, OFFSETS, PLACE, CheckSizes, KeySizes, SortSizes
from opwright.backends.cpu.jit.bit_counts import set_bits
from opwright.backends.cpu.jit.flow import Variable, Word, as_long_as, bisected, chosen, each, in_vectors, require, when
from opwright.backends.cpu.jit.frame import sizes, tensor
from opwright.backends.cpu.jit.simd import (
    address_of,
    counting,
    lane_mask,
    least,
    load,
    most,
    pointer,
    prefetch,
    splat,
    store,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import WORD, Pointer, any_lane, builder, literal
from opwright.core.dtypes import DType, int64

_AHEAD = 16


def check_range(index: DType) -> Callable[..., None]:
    def emit(call: int, first: int, last: int, worker: int) -> None:
        size: Any = sizes(call, CheckSizes)
        indices = tensor(call, 0, index) + first * CHECK_BLOCK
        for done, lanes in in_vectors(least(last * CHECK_BLOCK, size.indices) - first * CHECK_BLOCK, 32):
            prefetch(indices + done, 2048, lanes * index.size)
            require_below(load(indices + done, lanes), size.slots)

    return emit


def _clear(counts: Pointer, length: Word) -> None:
    for done, lanes in in_vectors(length, 16):
        store(counts + done, literal(0, counts.dtype, lanes))


def _place(
    size: Any, indices: Pointer, places: Sequence[Word], laters: Sequence[Word], cursors: Pointer, order: Pointer
) -> None:
    """Put these positions where their slots' cursors point, and move those on."""
    targets = []
    with when(size.uncached > 0):
        for later in checked(indices, laters, size.slots):
            prefetch(order + cursors[later])
    for slot in checked(indices, places, size.slots):
        targets.append(cursors[slot])
        cursors[slot] = targets[-1] + 1
    for place, target in zip(places, targets, strict=True):
        require(within(target, size.indices))
        order[target] = place


def by_shares(index: DType, position: DType) -> Callable[..., None]:
    """A counting sort. Each share of the indices has a row of counts, which become the places where its positions go.

    The last share's row is the offsets after their leading zero, which it thus leaves as they should be.
    """

    def emit(call: int, first: int, last: int, worker: int) -> None:
        size: Any = sizes(call, SortSizes)
        indices, (order, offsets, counts) = tensor(call, 0, index), (tensor(call, n, position) for n in (1, 2, 3))
        with each(first, last) as share:
            row = chosen(share < size.shares - 1, address_of(counts + share * size.pitch), address_of(offsets + 1))
            own, start = pointer(row, position), share * size.share
            end = least(start + size.share, size.indices)
            with when(size.phases & COUNT > 0):
                _clear(own, size.slots)
                for done, abreast in in_vectors(end - start, 8):
                    for slot in checked(indices + (start + done), range(abreast), size.slots):
                        own[slot] += 1
            with when(size.phases & OFFSETS > 0):
                offsets[0], total = 0, Variable(0)
                with each(0, size.slots) as slot:
                    with each(slot, (size.shares - 1) * size.pitch, size.pitch) as place:
                        counts[place], total.value = total.value, total.value + counts[place]
                    offsets[slot + 1], total.value = total.value, total.value + offsets[slot + 1]
            with when(size.phases & PLACE > 0):
                for done, abreast in in_vectors(end - start, 4):
                    later = least(start + done + _AHEAD, end - abreast)
                    places, laters = ([each + turn for turn in range(abreast)] for each in (start + done, later))
                    _place(size, indices, places, laters, own, order)

    return emit


def _rise(indices: Pointer, count: Word) -> Word:
    """Whether there are a few vectors of them, and they never fall."""

    def falls(place: Word) -> Word:
        return any_lane(load(indices + place, 16) > load(indices + (place + 1), 16))

    place, last = Variable(0), count - 17
    with when(last > 0), as_long_as(lambda: (place.value < last) & ~falls(least(place.value, last))):
        place.value += 16
    with when((last > 0) & (place.value >= last)):
        place.value = chosen(falls(last), 0, count)
    return (last > 0) & (place.value >= count)


def _own_sorted(size: Any, indices: Pointer, order: Pointer, ends: Pointer, low: Word, slots: Word) -> None:
    """An owner's part for indices that are in order, where each count would wait for the last. `ends` are cleared."""
    checked(indices, [0, size.indices - 1], size.slots)
    begin = bisected(0, size.indices, lambda place: indices[place] < low)
    end = bisected(0, size.indices, lambda place: indices[place] < low + slots)
    for done, lanes in in_vectors(most(end - begin, 0), 8):
        store(order + (begin + done), splat(begin + done, order.dtype, lanes) + counting(lanes, order.dtype))
        for turn, slot in enumerate(checked(indices + (begin + done), range(lanes), size.slots)):
            ends[slot] = begin + done + turn + 1
    reached = Variable(begin)
    with each(low, low + slots) as slot:
        ends[slot] = reached.value = most(reached.value, ends[slot])


def by_owners(index: DType, position: DType) -> Callable[..., None]:
    """A counting sort in which each block has a range of the slots, and so a range of the order to itself."""

    def emit(call: int, first: int, last: int, worker: int) -> None:
        size: Any = sizes(call, SortSizes)
        indices, order, offsets = tensor(call, 0, index), tensor(call, 1, position), tensor(call, 2, position)
        low, cursors, total = first * size.share, offsets + 1, Variable(0)
        slots, offsets[0] = least(last * size.share, size.slots) - low, 0

        def chunks() -> Iterator[tuple[Word, Word, Pointer, Word]]:
            with each(0, size.indices, CHUNK) as start:
                length = least(CHUNK, size.indices - start)
                yield start, length, *own_places(indices + start, length, size.slots, low, slots, size.set_places)

        _clear(cursors + low, slots)
        with when(_rise(indices, size.indices)):
            _own_sorted(size, indices, order, cursors, low, slots)
            builder().ret(WORD(0))
        for start, length, mine, count in chunks():
            for done, lanes in in_vectors(chosen(low > 0, length, 0), 32):
                total.value += set_bits(lane_mask(is_below(load(indices + (start + done), lanes), low)))
            for done, abreast in in_vectors(count, 4):
                for slot in checked(indices + start, [mine[done + turn] for turn in range(abreast)], size.slots):
                    cursors[slot] += 1
        with each(low, low + slots) as slot:
            cursors[slot], total.value = total.value, total.value + cursors[slot]
        for start, _, mine, count in chunks():
            for done, abreast in in_vectors(count, 4):
                places, laters = (
                    [start + mine[each + turn] for turn in range(abreast)] for each in (done, done + _AHEAD)
                )
                _place(size, indices, places, laters, cursors, order)

    return emit


def unpack_keys(position: DType) -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        """From sorted keys to their order and offsets. The distinct slots take the keys' place."""
        size, keys = sizes(call, KeySizes), tensor(call, 0, int64)
        order, offsets = tensor(call, 1, position), tensor(call, 2, position)
        groups, before = 0, -1
        for place in range(size.indices):
            key = keys[place]
            slot = key >> size.shift
            if not within(slot, size.slots):
                return 1
            order[place], keys[groups], offsets[groups] = key & (1 << size.shift) - 1, slot, place
            groups, before = groups + chosen(slot != before, 1, 0), slot
        for group in range(groups, size.indices):
            keys[group], offsets[group] = before, size.indices
        offsets[size.indices] = size.indices
        return 0

    return kernel


def stack_indices(index: DType) -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, indices, longer = sizes(call, stacking.Sizes), tensor(call, 0, index), tensor(call, 1, index)
        for place in range(size.indices):
            slot = indices[place]
            if not within(slot, size.slots):
                return 1
            for row in range(size.stack):
                longer[row * size.indices + place] = row * size.slots + slot
        return 0

    return kernel
