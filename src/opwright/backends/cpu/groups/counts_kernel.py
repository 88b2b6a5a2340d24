"""Counting the entries of groups: for a result, or to find a group that is too long for a float32 sum."""

from collections.abc import Callable, Sequence

from opwright.backends.cpu.groups.folding import FEWEST_COUNTERS, FinderSizes
from opwright.backends.cpu.groups.group_reduce import CountSizes
from opwright.backends.cpu.jit.control import in_vectors, require
from opwright.backends.cpu.jit.convert import convert
from opwright.backends.cpu.jit.frame import scratch, sizes, tensor
from opwright.backends.cpu.jit.simd import divide, least, load, splat, store, within
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, Vector, Word, any_lane, select
from opwright.core.dtypes import DType, int8


class Counters:
    """Each holds how many more entries its groups may have. There are a power of 2 of them, and at least a vector."""

    def __init__(self, first: Pointer, count: Word) -> None:
        self.first, self.count = first, count

    @staged
    def start(self, most: Word) -> None:
        for done in range(0, self.count, FEWEST_COUNTERS):
            store(self.first + done, splat(most, int8, FEWEST_COUNTERS))

    def count_down(self, ids: Sequence[Word]) -> None:
        """The kernel returns 1 at an entry too many."""
        for group in ids:
            store(counter := self.first + (group & self.count - 1), left := load(counter, 1) - 1)
            require(~any_lane(left < 0))


def finds_long(index: DType) -> Callable[..., None]:
    def count_down(counters: Counters, ids: Sequence[Word], groups: Word) -> None:
        for group in ids:
            require(within(group, groups))
        counters.count_down(ids)

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, FinderSizes)
        counters = Counters(scratch(call, worker, int8), size.counters)
        for share in range(first, last):
            ids = tensor(call, 0, index) + share * size.share_entries
            count = least(size.share_entries, size.entries - share * size.share_entries)
            counters.start(size.most)
            # In a run of one id each step waits for the last, so take turns among far places.
            eighth = count >> 3
            for place in range(eighth):
                count_down(counters, [ids[place + turn * eighth] for turn in range(8)], size.groups)
            for place in range(8 * eighth, count):
                count_down(counters, [ids[place]], size.groups)

    return kernel


def counts(given: DType, dtype: DType, from_offsets: bool) -> Callable[..., None]:
    """Fills each slice of a result with its group's count. It is given the counts, or the groups' offsets."""

    def counts_at(place: Pointer, lanes: int, fill: Word) -> Vector:
        found = load(place + 1, lanes) - load(place, lanes) if from_offsets else load(place, lanes)
        return select(found == 0, splat(fill, dtype, lanes), convert(found, dtype))

    @staged
    def kernel(call: Word, first: Word, last: Word, worker: Word) -> None:
        size = sizes(call, CountSizes)
        for block in range(first, last):
            outer, tile = divide(block, size.tiles)
            low = tile * size.tile_groups
            groups, source = least(size.tile_groups, size.groups - low), tensor(call, 0, given) + low
            result = tensor(call, 1, dtype) + (outer * size.groups + low) * size.inner
            if size.inner == 1:
                for done, lanes in in_vectors(groups, 8):
                    store(result + done, counts_at(source + done, lanes, size.fill))
                continue
            for group in range(groups):
                count = counts_at(source + group, 1, size.fill)
                for done, lanes in in_vectors(size.inner, 8):
                    store(result + (group * size.inner + done), splat(count, dtype, lanes))

    return kernel
