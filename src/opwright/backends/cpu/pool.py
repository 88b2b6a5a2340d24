"""The worker threads: native threads that never hold the GIL, fed through a block of shared words.

They use CPython's portable thread and lock functions and nothing of OpenMP, so they work after a fork
and beside other libraries' pools. `kernels/pool.py` has the protocol.
"""

import ctypes
import os
import threading
from enum import IntEnum

from opwright.backends.cpu.threads import MOST_THREADS
from opwright.backends.cpu.variants import Variant

SHARE = Variant("pool.share")
SERVE = Variant("pool.serve")


class Word(IntEnum):
    """Places in the shared state. Those that threads fight over have a cache line each."""

    ACQUIRE = 0
    RELEASE = 1
    YIELD = 2
    STARTED = 3
    CALL = 4
    LAST = 5
    TAKEN = 16
    ROUND = 32
    NEXT = 48
    INSIDE = 64
    STATUS = 80
    LOCKS = 96
    ASLEEP = 96 + MOST_THREADS
    END = 96 + 2 * MOST_THREADS


_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))
_start_thread = ctypes.PYFUNCTYPE(ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)(
    ("PyThread_start_new_thread", ctypes.pythonapi)
)


class _Pool:
    def __init__(self) -> None:
        self.growing = threading.Lock()
        self.threads = 1
        self.state = (ctypes.c_int64 * Word.END)()
        self.address = ctypes.addressof(self.state)
        # Never freed: the workers outlive the interpreter.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.state))
        functions = {
            Word.ACQUIRE: _acquire,
            Word.RELEASE: ctypes.pythonapi.PyThread_release_lock,
            Word.YIELD: ctypes.CDLL(None).sched_yield,
        }
        for word, function in functions.items():
            self.state[word] = ctypes.cast(function, ctypes.c_void_p).value

    def grow(self, threads: int) -> None:
        with self.growing:
            while self.threads < min(threads, MOST_THREADS):
                lock = _new_lock()
                _acquire(lock, 1)
                self.state[Word.LOCKS + self.threads] = lock
                if _start_thread(SERVE.address(), self.address) == -1:
                    return  # The system has no more threads to give; the ones that exist do the work.
                self.threads += 1


_pool = _Pool()


def _start_afresh() -> None:
    global _pool
    _pool = _Pool()


os.register_at_fork(after_in_child=_start_afresh)


def state_for(threads: int) -> int:
    """The address of the shared state, once there are this many threads, the caller included."""
    if _pool.threads < threads:
        _pool.grow(threads)
    return _pool.address
