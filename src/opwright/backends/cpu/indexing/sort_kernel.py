"""The kernels that check and sort indices."""

from collections.abc import Callable, Iterator, Sequence

from opwright.backends.cpu.indexing.indexed_kernel import checked, is_below, own_places, require_below
from opwright.backends.cpu.indexing.sort import (
    CHECK_BLOCK,
    CHUNK,
    COUNT,
    MOST_DIGIT_BITS,
    OFFSETS,
    PLACE,
    CheckSizes,
    OwnerSizes,
    RadixSizes,
    ShareSizes,
    SortSizes,
)
from opwright.backends.cpu.jit.control import bisected, chosen, in_vectors, require
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    counting,
    lane_mask,
    least,
    load,
    most,
    prefetch,
    set_bits,
    splat,
    store,
    within,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word, any_lane, literal, stack_array
from opwright.backends.cpu.machine import PREFETCH_BYTES
from opwright.core.dtypes import DType, int64

_AHEAD = 16


def check_range(index: DType) -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, indices = sizes(call, CheckSizes), tensor(call, 0, index) + first * CHECK_BLOCK
        for done, lanes in in_vectors(least(last * CHECK_BLOCK, size.indices) - first * CHECK_BLOCK, 32):
            prefetch(indices + done, PREFETCH_BYTES // 2, lanes * index.size)
            require_below(load(indices + done, lanes), size.slots)

    return kernel


@staged
def _clear(counts: Pointer, length: Word) -> None:
    for done, lanes in in_vectors(length, 16):
        store(counts + done, literal(0, counts.dtype, lanes))


@staged
def _to_offsets(counts: Pointer, length: Word, total: Word) -> None:
    """Replace each count by the sum of `total` and those before it."""
    for place in range(length):
        counts[place], total = total, total + counts[place]


@staged
def _place(
    size: SortSizes, indices: Pointer, places: Sequence[Word], laters: Sequence[Word], cursors: Pointer, order: Pointer
) -> None:
    """Put these positions where their slots' cursors point, and move those on."""
    if size.prefetches:
        for later in checked(indices, laters, size.slots):
            prefetch(order + cursors[later])
    targets: tuple[Word, ...] = ()
    for slot in checked(indices, places, size.slots):
        targets += (cursors[slot],)
        cursors[slot] = targets[-1] + 1
    for place, target in zip(places, targets, strict=True):
        require(within(target, size.indices))
        order[target] = place


def by_shares(index: DType, position: DType) -> Callable[..., None]:
    """A counting sort. Each share of the indices has a row of counts, which become the places where its positions go.

    The last share's row is the offsets after their leading zero, which it thus leaves as they should be.
    """

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, indices = sizes(call, ShareSizes), tensor(call, 0, index)
        order, offsets, slots = tensor(call, 1, position), tensor(call, 2, position), size.sort.slots
        counts = tensor(call, 3, position) if size.shares > 1 else offsets
        for share in range(first, last):
            own = counts + share * size.counts_pitch if share < size.shares - 1 else offsets + 1
            start = share * size.share_indices
            end = least(start + size.share_indices, size.sort.indices)
            if size.phases & COUNT:
                _clear(own, slots)
                for done, lanes in in_vectors(end - start, 8):
                    for slot in checked(indices + (start + done), range(lanes), slots):
                        own[slot] += 1
            if size.phases & OFFSETS:
                offsets[0], total = 0, 0
                for slot in range(slots):
                    for place in range(slot, (size.shares - 1) * size.counts_pitch, size.counts_pitch):
                        counts[place], total = total, total + counts[place]
                    offsets[slot + 1], total = total, total + offsets[slot + 1]
            if size.phases & PLACE:
                for done, lanes in in_vectors(end - start, 4):
                    later = least(start + done + _AHEAD, end - lanes)
                    places, laters = ([each + turn for turn in range(lanes)] for each in (start + done, later))
                    _place(size.sort, indices, places, laters, own, order)

    return kernel


@staged
def _are_sorted(indices: Pointer, count: Word) -> Word:
    """False too if they are too few for a vector."""
    last = count - 17
    for start in range(0, last + 16 if last > 0 else 0, 16):
        pair = indices + least(start, last)
        if any_lane(load(pair, 16) > load(pair + 1, 16)):
            return False
    return last > 0


@staged
def _own_sorted(size: SortSizes, indices: Pointer, order: Pointer, ends: Pointer, low: Word, slots: Word) -> None:
    """An owner's part for indices that are in order, where each count would wait for the last. `ends` are cleared."""
    checked(indices, [0, size.indices - 1], size.slots)
    begin = bisected(0, size.indices, lambda place: indices[place] < low)
    end = bisected(0, size.indices, lambda place: indices[place] < low + slots)
    for done, lanes in in_vectors(most(end - begin, 0), 8):
        store(order + (begin + done), splat(begin + done, order.dtype, lanes) + counting(lanes, order.dtype))
        for turn, slot in enumerate(checked(indices + (begin + done), range(lanes), size.slots)):
            ends[slot] = begin + done + turn + 1
    reached = begin
    for slot in range(low, low + slots):
        ends[slot] = reached = most(reached, ends[slot])


def by_owners(index: DType, position: DType) -> Callable[..., None]:
    """A counting sort in which each block owns a range of the slots, and so a range of the order."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, owned_slots, set_places = sizes(call, OwnerSizes)
        indices, order, offsets = tensor(call, 0, index), tensor(call, 1, position), tensor(call, 2, position)
        low, cursors, offsets[0] = first * owned_slots, offsets + 1, 0
        slots = least(last * owned_slots, size.slots) - low

        def chunks() -> Iterator[tuple[Word, Word, Pointer, Word]]:
            for start in range(0, size.indices, CHUNK):
                length = least(CHUNK, size.indices - start)
                yield start, length, *own_places(indices + start, length, size.slots, low, slots, set_places)

        _clear(cursors + low, slots)
        if _are_sorted(indices, size.indices):
            _own_sorted(size, indices, order, cursors, low, slots)
            return
        below = 0
        for start, length, mine, count in chunks():
            for done, lanes in in_vectors(length if low else 0, 32):
                below += set_bits(lane_mask(is_below(load(indices + (start + done), lanes), low)))
            for done, lanes in in_vectors(count, 4):
                for slot in checked(indices + start, [mine[done + turn] for turn in range(lanes)], size.slots):
                    cursors[slot] += 1
        _to_offsets(cursors + low, slots, below)
        for start, _, mine, count in chunks():
            for done, lanes in in_vectors(count, 4):
                places, laters = (
                    [start + mine[each + turn] for turn in range(lanes)] for each in (done, done + _AHEAD)
                )
                _place(size, indices, places, laters, cursors, order)

    return kernel


@staged
def _radix_sorted(size: RadixSizes, keys: Pointer, spare: Pointer) -> Pointer:
    """Which of the two buffers ends with the keys in order. Their positions are in order already."""
    cursors, digits = stack_array(int64, 1 << MOST_DIGIT_BITS), 1 << size.digit_bits
    for shift in range(size.position_bits, size.key_bits, size.digit_bits):
        _clear(cursors, digits)
        for place in range(size.indices):
            cursors[keys[place] >> shift & digits - 1] += 1
        _to_offsets(cursors, digits, 0)
        for done, lanes in in_vectors(size.indices, 4):
            for key in [keys[done + turn] for turn in range(lanes)]:
                cursor = cursors + (key >> shift & digits - 1)
                spare[cursor[0]], cursor[0] = key, cursor[0] + 1
        keys, spare = spare, keys
    return keys


def by_digits(index: DType, position: DType) -> Callable[..., None]:
    """A radix sort, whose time does not grow with the slots. It also lists the distinct slots."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        size, indices, named = sizes(call, RadixSizes), tensor(call, 0, index), tensor(call, 3, int64)
        order, offsets = tensor(call, 1, position), tensor(call, 2, position)
        for place in range(size.indices):
            named[place] = checked(indices, [place], size.slots)[0] << size.position_bits | place
        keys, groups, before = _radix_sorted(size, named, scratch(call, worker, int64)), 0, -1
        for place in range(size.indices):
            key = keys[place]
            slot = key >> size.position_bits
            order[place], named[groups], offsets[groups] = key & (1 << size.position_bits) - 1, slot, place
            groups, before = groups + chosen(slot != before, 1, 0), slot
        for group in range(groups, size.indices):
            named[group], offsets[group] = before, size.indices
        offsets[size.indices] = size.indices

    return kernel
