"""Launching kernels. This is the only place that decides how work meets threads.

A kernel is `kernel(call, first, last, worker)`: it does blocks `first` to `last` and returns 0, or 1 for
bad data. Through `call` it finds its arrays, its scratch, and the job's words: a `Header`, then its own sizes.

Outside a replay, a job is a built-in function whose machine code is `pool_kernel.enter`. That reads the arrays' data
pointers by itself, since fetching them in Python, or a call through ctypes, costs more than a small kernel.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.jit import bounds
from opwright.backends.cpu.jit.variants import CHECKS_BOUNDS, Variant
from opwright.backends.cpu.machine import (
    BYTES_PER_LAUNCH,
    BYTES_PER_THREAD,
    BYTES_WITHOUT_GIL,
    CACHE_LINE,
    STREAMING_BYTES,
)
from opwright.backends.cpu.runtime import cpython, pool, rehearsal
from opwright.backends.cpu.runtime.memory import allocator_for
from opwright.backends.cpu.runtime.threads import get_num_threads
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.core.parameters import Array
from opwright.core.symbols import greater, lesser

Job = Callable[..., int]

# Several turns for each thread even out the load when one of them starts late or is interrupted.
# Each costs as much as a few cache misses, so a short job takes fewer.
_TURNS_PER_THREAD = 16
_MOST_LAUNCHES = 1024

diversion: ContextVar[Callable[[Variant], tuple[int, int]] | None] = ContextVar("diversion", default=None)
"""For `model.py`: it gives the kernel and the pool that jobs planned meanwhile get in place of their own."""


class Header(NamedTuple):
    kernel: Address
    first: int
    blocks: int
    blocks_per_turn: int
    threads: int
    scratch_per_worker: int
    """If this is not 0, the scratch is the job's last argument."""
    releases_gil: int
    follows_openmp: int
    pool: int


def threads_for(work: int) -> int:
    """How many threads are worth using on work that costs as much as streaming this many bytes."""
    return 1 if work < 2 * BYTES_PER_THREAD else lesser(get_num_threads(), work // BYTES_PER_THREAD)


def should_stream(result_bytes: int, run_bytes: int = CACHE_LINE) -> bool:
    """`run_bytes` are written at a time. A cache line that two runs share is very slow to stream."""
    return result_bytes > STREAMING_BYTES and (run_bytes % CACHE_LINE == 0 or run_bytes >= 8192)


def ceil_div(a: int, b: int) -> int:
    """For a positive divisor."""
    return (a + (b - 1)) // b


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def job(
    variant: Variant, sizes: Sequence[Any], *, blocks: int, work: int, scratch: int = 0, result: int | None = -1
) -> Job:
    """A function that runs all the blocks on the arrays that it is given.

    `sizes` is a named tuple that `Words` can lay out. Each worker gets `scratch` bytes.
    A long job can be interrupted, unless the array at the place `result` overlaps another, or that place is None.
    """
    threads = greater(lesser(threads_for(work), blocks), 1)
    scratch = round_up(scratch, 128)
    new_scratch = allocator_for((threads * scratch + 64,), np.dtype(np.uint8)) if scratch else None
    on_openmp = pool.openmp.get() is not None and threads > 1
    # The pool grows by powers of two, so that the count itself can stay a symbol.
    state = pool.state_for(min(1 << int((threads - 1).bit_length()), get_num_threads()) if threads > 1 else 1)
    kernel, state = divert(variant) if (divert := diversion.get()) else (variant, state)
    manner = threads, scratch, work > BYTES_WITHOUT_GIL, on_openmp, state
    turns = threads * lesser(work // (2 * threads * BYTES_PER_THREAD) + 1, _TURNS_PER_THREAD)

    def over(first: int, count: int) -> Job:
        per_turn = ceil_div(count, turns)
        return _launching(Words(Header(kernel, first, count, per_turn, *manner), sizes), new_scratch)

    whole = over(0, blocks)
    if work <= BYTES_PER_LAUNCH or blocks <= threads or result is None:
        return whole
    share = round_up(ceil_div(blocks, min(ceil_div(work, BYTES_PER_LAUNCH), _MOST_LAUNCHES)), threads)
    return _interruptible(whole, [over(first, min(share, blocks - first)) for first in range(0, blocks, share)], result)


def _launching(words: Words, new_scratch: Callable[[], Array] | None) -> Job:
    launches: list[Job] = []

    def run(*arrays: Array) -> int:
        if new_scratch is not None:
            arrays = (*arrays, new_scratch())
        if noting := rehearsal.behind(arrays):
            return noting.job(words, arrays)
        if not launches:
            launch = cpython.builtin(pool.ENTER, words.array, words)
            launches.append(bounds.checked(launch, words=words) if CHECKS_BOUNDS else launch)
        return launches[0](*arrays)

    return run


def _interruptible(whole: Job, parts: Sequence[Job], result: int) -> Job:
    def run(*arrays: Array) -> int:
        # An interrupt would leave an array that is updated in place neither as it was nor finished.
        others = list(arrays)
        written = others.pop(result)
        if any(rehearsal.may_overlap(each, written) for each in others):
            return whole(*arrays)
        return any(part(*arrays) for part in parts)

    return run
