"""Launching kernels. This is the only place that decides how work meets threads.

A kernel is `kernel(call, first, last, worker)`: it does blocks `first` to `last` and returns 0, or 1 for
bad data. `call` is the tuple (words, scratch, *arrays), whose data pointers the kernel reads by itself,
since fetching them in Python would cost more than a small kernel. `words` holds a `Header`, then the
kernel's own sizes.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu import pool
from opwright.backends.cpu.memory import allocator_for
from opwright.backends.cpu.threads import get_num_threads
from opwright.backends.cpu.variants import Variant
from opwright.core.parameters import Array

Job = Callable[..., int]

# Waking a thread costs about as much as streaming this many bytes.
_BYTES_PER_THREAD = 192 << 10
# Several turns for each thread even out the load when one of them starts late or is interrupted.
_TURNS_PER_THREAD = 16
# Results larger than this would only push the inputs out of the cache, so they are written past it.
STREAMING_BYTES = 24 << 20

_KERNEL_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
_callable_at = cache(_KERNEL_TYPE)


class Header(NamedTuple):
    kernel: int
    blocks_per_turn: int
    threads: int
    scratch_per_worker: int


def threads_for(work: int) -> int:
    """How many threads are worth using on work that costs as much as streaming this many bytes."""
    return 1 if work < 2 * _BYTES_PER_THREAD else min(get_num_threads(), work // _BYTES_PER_THREAD)


def should_stream(result_bytes: int) -> bool:
    return result_bytes > STREAMING_BYTES


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def job(variant: Variant, sizes: Sequence[int | Array | None], *, blocks: int, work: int, scratch: int = 0) -> Job:
    """A function that runs all the blocks on the arrays that it is given.

    An array among `sizes` reaches the kernel as its address, and None as 0. Each worker gets `scratch` bytes.
    """
    threads = min(threads_for(work), blocks) or 1
    scratch = round_up(scratch, 128)
    header = Header(variant.address(), ceil_div(blocks, threads * _TURNS_PER_THREAD), threads, scratch)
    tables = [size for size in sizes if isinstance(size, np.ndarray)]
    numbers = [size.ctypes.data if isinstance(size, np.ndarray) else size or 0 for size in sizes]
    words = np.array([*header, *numbers], np.int64)
    new_scratch = allocator_for((threads * scratch + 64,), np.dtype(np.uint8)) if scratch else None

    if threads == 1:
        kernel = _callable_at(header.kernel)

        def run_alone(*arrays: Array) -> int:
            # The tables ride along only so that they stay alive.
            status: int = kernel((words, new_scratch and new_scratch(), *arrays, tables), 0, blocks, 0)
            return status

        return run_alone

    share = _callable_at(pool.SHARE.address())

    def run_together(*arrays: Array) -> int:
        call = (words, new_scratch and new_scratch(), *arrays, tables)
        status: int = share(call, 0, blocks, pool.state_for(threads))
        return status

    return run_together
