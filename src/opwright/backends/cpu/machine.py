"""The constants that describe the machine. They decide speed alone: none may change a result's bits.

Those that fix the order of a sum are in `sum_order.py`.
"""

from opwright.core import system


def _cache_bytes(level: int, usual: int) -> int:
    """A virtual machine may claim its host's whole cache, so the answer stays near `usual`."""
    return max(usual // 4, min(system.cache_bytes().get(level, usual), 2 * usual))


CACHE_LINE = 64
L1_BYTES = _cache_bytes(1, 32 << 10)
L2_BYTES = _cache_bytes(2, 1 << 20)
L3_BYTES = _cache_bytes(3, 16 << 20)

STREAMING_BYTES = 3 * L3_BYTES // 4
"""A larger result would only push the inputs out of the cache, so it is written past it."""
L1_TILE_BYTES = 1 << L1_BYTES.bit_length() - 1
"""The largest power of two that the first cache holds."""
MEMORY_RUN_BYTES = 1024
"""Memory, unlike a cache, delivers its full rate only in runs about this long."""
PREFETCH_BYTES = 4096
"""How far ahead to ask for data, so that it has come from memory when it is needed."""

# Work is counted as the bytes that could be streamed in the same time.
BYTES_PER_THREAD = 192 << 10
"""The cost of waking a thread."""
BYTES_WITHOUT_GIL = 32 << 10
"""Giving up the GIL can mean a long wait to get it back, which less work than this does not repay."""
BYTES_PER_LAUNCH = 4 << 30
"""About 0.3 s. Python handles signals only between launches, so a job with more work gets several."""


def crowded(pitch: int) -> bool:
    """Whether rows this far apart compete for a few sets of a cache."""
    return pitch % 2048 == 0
