"""Arrays with an unreadable page right after them and guard bytes before, and arrays in awkward layouts."""

import ctypes
import math
import mmap
import pkgutil
import re
import sys
import threading
from contextlib import ExitStack, contextmanager
from importlib import import_module
from unittest import mock

import numpy as np

from opwright.backends import cpu
from opwright.backends.cpu.runtime import rehearsal
from opwright.backends.meta import Meta
from opwright.core.handlers import forget_plans

GUARD = 0xA5
_LIBC = None if sys.platform == "win32" else ctypes.CDLL(None)
_FOUND = pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}.")
_PLANS = [import_module(each.name) for each in _FOUND if not re.search(r"_kernel$|\.jit\.|\.memory$", each.name)]


def _protect(address, size, *, readable):
    span = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(*span, 2 if readable else 1, ctypes.byref(ctypes.c_uint32()))
    else:
        assert _LIBC.mprotect(*span, mmap.PROT_READ if readable else 0) == 0


class Fences:
    def __init__(self):
        self.guards = []

    def empty(self, shape, dtype, gap=0):
        """An array that ends `gap` guard bytes before the page. Any access past that ends the process."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        usable = -(-(size + gap + 256) // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
        _protect(memory.ctypes.data + usable, mmap.PAGESIZE, readable=False)
        memory[:usable] = GUARD
        start = usable - gap - size
        self.guards += [memory[:start], memory[start + size : usable]]
        return np.ndarray(shape, dtype, memory, start)

    def copy(self, array, gap=0):
        fenced = self.empty(array.shape, array.dtype, gap)
        fenced[...] = array
        return fenced

    @staticmethod
    def write_protect(array):
        """Make the pages that this part of a fenced array starts on, and all after, read-only."""
        start, end = np.lib.array_utils.byte_bounds(array)
        assert start % mmap.PAGESIZE == 0
        _protect(start, end - start, readable=True)

    def intact(self):
        return all((guard == GUARD).all() for guard in self.guards)


@contextmanager
def fenced():
    """Fence every result and all scratch that the CPU backend allocates, and check the guards on leaving."""
    fences = Fences()

    def allocated(shape, dtype, strides):
        return np.ndarray(shape, dtype, fences.empty(shape, dtype), 0, strides)

    def allocator(shape, dtype, strides=None):
        def allocate():
            if noting := rehearsal.under_way.get(threading.get_ident()):
                return noting.call(allocated, (shape, dtype, strides), Meta(shape, dtype, strides))
            return allocated(shape, dtype, strides)

        return allocate

    with ExitStack() as stack:
        for module in filter(lambda each: hasattr(each, "allocator_for"), (cpu, *_PLANS)):
            stack.enter_context(mock.patch.object(module, "allocator_for", allocator))
        stack.callback(forget_plans)
        forget_plans()
        yield fences
    assert fences.intact()


def _strided(array, fences):
    view = fences.empty([2 * size for size in array.shape], array.dtype)[(..., *[slice(1, None, 2)] * array.ndim)]
    view[...] = array
    return view


def _padded_rows(array, fences):
    if not array.ndim:
        return fences.copy(array)
    view = fences.empty((*array.shape[:-1], array.shape[-1] + 3), array.dtype)[..., 3:]
    view[...] = array
    return view


def _reversed(array, fences):
    backward = (..., *[slice(None, None, -1)] * array.ndim)
    return fences.copy(array[backward])[backward]


def scrambled(rng, array, fences):
    """With its axes in any order in memory, each of which may have a step, a direction and a margin."""
    order = rng.permutation(array.ndim) if rng.random() < 0.7 else np.arange(array.ndim)
    steps = rng.choice([1, -1, 2, 3, 4, -5], array.ndim, p=[0.8, 0.07, 0.05, 0.03, 0.03, 0.02])
    cuts = [slice(margin, None) for margin in rng.choice([0, 1, 3], array.ndim, p=[0.8, 0.1, 0.1])]
    sizes = [max(0, (array.shape[axis] - 1) * abs(step) + 1) for axis, step in zip(order, steps, strict=True)]
    whole = fences.empty([int(size + cut.start) for size, cut in zip(sizes, cuts, strict=True)], array.dtype)
    view = whole[(..., *cuts)][(..., *(slice(None, None, step) for step in steps))].transpose(np.argsort(order))
    view[...] = array
    return view


def _read_only(array, fences):
    copy = fences.copy(array)
    copy.flags.writeable = False
    return copy


def _byte_swapped(array, fences):
    """Times and strings are taken in native order alone."""
    return fences.copy(array if array.dtype.kind in "MmU" else array.astype(array.dtype.newbyteorder()))


WRITEABLE_LAYOUTS = {
    "dense": lambda array, fences: fences.copy(array),
    "strided": _strided,
    "padded rows": _padded_rows,
    "reversed": _reversed,
    "fortran": lambda array, fences: fences.copy(array.T).T,
    "byte-swapped": _byte_swapped,
    "unaligned": lambda array, fences: fences.copy(array, gap=1),
}
LAYOUTS = WRITEABLE_LAYOUTS | {"read-only": _read_only}
