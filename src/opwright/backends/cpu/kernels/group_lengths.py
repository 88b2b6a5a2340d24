"""The kernel that samples ids for a very large group."""

from collections.abc import Callable

from opwright.backends.cpu.kernels.frame import scratch, sizes, tensor
from opwright.backends.cpu.kernels.simd import least, prefetch
from opwright.backends.cpu.kernels.staging import staged
from opwright.backends.cpu.plans.group_lengths import HITS, LOG_STRETCH, Sizes
from opwright.core.dtypes import DType, int64

_GOLDEN = 0x9E3779B97F4A7C15 - (1 << 64)
_AHEAD = 16


def _hashed(value: int, bits: int) -> int:
    spread = value * _GOLDEN
    return (spread ^ spread >> 29) * _GOLDEN >> 64 - bits & (1 << bits) - 1


def _drawn(sample: int) -> int:
    """Anywhere in its stretch, so that no period in the ids can hide a group."""
    return (sample << LOG_STRETCH) + _hashed(sample, LOG_STRETCH)


def finds_long(index: DType) -> Callable[..., int]:
    @staged
    def kernel(call: int, first: int, last: int, worker: int) -> int:
        """Gives 1 if an id is drawn `HITS` times from one share. A cell of the hash table has an id and its count."""
        size, cells = sizes(call, Sizes), scratch(call, worker, int64)
        for share in range(first, last):
            start = share * size.share_entries
            ids = tensor(call, 0, index) + start
            for cell in range(1 << size.log_cells):
                cells[2 * cell + 1] = 0
            for sample in range(least(size.share_entries, size.entries - start) >> LOG_STRETCH):
                prefetch(ids + _drawn(sample + _AHEAD))
                group = ids[_drawn(sample)]
                cell = _hashed(group, size.log_cells)
                while cells[2 * cell + 1] and cells[2 * cell] != group:
                    cell = cell + 1 & (1 << size.log_cells) - 1
                cells[2 * cell] = group
                cells[2 * cell + 1] += 1
                if cells[2 * cell + 1] == HITS:
                    return 1
        return 0

    return kernel
