"""Planning how keys are numbered by their first appearance.

By *shares*, each thread numbers a span of the entries in a table of its own. The keys that they found are then put end
to end and numbered in turn, which gives each share's numbers their meaning.

If a table would leave the cache, the entries go by *partitions*. Each tile of them is ordered by some bits of the
words, and one table serves all the entries that have the same such bits. That finds each entry's *leader*, the first
with its key, whose rank among the leaders is the id. All of it happens within the array of ids.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.keys.fields import MOST_SLOTS, Keys, column, keys_of, packer
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job, round_up, threads_for
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.rehearsal import first_word
from opwright.core.dtypes import DType, int32, int64, uint16
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser

BLOCK = 4096
MOST_PARTITION_BITS = 10

# A table that is mostly empty seldom makes the processor guess a branch wrong.
_SLOTS_PER_KEY = 4
_MOST_KEYS = MOST_SLOTS // _SLOTS_PER_KEY
_LEAST_SHARE = 16 << 10
_PARTITION_KEY_BITS = 14
# A tile gives each partition a run of 2**7 words, if its places can still be uint16s.
_RUN_BITS, _LEAST_TILE_BITS, _MOST_TILE_BITS = 7, 12, 16
# As the bytes that could be streamed in the time that an entry takes.
_ENTRY_COST = 32


class TableSizes(NamedTuple):
    slot_bits: int
    capacity: int
    """The most keys."""

    @property
    def list_words(self) -> int:
        """The keys' words and their first entries each have a list, with a spare place at both ends."""
        return self.capacity + 2


class ShareSizes(NamedTuple):
    keys: Keys
    table: TableSizes
    shares: int
    share_entries: int
    gives_up_early: int


class PartitionSizes(NamedTuple):
    keys: Keys
    table: TableSizes
    partitions: int
    tile_bits: int
    tiles: int


class LabelSizes(NamedTuple):
    start: int
    stop: int
    share_entries: int


class Numbered(NamedTuple):
    firsts: Array
    """The first entry of each key."""
    keys: int
    """How many there are."""


def new(count: int, dtype: DType = int64) -> Array:
    return allocator_for((count,), dtype.numpy)()


def _job(name: str, sizes: Sequence[object], blocks: int, work: int, scratch: int = 0) -> Job:
    return job(Variant(f"keys.numbering_kernel.{name}"), sizes, blocks=blocks, work=work, scratch=scratch, result=1)


def _total(counts: Array, parts: int) -> int:
    """Turns the counts into offsets, as `selection/sized.py` describes."""
    _job("offsets", [parts], 1, 0)(counts)
    return first_word(counts)


def relabel(labels: Array, ids: Array, count: int) -> None:
    """Replace each of the ids by its label."""
    _relabeller(LabelSizes(start=0, stop=count, share_entries=count + 1))(labels, ids, labels)


def _relabeller(sizes: LabelSizes) -> Job:
    return _job("relabel", sizes, ceil_div(sizes.stop - sizes.start, BLOCK), 16 * (sizes.stop - sizes.start))


def ranks(ids: Array, firsts: Array, count: int) -> Array:
    """For each id, the place of its first entry in this list."""
    _job("ranks", [count], ceil_div(count, BLOCK), _ENTRY_COST * count)(ids, found := new(count), firsts)
    return found


def _work(keys: Keys) -> int:
    return keys.entries * (_ENTRY_COST + keys.size)


def _share_sizes(keys: Keys, shares: int) -> ShareSizes:
    each = round_up(greater(1, ceil_div(keys.entries, shares)), BLOCK)
    capacity = lesser(keys.entries, each, _MOST_KEYS)
    table = TableSizes(slot_bits=(_SLOTS_PER_KEY * greater(capacity, 1) - 1).bit_length(), capacity=capacity)
    shares = greater(1, ceil_div(keys.entries, each))
    # One table may take all the keys that it can. Several that are full of distinct keys have gained nothing.
    gives_up_early = keys.entries > (4 * _LEAST_SHARE if shares > 1 else _MOST_KEYS)
    return ShareSizes(keys=keys, table=table, shares=shares, share_entries=each, gives_up_early=gives_up_early)


def _by_shares(sizes: ShareSizes, packing: Array, ids: Array, columns: Sequence[Array]) -> Numbered | None:
    """None if the keys are too many."""
    keys, table, shares = sizes[:3]
    lists, counts = new(2 * shares * table.list_words), new(shares + 2)
    if _job("shares", sizes, shares, _work(keys), 4 << table.slot_bits)(packing, ids, lists, counts, *columns):
        return None
    count = _total(counts, shares)
    _job("collect", sizes, shares, 32 * count)(lists, words := new(count), firsts := new(count), counts)
    if shares == 1:
        return Numbered(firsts, count)
    listed = keys_of(count, [column(int64, 1, 8)])
    merged = numberer(listed, shares=1)(labels := new(count), words)[0]
    if merged is not None:
        # The first share's numbers are right already.
        rest = LabelSizes(start=sizes.share_entries, stop=keys.entries, share_entries=sizes.share_entries)
        _relabeller(rest)(labels, ids, counts)
        relabel(firsts, *merged)
    return merged


def _by_partitions(keys: Keys, packing: Array, ids: Array, columns: Sequence[Array]) -> Numbered | None:
    """None if the hash is so unlucky that one partition has twice its part of the keys."""
    entries, work = keys.entries, _work(keys)
    bits = lesser(greater(entries.bit_length() - _PARTITION_KEY_BITS, 1), MOST_PARTITION_BITS)
    tile_bits = lesser(greater(bits + _RUN_BITS, _LEAST_TILE_BITS), _MOST_TILE_BITS)
    partitions, tiles, tile = 1 << bits, ceil_div(entries, 1 << tile_bits), 1 << tile_bits
    key_bits = (entries >> bits).bit_length()
    table = TableSizes(slot_bits=key_bits + 2, capacity=2 << key_bits)
    sizes = PartitionSizes(keys=keys, table=table, partitions=partitions, tile_bits=tile_bits, tiles=tiles)
    places, starts = new(entries, uint16), new(tiles * (partitions + 1), int32)
    _job("partition", sizes, tiles, work, 8 * tile)(packing, ids, places, starts, *columns)
    table_bytes = (4 << table.slot_bits) + 16 * table.list_words
    if _job("lead", sizes, partitions, work, table_bytes)(places, ids, starts):
        return None
    marks, counts = new(tiles * tile // 32), new(tiles + 2)
    _job("mark", sizes, tiles, work, tile)(places, ids, marks, counts)
    count = _total(counts, tiles)
    _job("rank_leaders", sizes, tiles, work, 8 * tile)(places, ids, marks, counts, firsts := new(count))
    return Numbered(firsts, count)


def numberer(keys: Keys, shares: int | None = None) -> Callable[..., tuple[Numbered | None, Array, bool]]:
    """A function of the ids to fill and the columns. It also gives the packing, and whether that hashes."""
    sizes = _share_sizes(keys, shares or greater(1, lesser(threads_for(_work(keys)), keys.entries // _LEAST_SHARE)))
    pack = packer(keys, 1 << sizes.table.slot_bits)

    def number(ids: Array, *columns: Array) -> tuple[Numbered | None, Array, bool]:
        packing, hashes = pack(*columns)
        return _by_shares(sizes, packing, ids, columns) or _by_partitions(keys, packing, ids, columns), packing, hashes

    return number
