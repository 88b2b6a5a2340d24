"""The table, and the kernels of both ways to number keys that `numbering.py` describes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.control import both_ways, chosen, in_vectors, rarely, require
from opwright.backends.cpu.jit.frame import own_words, record, scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import (
    address_of,
    divide,
    lane_mask,
    least,
    load,
    lowest_bit,
    prefetch,
    set_bits,
    splat,
    store,
    view,
)
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Word, stack_array, word
from opwright.backends.cpu.keys.fields import BATCH, LANES, Packing
from opwright.backends.cpu.keys.fields_kernel import DIRECT, batches, reader_of
from opwright.backends.cpu.keys.numbering import (
    BLOCK,
    MOST_PARTITION_BITS,
    LabelSizes,
    PartitionSizes,
    ShareSizes,
    TableSizes,
)
from opwright.backends.cpu.selection.sized_kernel import add_up
from opwright.core.dtypes import int32, int64, uint8, uint16

_AHEAD = 16
# With no more new keys than this in a batch, a branch for them costs less than doing without.
_FEW_NEW = 16
# If all but a 32nd of this many entries have new keys, there are more than a table takes.
_SAMPLE = 16 << 10
# A word's top bits choose its slot, and the bits from here up its partition.
_PARTITION_SHIFT = 26
_TILES_AHEAD, _RUN_BYTES = 2, 512


class Table(NamedTuple):
    """Open addressing. A slot holds a key's number, which counts from 1, or else 0."""

    slots: Pointer
    words: Pointer
    firsts: Pointer
    size: TableSizes

    @staged
    def clear(self, slots: Word) -> None:
        for each in range(slots):
            self.slots[each] = 0

    @staged
    def number(self, run: "Run", known: Word, direct: bool, is_unsettled: Any) -> Word:
        """Number a run of words, and give how many keys are then known. A `direct` word is its own slot.

        While new keys and known ones alternate, the table `is_unsettled`, and both are treated alike, with no branch.
        """
        given, count, results, entry, result = run
        shift, mask = 64 - self.size.slot_bits, (1 << self.size.slot_bits) - 1

        def home(each: Word) -> Word:
            return given[each] if direct else given[each] >> shift & mask

        for unsettled in both_ways(is_unsettled):
            for each in range(count):
                if not direct:
                    prefetch(self.slots + home(least(each + _AHEAD, count - 1)))
                sought, slot = given[each], home(each)
                found = self.slots[slot]
                if not direct:
                    self.words[0] = sought  # So an empty slot ends the search as the right one does.
                    while rarely(self.words[found] != sought):
                        slot = slot + 1 & mask
                        found = self.slots[slot]
                if unsettled or rarely(found == 0):
                    require(known <= self.size.capacity)
                    self.words[known + 1], self.firsts[known + 1] = sought, entry(each)
                    known += chosen(found == 0, 1, 0)
                    found = found | known & found - 1 >> 63
                    self.slots[slot] = found
                results[each] = result(found)
        return known


class Run(NamedTuple):
    words: Pointer
    length: Word
    results: Pointer
    entry: Callable[[Word], Word]
    """From a word's place in the run."""
    result: Callable[[Word], Word]
    """From a word's number."""


def _table(slots: Pointer, lists: Pointer, size: TableSizes) -> Table:
    return Table(slots, lists, lists + size.list_words, size)


def _share_table(slots: Pointer, lists: Pointer, size: ShareSizes, share: Word) -> Table:
    return _table(slots, lists + 2 * share * size.table.list_words, size.table)


@staged
def _copy(target: Pointer, source: Pointer, count: Word) -> None:
    for done, lanes in in_vectors(count, LANES):
        store(target + done, load(source + done, lanes))


def _batch(words: Pointer, start: Word, count: Word, ids: Pointer) -> Run:
    return Run(words, count, ids + start, lambda each: start + each, lambda number: number - 1)


def shares() -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        size, reader, words = sizes(call, ShareSizes), reader_of(call, 4), stack_array(int64, BATCH)
        ids, lists, counts = (tensor(call, place, int64) for place in (1, 2, 3))
        packing = record(address_of(reader.packing), Packing)
        is_direct = packing.form == DIRECT
        for share in range(first, last):
            table, begin = _share_table(scratch(call, worker, int32), lists, size, share), share * size.share_entries
            table.clear(chosen(is_direct, packing.greatest + 1, 1 << size.table.slot_bits))
            known: Word = word(0)
            before = known - BATCH
            for start, count in batches(size.keys, begin, least(begin + size.share_entries, size.keys.entries)):
                reader.words(start, 0, count, words, chosen(is_direct, 0, 1))
                is_unsettled, before = known - before > _FEW_NEW, known
                for direct in both_ways(is_direct):
                    known = table.number(_batch(words, start, count, ids), known, direct, is_unsettled)
                if size.gives_up_early and known >= _SAMPLE:
                    require(32 * known < 31 * (start + count - begin))
            counts[1 + share] = known
        return 0

    return kernel


def offsets() -> Callable[..., int]:
    return lambda call, first, last, worker: add_up(tensor(call, 0, int64), own_words(call)[0])


def collect() -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        """Put the shares' lists end to end."""
        lists, words, firsts, offsets = (tensor(call, place, int64) for place in range(4))
        for share in range(first, last):
            table, offset = _share_table(lists, lists, sizes(call, ShareSizes), share), offsets[share + 1]
            _copy(words + offset, table.words + 1, offsets[share + 2] - offset)
            _copy(firsts + offset, table.firsts + 1, offsets[share + 2] - offset)

    return kernel


def relabel() -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        """Each share has its own labels, from its offset on."""
        size, labels, ids, offsets = sizes(call, LabelSizes), *[tensor(call, place, int64) for place in range(3)]
        for block in range(first, last):
            start = size.start + block * BLOCK
            share = divide(start, size.share_entries)[0]
            own = labels + (offsets[share + 1] if share else 0)
            for each in range(start, least(start + BLOCK, size.stop)):
                ids[each] = own[ids[each]]

    return kernel


def ranks() -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        ids, found, firsts = (tensor(call, place, int64) for place in range(3))
        stop = least(last * BLOCK, own_words(call)[0])
        for each in range(first * BLOCK, stop):
            prefetch(ids + firsts[least(each + 2 * _AHEAD, stop - 1)])
            prefetch(found + ids[firsts[least(each + _AHEAD, stop - 1)]])
            found[ids[firsts[each]]] = each

    return kernel


def _span(size: PartitionSizes, tile: Word) -> tuple[Word, Word]:
    """A tile's first entry and its length."""
    return tile << size.tile_bits, least(1 << size.tile_bits, size.keys.entries - (tile << size.tile_bits))


def partition() -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        """Order each tile's words, and note where each came from, and where each partition starts."""
        size, reader, words = sizes(call, PartitionSizes), reader_of(call, 4), scratch(call, worker, int64)
        ends, mask = stack_array(int32, 1 << MOST_PARTITION_BITS), size.partitions - 1
        for tile in range(first, last):
            origin, length = _span(size, tile)
            target, places = tensor(call, 1, int64) + origin, tensor(call, 2, uint16) + origin
            starts = tensor(call, 3, int32) + tile * (size.partitions + 1)
            for each in range(size.partitions):
                ends[each] = 0
            for start, count in batches(size.keys, 0, length):
                reader.words(origin + start, 0, count, words + start, 1)
                for each in range(start, start + count):
                    # The stores below come in no order that the processor could foresee.
                    prefetch(target + each)
                    ends[words[each] >> _PARTITION_SHIFT & mask] += 1
            starts[0] = 0
            for each in range(size.partitions):
                starts[each + 1], ends[each] = starts[each] + ends[each], starts[each]
            for each in range(length):
                own = words[each]
                place = ends[own >> _PARTITION_SHIFT & mask]
                ends[own >> _PARTITION_SHIFT & mask], target[place], places[place] = place + 1, own, each

    return kernel


def _led(table: Table, words: Pointer, places: Pointer, origin: Word, count: Word) -> Run:
    return Run(words, count, words, lambda each: origin + places[each], lambda number: table.firsts[number])


def lead() -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        """Replace each word by its leader."""
        size, places, words = sizes(call, PartitionSizes), tensor(call, 0, uint16), tensor(call, 1, int64)
        slots, pitch = scratch(call, worker, int32), size.partitions + 1
        table = _table(slots, view(slots + (1 << size.table.slot_bits), int64), size.table)
        for part in range(first, last):
            table.clear(1 << size.table.slot_bits)
            starts, known = tensor(call, 2, int32) + part, word(0)
            for tile in range(size.tiles):
                ahead = least(tile + _TILES_AHEAD, size.tiles - 1)
                coming = (ahead << size.tile_bits) + starts[ahead * pitch]
                prefetch(words + coming, 0, _RUN_BYTES)
                prefetch(places + coming, 0, _RUN_BYTES // 4)
                origin, start = tile << size.tile_bits, starts[tile * pitch]
                count = starts[tile * pitch + 1] - start
                run = _led(table, words + (origin + start), places + (origin + start), origin, count)
                known = table.number(run, known, False, True)
        return 0

    return kernel


def mark() -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        """For each 64 entries, a word whose bits mark the leaders, and how many leaders the tile has before those."""
        size, flags = sizes(call, PartitionSizes), scratch(call, worker, uint8)
        for tile in range(first, last):
            origin, length = _span(size, tile)
            places, leaders = tensor(call, 0, uint16) + origin, tensor(call, 1, int64) + origin
            marks, total = tensor(call, 2, int64) + (origin >> 5), 0
            store(flags + (length - 1 & -64), splat(0, uint8, 64))
            for each in range(length):
                flags[places[each]] = chosen(leaders[each] == origin + places[each], 1, 0)
            for done in range(0, length, 64):
                bits = lane_mask(load(flags + done, 64) != 0)
                marks[done >> 5], marks[(done >> 5) + 1] = bits, total
                total += set_bits(bits)
            tensor(call, 3, int64)[1 + tile] = total

    return kernel


def rank_leaders() -> Callable[..., None]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> None:
        """Replace the leaders by their ranks, in the entries' own order, and list them."""
        size, ids = sizes(call, PartitionSizes), scratch(call, worker, int64)
        marks, offsets, firsts = (tensor(call, place, int64) for place in (2, 3, 4))
        for tile in range(first, last):
            origin, length = _span(size, tile)
            places, leaders = tensor(call, 0, uint16) + origin, tensor(call, 1, int64) + origin
            for each in range(length):
                leader = leaders[each]
                own = marks + 2 * (leader >> 6)
                before = set_bits(own[0] & (1 << (leader & 63)) - 1)
                ids[places[each]] = offsets[1 + (leader >> size.tile_bits)] + own[1] + before
            _copy(leaders, ids, length)
            rank = offsets[1 + tile]
            for done in range(origin, origin + length, 64):
                bits = marks[done >> 5]
                while bits:
                    firsts[rank] = done + lowest_bit(bits)
                    rank, bits = rank + 1, bits & bits - 1

    return kernel
