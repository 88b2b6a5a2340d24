"""Memory for results and scratch.

The first write to fresh pages costs more than most kernels do, and the C library returns large blocks to
the system as soon as they are freed. So recent blocks are remembered, and one that nothing else refers to
any more is handed out again.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from opwright.backends.cpu.runtime import rehearsal
from opwright.backends.meta import Meta
from opwright.core.parameters import Array

_SMALLEST = 128 << 10
_MOST_REMEMBERED = 1 << 30
_SWEEP_SECONDS = 5.0
_BLOCKS_TRIED = 4
_ALIGNMENT = 64


class _Block:
    __slots__ = ("memory", "offset", "recent")

    def __init__(self, size: int) -> None:
        self.memory = np.empty(size + _ALIGNMENT, np.uint8)
        self.offset = -self.memory.ctypes.data % _ALIGNMENT
        self.recent = True

    def references(self) -> int:
        """Every array made from the block, and every view of one, refers to `memory` as its base."""
        return sys.getrefcount(self.memory)

    def is_free(self) -> bool:
        return self.references() == _UNUSED and self.memory.flags.writeable


_UNUSED = _Block(0).references()


class _Recycler:
    def __init__(self) -> None:
        # Re-entrant, because a signal handler or a finaliser may call an operator.
        self.lock = threading.RLock()
        self.blocks: dict[int, list[_Block]] = {}
        self.last_taken: dict[int, int] = {}
        self.total = 0
        self.sweeping = False

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...] | None, size: int) -> Array:
        with self.lock:
            block = self._unused(size) or self._new(size)
            block.recent = True
            return np.ndarray(shape, dtype, block.memory, block.offset, strides)

    def _unused(self, size: int) -> _Block | None:
        blocks = self.blocks.get(size)
        if blocks is None:
            return None
        # The earliest free block, so that a loop writes the same memory each time round, and finds it in the cache of
        # the same core. Of many blocks, only those at the ends and near the last that was taken are tried.
        count, last = len(blocks), self.last_taken.get(size, 0)
        tried: Iterable[int] = range(count)
        if count > 4 * _BLOCKS_TRIED:
            near = range(max(last - _BLOCKS_TRIED, _BLOCKS_TRIED), last + _BLOCKS_TRIED + 1)
            tried = (*range(_BLOCKS_TRIED), *near, *range(-_BLOCKS_TRIED, 0))
        for place in tried:
            if (block := blocks[place % count]).is_free():
                self.last_taken[size] = place % count
                return block
        self.last_taken[size] = (last + _BLOCKS_TRIED) % count
        return None

    def _new(self, size: int) -> _Block:
        # Forgetting a block is always safe: it is freed with its last array, like any other memory.
        while self.total + size > _MOST_REMEMBERED:
            oldest = next(iter(self.blocks))
            self.total -= oldest * len(self.blocks.pop(oldest))
        block = _Block(size)
        self.blocks.setdefault(size, []).append(block)
        self.total += size
        if not self.sweeping:
            self._schedule_sweep()
        return block

    def _schedule_sweep(self) -> None:
        timer = threading.Timer(_SWEEP_SECONDS, self.sweep)
        timer.daemon = True
        try:
            timer.start()
        except RuntimeError:
            return  # The interpreter is shutting down, or out of threads; the next block tries again.
        self.sweeping = True

    def sweep(self) -> None:
        """Forget the blocks that have not been handed out since the last sweep."""
        with self.lock:
            kept = {size: [block for block in blocks if block.recent] for size, blocks in self.blocks.items()}
            self.blocks = {size: blocks for size, blocks in kept.items() if blocks}
            self.last_taken.clear()
            self.total = sum(size * len(blocks) for size, blocks in kept.items())
            for blocks in kept.values():
                for block in blocks:
                    block.recent = False
            self.sweeping = False
            if self.blocks:
                self._schedule_sweep()


_recycler = _Recycler()


def forget_blocks() -> None:
    global _recycler
    _recycler = _Recycler()


os.register_at_fork(after_in_child=forget_blocks)


def _large(dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...] | None, size: int) -> Array:
    if size > _MOST_REMEMBERED:
        return np.ndarray(shape, dtype, strides=strides)
    # Sixteen sizes for each power of two, so that results of nearly the same size share blocks.
    spacing = 1 << size.bit_length() - 5
    return _recycler.take(shape, dtype, strides, -(-size // spacing) * spacing)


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
