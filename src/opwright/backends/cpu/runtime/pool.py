"""The worker threads: native threads that never hold the GIL, fed through a block of shared words.

They use CPython's portable thread and lock functions, so they work after a fork. A caller whose library has
an OpenMP team can have jobs run on that instead, since its threads spin long after their own work.
`pool_kernel.py` has the protocol.
"""

import ctypes
import threading
from contextvars import ContextVar
from enum import IntEnum
from typing import Any

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime.cpython import address_for_good, address_of_function
from opwright.backends.cpu.runtime.threads import MOST_THREADS, dry_run_threads
from opwright.core import system
from opwright.core.handlers import forget_plans

ENTER = Variant("runtime.pool_kernel.enter")
SERVE = Variant("runtime.pool_kernel.serve")
JOIN_TEAM = Variant("runtime.pool_kernel.join_team")

openmp: ContextVar[ctypes.CDLL | None] = ContextVar("openmp", default=None)
"""A library with an OpenMP runtime, whose threads and thread count the jobs planned meanwhile will use."""


class Word(IntEnum):
    """Places in the shared state. Those that threads fight over have a cache line each."""

    ACQUIRE = 0
    RELEASE = 1
    YIELD = 2
    DROP_GIL = 3
    TAKE_GIL = 4
    NEW_INT = 5
    GET_MODE = 6
    SET_MODE = 7
    TINY = 8
    TEAM_SIZE = 9
    RUN_TEAM = 10
    JOIN_TEAM = 11
    TEAM_PLACE = 12
    STARTED = 13
    DEFAULT_MODE = 14
    TAKEN = 16
    CALL = 17
    ROUND = 32
    INSIDE = 64
    STATUS = 80
    LOCKS = 96
    ASLEEP = 96 + MOST_THREADS
    NEXT = 96 + 2 * MOST_THREADS
    END = 96 + 10 * MOST_THREADS


_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)


class _Pool:
    def __init__(self, *, forked: bool) -> None:
        self.forked = forked
        self.growing = threading.RLock()
        self.threads = 1
        self.state = (ctypes.c_int64 * Word.END)()
        self.address = address_for_good(self.state)
        get_mode, set_mode, self.state[Word.DEFAULT_MODE] = system.float_mode_functions()
        functions = {
            Word.ACQUIRE: _acquire,
            Word.RELEASE: ctypes.pythonapi.PyThread_release_lock,
            Word.YIELD: system.yield_function(),
            Word.DROP_GIL: ctypes.pythonapi.PyEval_SaveThread,
            Word.TAKE_GIL: ctypes.pythonapi.PyEval_RestoreThread,
            Word.NEW_INT: ctypes.pythonapi.PyLong_FromSsize_t,
            Word.GET_MODE: get_mode,
            Word.SET_MODE: set_mode,
        }
        self.point_to(functions)
        self.state[Word.TINY] = 1  # The bits of the least float32.

    def point_to(self, functions: dict[Word, Any]) -> None:
        for word, function in functions.items():
            self.state[word] = address_of_function(function)

    def grow(self, threads: int) -> None:
        serve = SERVE.address()
        with self.growing:
            while self.threads < min(threads, MOST_THREADS):
                if not self.state[Word.LOCKS + self.threads]:
                    lock = _new_lock()
                    _acquire(lock, 1)
                    self.state[Word.LOCKS + self.threads] = lock
                if _start_thread(serve, self.address) == -1:
                    return  # The system has no more threads to give; the ones that exist do the work.
                self.threads += 1


_pool = _Pool(forked=False)


def _start_afresh() -> None:
    """A forked child has none of the workers, and may have other CPUs."""
    global _pool
    _pool = _Pool(forked=True)
    forget_plans()


system.on_fork(after_in_child=_start_afresh)


def state_for(threads: int) -> int:
    """The address of the shared state, once there are this many threads, the caller included."""
    if dry_run_threads.get():
        return 0
    runtime = openmp.get()
    if runtime is not None and not _pool.state[Word.TEAM_SIZE]:
        _pool.point_to({Word.TEAM_PLACE: runtime.omp_get_thread_num, Word.TEAM_SIZE: runtime.omp_get_max_threads})
    # GNU OpenMP hangs in a forked child, and Intel's for Windows may lack GNU's interface.
    if runtime is not None and hasattr(runtime, "GOMP_parallel") and not _pool.forked:
        if threads > 1 and not _pool.state[Word.RUN_TEAM]:
            _pool.point_to({Word.JOIN_TEAM: JOIN_TEAM.address(), Word.RUN_TEAM: runtime.GOMP_parallel})
    elif _pool.threads < threads:
        _pool.grow(threads)
    return _pool.address
