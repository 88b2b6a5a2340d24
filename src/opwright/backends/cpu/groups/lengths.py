"""Keeping float32 sums in tables from drifting: a call with a long group is folded in float64.

Tables count their entries as they are filled, and give up at one too many. But a single table of plain sums may be the
caller's array, so its ids are counted first. The sorted strategy needs neither, since it knows each group's length.
Either gives up at a mean or a variance whose sum is not finite.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from opwright.backends.cpu.groups.forms import IDS, Folding, Run
from opwright.backends.cpu.indexing import sort
from opwright.backends.cpu.indexing.shares import CACHED_BYTES
from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.jobs import Job, ceil_div, job
from opwright.backends.meta import Meta
from opwright.core.parameters import Array
from opwright.scalar.folds import MOST_FLOAT32_TERMS

Strategy = Callable[[Folding, Array], Run]

FEWEST_COUNTERS = 32
_CACHED_COUNTERS = 16 << 10
_SHARES, _FEWEST_SHARED = 4, 64 << 10


class Sizes(NamedTuple):
    entries: int
    share_entries: int
    groups: int
    counters: int
    most: int
    """Entries for one counter."""


def _variant(loop: Folding) -> Variant:
    return Variant("groups.lengths_kernel.finds_long", (sort.index_dtype(loop.ids),))


def variants(loop: Folding, variants_of: Callable[[Folding], Iterator[Variant]]) -> Iterator[Variant]:
    yield from variants_of(loop)
    if loop.fold().drifts:
        yield _variant(loop)
        yield from variants_of(replace(loop, wide=True))


def may_drift(loop: Folding) -> bool:
    return loop.fold().drifts and loop.count > MOST_FLOAT32_TERMS


def has_counts(loop: Folding) -> bool:
    """Whether its tables count each group's entries in any case."""
    return loop.reduce == "var" or loop.fold().counts != "unused"


def is_always_wide(loop: Folding, tables: int) -> bool:
    """Whether counting is not worth its cost: a long group is likely, or float64 is cheap in so small a table."""
    outer, _, inner = loop.shape
    likely_long = 2 * loop.count > MOST_FLOAT32_TERMS * loop.size * tables
    narrow = outer * inner <= 4 and loop.reduce in ("sum", "mean")
    small = loop.size <= loop.count and 8 * inner * loop.size <= 2 * CACHED_BYTES
    return may_drift(loop) and (likely_long or (narrow and small))


def counters_for(entries: int, groups: int, most: int) -> int:
    """Many groups share counters, which then stay in the cache. They are a third full at most, on average."""
    wanted = min(groups, max(3 * entries // most, _CACHED_COUNTERS))
    return max(1 << (wanted - 1).bit_length(), FEWEST_COUNTERS)


def _finder(loop: Folding) -> Job:
    """A function of the ids that gives 1 if a group may be long, or an id is out of range."""
    # Where counting is much of the work, threads share it, and each share allows a group its part of the entries.
    shares = _SHARES if loop.count >= max(_FEWEST_SHARED, loop.values.size // 16) else 1
    entries, most = ceil_div(loop.count, shares), MOST_FLOAT32_TERMS // shares
    sizes = Sizes(loop.count, entries, loop.size, counters_for(entries, loop.size, most), most)
    return job(_variant(loop), sizes, blocks=shares, work=16 * loop.count, scratch=sizes.counters)


def decider(loop: Folding, tables: int) -> Job:
    """A function of the ids that tells what `widening` would choose for plain sums, with one table or none."""
    if not tables or not may_drift(loop):
        return lambda ids: 0
    return (lambda ids: 1) if is_always_wide(loop, 1) else _finder(loop)


def unless_long(loop: Folding, usual: Run, otherwise: Strategy, values: Array) -> Run:
    """The other strategy is planned once a long group comes."""
    if not may_drift(loop):
        return usual
    finds_long, model = _finder(loop), Meta.of(values)
    other = cache(lambda: otherwise(loop, model))
    return lambda *arrays: (other() if finds_long(arrays[IDS]) else usual)(*arrays)


def widening(loop: Folding, tables: int, prepare: Strategy, values: Array, unguarded: Strategy | None = None) -> Run:
    """A group counts as long by its entries in any one of the `tables`. With none, the strategy is the sorted one.

    Counting the ids also checks their range, so an `unguarded` strategy may follow it.
    """
    counts, wide = tables and may_drift(loop), replace(loop, wide=True)
    if not (counts or loop.fold().averages):
        return prepare(loop, values)
    if counts and is_always_wide(loop, tables):
        return prepare(wide, values)
    if tables == 1 and not has_counts(loop):
        return unless_long(loop, (unguarded or prepare)(loop, values), lambda _, model: prepare(wide, model), values)
    usual, model = prepare(loop, values), Meta.of(values)
    again = cache(lambda: prepare(wide, model))
    return lambda *arrays: usual(*arrays) and again()(*arrays)
