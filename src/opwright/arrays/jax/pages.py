"""Huge pages for the results that XLA allocates.

It maps each large one afresh, and faults on small pages then cost several times as much as a kernel.
NumPy gives the same advice for its own arrays, from the same size on.
"""

import ctypes
import mmap

from opwright.core.parameters import Array

_SMALLEST = 4 << 20
_ADVICE = getattr(mmap, "MADV_HUGEPAGE", None)
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def prefer_huge_pages(array: Array) -> None:
    if array.nbytes >= _SMALLEST and _ADVICE is not None:
        skipped = -array.ctypes.data % mmap.PAGESIZE
        _madvise(array.ctypes.data + skipped, array.nbytes - skipped, _ADVICE)
