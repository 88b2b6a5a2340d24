"""Memory for results and scratch.

The first write to fresh pages costs more than most kernels do, and the C library returns large blocks to the system as
soon as they are freed. So a block comes back here when its array dies, and serves later ones of over half its size.
"""

import sys
import time
import weakref
from bisect import insort
from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from opwright.backends.cpu.machine import CACHE_LINE
from opwright.backends.cpu.runtime import rehearsal
from opwright.backends.meta import Meta
from opwright.core import system
from opwright.core.parameters import Array

_SMALLEST = 128 << 10
_MOST_REMEMBERED = 1 << 30
_RECENT_SECONDS = 5.0
_CLASSES_PER_DOUBLING = 4


class _Block(np.ndarray[Any, Any]):
    """A class of its own, so that NumPy makes a result's views refer to the result, and not straight to its block."""

    __slots__ = ("age", "last_use", "offset", "size_class")
    age: float
    """The oldest goes out first, so that a loop writes the same memory each time round, and finds it in the cache."""
    last_use: float
    offset: int
    size_class: int


_age = attrgetter("age")


def _class_of(size: int) -> int:
    bits = size.bit_length() - 3
    return _CLASSES_PER_DOUBLING * bits + (size - 1 >> bits) - 3


def _capacity(size_class: int) -> int:
    bits, step = divmod(size_class, _CLASSES_PER_DOUBLING)
    return _CLASSES_PER_DOUBLING + step << bits


class _Recycler:
    """It takes no lock, since a signal handler may call an operator. A block changes hands by one `pop`."""

    def __init__(self) -> None:
        self.idle: defaultdict[int, list[_Block]] = defaultdict(list)
        self.lent: dict[int, tuple[_Block, weakref.ref[Array]]] = {}
        self.returned: list[weakref.ref[Array]] = []
        self.in_use = self.peak = self.earlier_peak = 0
        self.period_end = 0.0

    def take(self, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...] | None, size: int) -> Array:
        now, least = time.monotonic(), _class_of(size)
        self._take_back()
        for size_class in range(least, least + _CLASSES_PER_DOUBLING):
            if (blocks := self.idle.get(size_class)) and (block := _popped(blocks)) is not None:
                break
        else:
            block = self._new(least, size)
        array: Array = np.ndarray(shape, dtype, block, block.offset, strides)
        # The callback is a built-in, since Ctrl-C would be lost in a Python one.
        watch = weakref.ref(array, self.returned.append)
        self.lent[id(watch)], block.last_use = (block, watch), now
        self.in_use += block.size
        if self.in_use > self.peak:
            self.peak = self.in_use
        if now > self.period_end:
            self.earlier_peak = self.peak * (now < self.period_end + _RECENT_SECONDS)
            self.peak, self.period_end = self.in_use, now + _RECENT_SECONDS
            self._trim(0)
        return array

    def _take_back(self) -> None:
        while self.returned and (watch := _popped(self.returned)) is not None:
            if (block := self.lent.pop(id(watch), (None,))[0]) is not None:
                self.in_use -= block.size
                # A user may hold on to the result's base, or have frozen it.
                if sys.getrefcount(block) == _ONE_REFERENCE and block.flags.writeable:
                    insort(self.idle[block.size_class], block, key=_age)

    def _new(self, size_class: int, size: int) -> _Block:
        self._trim(_capacity(size_class))
        try:
            block = _Block(_capacity(size_class) + CACHE_LINE, np.uint8)
        except MemoryError:
            self.idle.clear()
            block, size_class = _Block(size + CACHE_LINE, np.uint8), size_class - 1
        block.offset, block.size_class, block.age = -block.ctypes.data % CACHE_LINE, size_class, -time.perf_counter()
        return block

    def _trim(self, coming: int) -> None:
        """Keep at most half as much again as was recently in use at once. Forgetting a block is always safe."""
        if self.in_use + coming > _MOST_REMEMBERED:
            self.lent, self.in_use = {}, 0
        in_use = self.in_use + coming
        spare = min(3 * max(self.peak, self.earlier_peak, in_use) // 2, _MOST_REMEMBERED) - in_use
        idle = [*self.idle.values()]
        excess = sum(len(blocks) * block.size for blocks in idle for block in blocks[:1]) - spare
        while excess > 0 and (
            oldest := [(block.last_use, place) for place, blocks in enumerate(idle) for block in blocks[:1]]
        ):
            blocks = idle[min(oldest)[1]]
            excess -= sum(block.size for block in blocks[:1])
            del blocks[:1]


def _popped(items: list[Any]) -> Any:
    try:
        return items.pop()
    except IndexError:
        return None


def _references_to_a_local() -> int:
    block = object()
    return sys.getrefcount(block)


_ONE_REFERENCE = _references_to_a_local()
_recycler = _Recycler()


def forget_blocks() -> None:
    global _recycler
    _recycler = _Recycler()


system.on_fork(after_in_child=forget_blocks)


def _large(dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...] | None, size: int) -> Array:
    if size < _MOST_REMEMBERED:
        return _recycler.take(dtype, shape, strides, size)
    forget_blocks()  # Idle blocks might be just what it lacks.
    return np.ndarray(shape, dtype, strides=strides)


def allocator_for(
    shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None = None
) -> Callable[[], Array]:
    """Any `strides` must be those of a dense array with its axes in some order."""
    meta = Meta(shape, dtype, strides)
    is_small = meta.nbytes < _SMALLEST

    def allocate() -> Any:
        if (noting := rehearsal.asking()) is None:
            return np.ndarray(shape, dtype, strides=strides) if is_small else _large(dtype, shape, strides, meta.nbytes)
        if is_small:
            return noting.new_array(meta, strides or ())
        return noting.call(_large, (dtype, shape, strides, meta.nbytes), meta)

    return allocate
