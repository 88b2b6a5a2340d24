"""Huge pages for the results that XLA allocates.

It maps each large one afresh, and faults on small pages then cost several times as much as a kernel.
NumPy gives the same advice for its own arrays, from the same size on.
"""

import ctypes
import mmap
from functools import lru_cache

from opwright.core.parameters import Array

_SMALLEST = 4 << 20
# The C library comes to keep smaller blocks in its heap, where advice lasts.
_ALWAYS_MAPPED = 32 << 20
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def prefer_huge_pages(array: Array) -> None:
    if (size := array.nbytes) >= _SMALLEST and _ADVICE is not None:
        (_advise if size >= _ALWAYS_MAPPED else _advise_once)(array.ctypes.data, size)


def _advise(address: int, size: int) -> None:
    skipped = -address % mmap.PAGESIZE
    _madvise(address + skipped, size - skipped, _ADVICE)


_advise_once = lru_cache(64)(_advise)
