"""What a call would cost on more threads than the machine has.

It is planned and replayed as usual, but its jobs find the pool taken, so each comes to its kernel in one piece.
A stand-in for the kernel cuts that into the turns that threads would take, and times them one by one. The clock is this
thread's CPU time. Waking threads, and their contention for memory and cache lines, are not modelled.
"""

import ctypes
import heapq
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from statistics import median
from time import thread_time
from typing import Any, NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.backends.cpu.runtime import jobs, pool
from opwright.backends.cpu.runtime.cpython import address_of_function
from opwright.backends.cpu.runtime.threads import dry_run_threads
from opwright.core.handlers import forget_plans

_Kernel = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)


class Cost(NamedTuple):
    """In seconds."""

    name: str
    work: float
    chain: float
    """From the start to the end, if every thread has a core."""


def chain_of(parts: Sequence[Sequence[float]]) -> float:
    """Each thread takes the turns of its own part, and then helps with the following ones, as the pool's do."""
    left, free, end = [deque(part) for part in parts], [(0.0, worker) for worker in range(len(parts))], 0.0
    for _ in range(sum(map(len, parts))):
        now, worker = free[0]
        now += next(filter(None, left[worker:] + left[:worker])).popleft()
        heapq.heapreplace(free, (now, worker))
        end = max(end, now)
    return end


def _timed(kernel: Any, *arguments: int) -> tuple[int, float]:
    start = thread_time()
    return kernel(*arguments), thread_time() - start


class Model:
    def __init__(self) -> None:
        self._state = (ctypes.c_int64 * pool.Word.END)()
        ctypes.memmove(self._state, pool.state_for(1), 8 * pool.Word.TAKEN)
        self._state[pool.Word.TAKEN] = 1
        self._stand_ins: dict[Variant, Any] = {}
        self._launches: list[tuple[str, list[list[float]]]] = []
        self._errors: list[BaseException] = []
        self._in_stand_ins = 0.0
        nothing = _Kernel(address_of_function(ctypes.pythonapi.Py_IsInitialized))
        self._cost_of_timing = median(_timed(nothing, 0, 0, 0, 0)[1] for _ in range(200))

    def addresses(self, variant: Variant) -> tuple[int, int]:
        """Of the kernel and the pool, for a job's header."""
        if variant not in self._stand_ins:
            self._stand_ins[variant] = _Kernel(lambda call, *_: self._stand_in(variant, call))
        return address_of_function(self._stand_ins[variant]), ctypes.addressof(self._state)

    def _stand_in(self, variant: Variant, call: int) -> int:
        start = thread_time()
        try:
            return self._in_turns(variant, call)
        except BaseException as error:  # It cannot pass through machine code.
            self._errors.append(error)
            return 1
        finally:
            self._in_stand_ins += thread_time() - start

    def _in_turns(self, variant: Variant, call: int) -> int:
        words = ctypes.c_int64.from_address(call).value
        job = jobs.Header(*(ctypes.c_int64 * len(jobs.Header._fields)).from_address(words))
        kernel, step = _Kernel(variant.address()), max(1, job.blocks_per_turn if job.threads > 1 else job.blocks)
        borders = [job.first + job.blocks * part // job.threads for part in range(job.threads + 1)]
        parts = [
            [_timed(kernel, call, first, min(first + step, last), worker) for first in range(begin, last, step)]
            for worker, (begin, last) in enumerate(pairwise(borders))
        ]
        times = [[max(0.0, seconds - self._cost_of_timing) for _, seconds in part] for part in parts]
        self._launches.append((variant.builder, times))
        return any(status for part in parts for status, _ in part)

    def costs(self, call: Callable[[], object]) -> list[Cost]:
        """Of each launch in turn, and then of all that the caller did between them."""
        self._launches, self._in_stand_ins, start = [], 0.0, thread_time()
        try:
            call()
        finally:
            if self._errors:
                raise self._errors.pop()
        between = thread_time() - start - self._in_stand_ins
        launches = [Cost(name, sum(map(sum, parts)), chain_of(parts)) for name, parts in self._launches]
        return [*launches, Cost("between jobs", between, between)]


@contextmanager
def modelled(threads: int) -> Iterator[Model]:
    """No other thread may call an operator meanwhile, since it would share the plans."""
    model = Model()
    counted, diverted = dry_run_threads.set(threads), jobs.diversion.set(model.addresses)
    forget_plans()
    try:
        yield model
    finally:
        jobs.diversion.reset(diverted)
        dry_run_threads.reset(counted)
        forget_plans()
