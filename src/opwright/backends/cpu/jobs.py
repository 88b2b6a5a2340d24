"""Launching kernels. This is the only place that decides how work meets threads.

A kernel is `kernel(call, first, last, worker)`: it does blocks `first` to `last` and returns 0, or 1 for
bad data. Through `call` it finds its arrays, its scratch, and the job's words: a `Header`, then its own sizes.

A job is a built-in function whose machine code is `kernels/pool.py`'s `enter`. It reads the arrays' data
pointers by itself, since fetching them in Python, or a call through ctypes, costs more than a small kernel.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu import bounds, pool
from opwright.backends.cpu.memory import allocator_for
from opwright.backends.cpu.threads import get_num_threads
from opwright.backends.cpu.variants import CHECKS_BOUNDS, Variant
from opwright.core.parameters import Array

Job = Callable[..., int]

# Waking a thread costs about as much as streaming this many bytes.
_BYTES_PER_THREAD = 192 << 10
# Several turns for each thread even out the load when one of them starts late or is interrupted.
_TURNS_PER_THREAD = 16
# Results larger than this would only push the inputs out of the cache, so they are written past it.
STREAMING_BYTES = 24 << 20

# Giving up the GIL can mean a long wait to get it back, which work smaller than this does not repay.
_BYTES_WITHOUT_GIL = 32 << 10

_METH_VARARGS = 1
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class Header(NamedTuple):
    kernel: int
    blocks: int
    blocks_per_turn: int
    threads: int
    scratch_per_worker: int
    """If this is not 0, the scratch is the job's last argument."""
    releases_gil: int
    follows_openmp: int
    pool: int


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _method_definition() -> int:
    return pool.address_for_good(_MethodDefinition(b"job", pool.ENTER.address(), _METH_VARARGS, None))


def threads_for(work: int) -> int:
    """How many threads are worth using on work that costs as much as streaming this many bytes."""
    return 1 if work < 2 * _BYTES_PER_THREAD else min(get_num_threads(), work // _BYTES_PER_THREAD)


def should_stream(result_bytes: int, run_bytes: int = 64) -> bool:
    """`run_bytes` are written at a time. A cache line that two runs share is very slow to stream."""
    return result_bytes > STREAMING_BYTES and (run_bytes % 64 == 0 or run_bytes >= 8192)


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
    turn = ceil_div(blocks, threads * _TURNS_PER_THREAD)
    header = (
        variant.address(),
        blocks,
        turn,
        threads,
        scratch,
        work > _BYTES_WITHOUT_GIL,
        threads > 1 and pool.openmp.get() is not None,
        pool.state_for(threads),
    )
    tables = [size for size in sizes if isinstance(size, np.ndarray)]
    numbers = [size.ctypes.data if isinstance(size, np.ndarray) else size or 0 for size in sizes]
    # The tables take the place of the function's module, only so that they live as long as it does.
    words = np.array([*header, *numbers], np.int64)
    run: Job = _new_builtin(_method_definition(), words, tables)
    if CHECKS_BOUNDS:
        run = bounds.checked(run, words=words, tables=tables)
    if not scratch:
        return run
    new_scratch = allocator_for((threads * scratch + 64,), np.dtype(np.uint8))
    return lambda *arrays: run(*arrays, new_scratch())
