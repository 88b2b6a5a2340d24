"""The kernels that check and sort indices."""

from collections.abc import Callable

from opwright.backends.cpu.indexing import partition
from opwright.backends.cpu.indexing.indexed_kernel import checked, require_below
from opwright.backends.cpu.indexing.sort import (
    CHECK_BLOCK,
    COUNT,
    MOST_DIGIT_BITS,
    OFFSETS,
    PLACE,
    CheckSizes,
    Pass,
    PassArrays,
    PassSizes,
    RadixSizes,
)
from opwright.backends.cpu.jit.control import bisected, chosen, in_vectors, require
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import counting, divide, least, load, most, prefetch, splat, store, view, within
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word, any_lane, literal, stack_array
from opwright.backends.cpu.machine import CACHE_LINE, PREFETCH_BYTES
from opwright.core.dtypes import DType, int64, uint16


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


class _Pass:
    """One pass's arrays, and its work on a range of the entries. A *digit* is what the pass sorts an index by."""

    def __init__(self, call: Word, form: Pass) -> None:
        def array(name: str, dtype: DType) -> Pointer:
            return tensor(call, PassArrays._fields.index(name), dtype)

        self.form, self.size, self.indices = form, sizes(call, PassSizes), array("indices", form.indices)
        self.counts, self.offsets = array("counts", form.position), array("offsets", form.position)
        self.bucket_offsets, self.low_bits = array("bucket_offsets", form.position), array("low_bits", uint16)
        self.given_order, self.order = array("given_order", form.position), array("order", form.position)
        self.given_values, self.values = (array(name, form.carried or uint16) for name in ("given_values", "values"))
        wanted = (self.order, form.orders), (self.values, form.carried), (self.low_bits, form.to_buckets)
        self.results = [result for result, is_wanted in wanted if is_wanted]

    def border(self, bucket: Word) -> Word:
        """Where a bucket's entries start. A first pass finds them all in one."""
        if self.form.within_buckets:
            return least(most(self.bucket_offsets[bucket], 0), self.size.indices)
        return bucket * self.size.indices

    def _digit(self, index: Word) -> Word:
        return index >> self.size.low_bits if self.form.to_buckets else index

    @staged
    def count(self, start: Word, stop: Word, bound: Word, counts: Pointer) -> None:
        for done, lanes in in_vectors(most(stop - start, 0), 8):
            if self.form.within_buckets:
                for result in self.results:
                    prefetch(result + (start + done))
            for index in checked(self.indices + (start + done), range(lanes), bound):
                counts[self._digit(index)] += 1

    @staged
    def place(self, start: Word, stop: Word, bound: Word, cursors: Pointer) -> None:
        """Put the entries where their digits' cursors point, and move those on."""
        form = self.form
        for done, lanes in in_vectors(most(stop - start, 0), 4):
            places = [start + done + turn for turn in range(lanes)]
            indices = checked(self.indices, places, bound)
            positions = [self.given_order[place] for place in places] if form.within_buckets and form.orders else places
            values = [load(self.given_values + place, 1) for place in places] if form.carried else places
            targets: tuple[Word, ...] = ()
            for digit in [self._digit(index) for index in indices]:
                targets += (cursors[digit],)
                cursors[digit] = targets[-1] + 1
            for target, index, position, value in zip(targets, indices, positions, values, strict=True):
                require(within(target, self.size.indices))
                if form.orders:
                    self.order[target] = position
                if form.carried:
                    store(self.values + target, value)
                if form.to_buckets:
                    self.low_bits[target] = index & (1 << self.size.low_bits) - 1
            if not form.within_buckets and self.size.prefetches:
                for target in targets:
                    for result in self.results:
                        prefetch(result + target, CACHE_LINE)


def by_counting(form: Pass) -> Callable[..., None]:
    """A pass of a counting sort. A block is an equal share of the entries, however they fall into buckets.

    A bucket within one share is sorted at once. One that spans several takes three launches: each share counts its
    part in a row of its own, and those counts become the places where its entries go. The row of the bucket's last
    share is the offsets after their leading zero, which it thus leaves as they should be.
    """

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        entries = _Pass(call, form)
        size = entries.size
        buckets = size.buckets if form.within_buckets else 1
        for share in range(first, last):
            start = least(share * size.share_indices, size.indices)
            stop = least(start + size.share_indices, size.indices)
            if share == 0:
                entries.offsets[0] = 0
            earliest = _first_ending_after(entries, buckets, start) if share > 0 else 0
            for bucket in range(earliest, buckets):
                begin, end = entries.border(bucket), entries.border(bucket + 1)
                first_slot = bucket << size.low_bits
                bound = least(1 << size.low_bits, size.slots - first_slot) if form.within_buckets else size.slots
                digits = size.buckets if form.to_buckets else bound
                goes_on = end > stop
                own = entries.counts + share * size.counts_pitch if goes_on else entries.offsets + (first_slot + 1)
                phases = size.phases
                if begin >= start and not goes_on:
                    phases = chosen(size.phases == COUNT, COUNT | OFFSETS | PLACE, 0)
                if phases & COUNT:
                    _clear(own, digits)
                    entries.count(most(begin, start), least(end, stop), bound, own)
                if phases & OFFSETS and not goes_on:
                    if begin >= start:
                        _to_offsets(own, digits, begin)
                    else:
                        first_row = divide(begin, size.share_indices)[0]
                        rows = entries.counts + first_row * size.counts_pitch
                        _to_shared_offsets(rows, share - first_row, size.counts_pitch, own, digits, begin)
                if phases & PLACE:
                    entries.place(most(begin, start), least(end, stop), bound, own)
                if goes_on:
                    break

    return kernel


def in_chunks(form: Pass) -> Callable[..., None]:
    """Sorts each chunk by owner, as `partition.py` describes."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        entries, parts = _Pass(call, form), sizes(call, partition.Sizes).parts
        for chunk in range(first, last):
            row, place = divide(chunk, parts.row_chunks)
            end = least((row + 1) * parts.row_entries, parts.entries)
            start = least(row * parts.row_entries + place * parts.chunk, end)
            stop, offsets = least(start + parts.chunk, end), view(entries.offsets, int64) + chunk * (parts.owners + 1)
            offsets[0] = start
            _clear(offsets + 1, parts.owners)
            entries.count(start, stop, parts.slots, offsets + 1)
            _to_offsets(offsets + 1, parts.owners, start)
            entries.place(start, stop, parts.slots, offsets + 1)

    return kernel


def as_sorted(form: Pass) -> Callable[..., None]:
    """Returns 1 unless the indices are in order. A share ends the slots from its first index up to the next share's."""

    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        entries = _Pass(call, form)
        size, indices, ends = entries.size, entries.indices, entries.offsets + 1
        start, stop = first * size.share_indices, least(last * size.share_indices, size.indices)
        for done, lanes in in_vectors(least(stop, size.indices - 1) - start, 16):
            require(~any_lane(load(indices + (start + done), lanes) > load(indices + (start + done + 1), lanes)))
        low, high = checked(indices, [start, least(stop, size.indices - 1)], size.slots)
        low, high, entries.offsets[0] = chosen(start > 0, low, 0), chosen(stop < size.indices, high, size.slots), 0
        for done, lanes in in_vectors(stop - start, 16):
            at = start + done
            if form.orders:
                store(entries.order + at, splat(at, form.position, lanes) + counting(lanes, form.position))
            if form.carried:
                store(entries.values + at, load(entries.given_values + at, lanes))
        _clear(ends + low, most(high - low, 0))
        for done, lanes in in_vectors(_first_not_below(indices, start, stop, high) - start, 8):
            for turn, slot in enumerate(checked(indices + (start + done), range(lanes), size.slots)):
                ends[slot] = start + done + turn + 1
        reached = start
        for slot in range(low, high):
            ends[slot] = reached = most(reached, ends[slot])

    return kernel


def _first_not_below(indices: Pointer, start: Word, stop: Word, bound: Word) -> Word:
    return bisected(start, stop, lambda place: indices[place] < bound)


def _first_ending_after(entries: _Pass, buckets: Word, place: Word) -> Word:
    return bisected(0, buckets, lambda bucket: entries.border(bucket + 1) <= place)


@staged
def _to_shared_offsets(rows: Pointer, count: Word, pitch: Word, last_row: Pointer, digits: Word, total: Word) -> None:
    """`_to_offsets`, going down `count` rows and then the last for each digit."""
    for digit in range(digits):
        for place in range(digit, count * pitch, pitch):
            rows[place], total = total, total + rows[place]
        last_row[digit], total = total, total + last_row[digit]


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
