"""Huge pages for the results that XLA allocates.

It maps each large one afresh, and faults on small pages then cost several times as much as a kernel.
NumPy gives the same advice for its own arrays, from the same size on.
"""

from functools import lru_cache

from opwright.core import system
from opwright.core.parameters import Array

_SMALLEST = 4 << 20
# The C library comes to keep smaller blocks in its heap, where advice lasts.
_ALWAYS_MAPPED = 32 << 20
_advise_once = lru_cache(64)(system.advise_huge_pages)


def prefer_huge_pages(array: Array) -> None:
    if (size := array.nbytes) >= _SMALLEST:
        (system.advise_huge_pages if size >= _ALWAYS_MAPPED else _advise_once)(array.ctypes.data, size)
