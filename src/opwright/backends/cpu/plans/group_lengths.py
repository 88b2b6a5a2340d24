"""Keeping long float32 sums from drifting: a call with a very large group is folded in float64.

Counting every group would cost as much as the fold, so the ids are sampled, at places that rest on their number alone.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from opwright.backends.cpu.jobs import ceil_div, job
from opwright.backends.cpu.plans import sort
from opwright.backends.cpu.plans.group_forms import IDS, Folding, Run
from opwright.backends.cpu.plans.slices import like
from opwright.backends.cpu.variants import Variant
from opwright.core.dtypes import float32
from opwright.core.parameters import Array

LOG_STRETCH = 10
"""One id is drawn from each stretch of 1,024."""
HITS = 8
"""So a group of 8,000 is found as often as not, and one of 32,000 is missed once in ten million times."""


class Sizes(NamedTuple):
    entries: int
    share_entries: int
    log_cells: int


def _may_drift(loop: Folding) -> bool:
    return loop.reduce in ("sum", "mean", "var", "logsumexp") and loop.fold().dtype == float32


def _variant(loop: Folding) -> Variant:
    return Variant("group_lengths.finds_long", (sort.index_dtype(loop.ids),))


def variants(loop: Folding, variants_of: Callable[[Folding], Iterator[Variant]]) -> Iterator[Variant]:
    yield from variants_of(loop)
    if _may_drift(loop):
        yield _variant(loop)
        yield from variants_of(replace(loop, wide=True))


def widening(loop: Folding, tables: int, prepare: Callable[[Folding, Array], Run], values: Array) -> Run:
    """A group counts as large by its entries in any one of the `tables`."""
    usual, share_entries = prepare(loop, values), ceil_div(loop.count, tables)
    samples = share_entries >> LOG_STRETCH
    if samples < HITS or not _may_drift(loop):
        return usual
    sizes = Sizes(loop.count, share_entries, samples.bit_length() + 1)
    finds_long = job(_variant(loop), sizes, blocks=tables, work=64 * samples * tables, scratch=16 << sizes.log_cells)
    model = like(values)
    wide = cache(lambda: prepare(replace(loop, wide=True), model))

    def run(*arrays: Array) -> int:
        return (wide() if finds_long(arrays[IDS]) else usual)(*arrays)

    return run
