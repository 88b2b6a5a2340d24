"""Counting the entries of groups, to find one that is too long for a float32 sum."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

from opwright.backends.cpu.groups.lengths import FEWEST_COUNTERS, Sizes
from opwright.backends.cpu.groups.tables import SCREENED_CHUNK, SCREENED_ROUNDINGS
from opwright.backends.cpu.jit.bit_counts import lowest_bit
from opwright.backends.cpu.jit.flow import Variable, Word, as_long_as, each, require, same
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import lane_mask, least, load, splat, store, within
from opwright.backends.cpu.jit.values import Pointer, Vector, any_lane, apply_primitive, stack_array
from opwright.core.dtypes import DType, int8, uint8


class Counters:
    """Each holds how many more entries its groups may have. There are a power of 2 of them, and at least a vector."""

    def __init__(self, first: Pointer, count: Word) -> None:
        self.first, self.count = first, count

    def start(self, most: Word) -> None:
        with each(0, self.count, FEWEST_COUNTERS) as done:
            store(self.first + done, splat(most, int8, FEWEST_COUNTERS))

    def count_down(self, ids: Sequence[Word]) -> None:
        """The kernel returns 1 at an entry too many."""
        for group in ids:
            store(counter := self.first + (group & self.count - 1), left := load(counter, 1) - 1)
            require(~any_lane(left < 0))


class Screen:
    """Of a chunk's entries, it counts only those in which an addition lost much of its term.

    They are marked, with a byte for each batch, and counted at the end, since a branch on each would be
    mispredicted while the table is awaited.
    """

    def __init__(self, counters: Counters, abreast: int) -> None:
        self.counters, self.abreast = counters, abreast
        self.marks = stack_array(uint8, SCREENED_CHUNK // 4 + 64)

    def mark(self, batch: Word, additions: Sequence[tuple[Vector, Vector]]) -> None:
        """Each addition has the sums as they were, and their terms. Its error is exact where the sum is the larger."""
        lossy = []
        for sums, terms in additions:
            error, size = (apply_primitive("fabs", each) for each in (sums + terms - sums - terms, terms))
            flags, width = error > size * (SCREENED_ROUNDINGS * 2.0**-24), terms.lanes // self.abreast
            lossy += [flags.shuffle(range(column, terms.lanes, width)) for column in range(width)]
        self.marks[batch] = lane_mask(reduce(operator.or_, lossy))

    def count_marked(self, ids: Pointer, batches: Word) -> None:
        store(self.marks + batches, splat(0, uint8, 64))
        with each(0, batches, 64) as first:
            for batch in _set_bits(lane_mask(load(self.marks + first, 64) > 0)):
                for turn in _set_bits(self.marks[first + batch]):
                    self.counters.count_down([ids[(first + batch) * self.abreast + turn]])


def _set_bits(mask: Word) -> Iterator[Word]:
    left = Variable(mask)
    with as_long_as(lambda: ~same(left.value, 0)):
        yield lowest_bit(left.value)
        left.value &= left.value - 1


def finds_long(index: DType) -> Callable[..., None]:
    def emit(call: int, first: int, last: int, worker: int) -> None:
        size: Any = sizes(call, Sizes)
        counters = Counters(scratch(call, worker, int8), size.counters)

        def count_down(ids: Sequence[Word]) -> None:
            for group in ids:
                require(within(group, size.groups))
            counters.count_down(ids)

        with each(first, last) as share:
            ids = tensor(call, 0, index) + share * size.share_entries
            count = least(size.share_entries, size.entries - share * size.share_entries)
            counters.start(size.most)
            # In a run of one id each step waits for the last, so take turns among far places.
            eighth = count >> 3
            with each(0, eighth) as place:
                count_down([ids[place + turn * eighth] for turn in range(8)])
            with each(8 * eighth, count) as place:
                count_down([ids[place]])

    return emit
