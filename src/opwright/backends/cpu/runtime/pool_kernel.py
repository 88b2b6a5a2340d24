"""The protocol between a caller and the worker threads.

The caller opens a round, takes turns at the blocks like any worker, closes the round, and waits only for
workers that are inside it. A worker that wakes late therefore delays nobody. A second caller who finds the
pool taken does its blocks alone.

Every atomic is sequentially consistent, which two handshakes need on Arm: each side writes one word and then reads
the other's, ROUND against INSIDE, and ROUND against ASLEEP. The caller's plain stores are published by opening the
round, and a worker's by leaving it. A worker reads CALL only while it is counted inside an open round.
"""

from collections.abc import Callable
from typing import Any

from opwright.backends.cpu.jit.frame import call_function, header, new_call, record
from opwright.backends.cpu.jit.simd import divide, lane_mask, least, load, pointer, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import WORD, Pointer, apply_primitive, builder, stack_array, word
from opwright.backends.cpu.runtime.cpython_kernel import data_of
from opwright.backends.cpu.runtime.jobs import Header
from opwright.backends.cpu.runtime.pool import Word
from opwright.core.dtypes import float32, int64

ACQUIRE, RELEASE, YIELD, DROP_GIL, TAKE_GIL, NEW_INT, GET_MODE, SET_MODE, TINY = map(int, list(Word)[:9])
TEAM_SIZE, RUN_TEAM, JOIN_TEAM, TEAM_PLACE, STARTED, DEFAULT_MODE, TAKEN, CALL = map(int, list(Word)[9:17])
ROUND, INSIDE, STATUS, LOCKS, ASLEEP, NEXT, _ = map(int, list(Word)[17:])

# A worker polls for about 0.1 ms before it sleeps, and gives way to any other thread while it does.
_POLLS = 300
_LINE = 8


def _load(state: Pointer, place: int) -> Any:
    return word(0).having(builder().load_atomic((state + place).to(WORD), "seq_cst", 8))


def _add(state: Pointer, place: int, value: int) -> Any:
    return word(0).having(builder().atomic_rmw("add", (state + place).to(WORD), word(value).ir, "seq_cst"))


def _swap(state: Pointer, place: int, value: int) -> Any:
    return word(0).having(builder().atomic_rmw("xchg", (state + place).to(WORD), word(value).ir, "seq_cst"))


def _flushes_subnormals(state: Pointer) -> Any:
    tiny = load(view(state + TINY, float32), 1)
    return lane_mask(apply_primitive("equal", tiny, tiny.like(0)))


@staged
def _run(state: Pointer, call: int, first: int, last: int, worker: int) -> int:
    """Some libraries, XLA among them, make their threads flush subnormals to zero. Kernels must not."""
    mode, flushes = stack_array(int64, 16), _flushes_subnormals(state)
    if flushes:
        call_function(state[GET_MODE], mode)
        call_function(state[SET_MODE], state[DEFAULT_MODE])
    status = call_function(header(call).kernel, call, first, last, worker)
    if flushes:
        call_function(state[SET_MODE], mode)
    return status


@staged
def _take_turns(state: Pointer, worker: int) -> None:
    """Do this thread's own part, which a repeated call finds in its cache, then help with the others'."""
    call = state[CALL]
    job = header(call)
    for turn in range(worker, worker + job.threads if worker < job.threads else 0):
        part = divide(turn, job.threads)[1]
        last = _part_start(job, part + 1)
        while _load(state, NEXT + _LINE * part) < last:
            first = _add(state, NEXT + _LINE * part, job.blocks_per_turn)
            if first < last and _run(state, call, first, least(first + job.blocks_per_turn, last), worker):
                _swap(state, STATUS, 1)


@staged
def _part_start(job: Header, part: int) -> int:
    return job.first + divide(job.blocks * part, job.threads)[0]


@staged
def launched(words: int, arrays: int, count: int) -> int:
    """Run a job, given the addresses of its words and of its Python objects."""
    call = new_call(words, arrays, count)
    job = header(call)
    state = pointer(job.pool, int64)
    python = call_function(state[DROP_GIL]) if job.releases_gil else 0
    team = call_function(state[TEAM_SIZE]) & 0xFFFF_FFFF if job.follows_openmp else job.threads
    threads = least(job.threads, team)
    if threads == 1 or _swap(state, TAKEN, 1):
        status = _run(state, call, job.first, job.first + job.blocks, 0)
    else:
        state[CALL], state[STATUS] = call, 0
        for part in range(job.threads):
            state[NEXT + _LINE * part] = _part_start(job, part)
        if job.follows_openmp and state[RUN_TEAM]:
            # Given a smaller team, libgomp would end the other threads, and start new ones for its next caller.
            call_function(state[RUN_TEAM], state[JOIN_TEAM], job.pool, team, 0)
        else:
            _add(state, ROUND, 1)  # An odd round is open.
            for worker in range(1, threads):
                if _load(state, ASLEEP + worker) and _swap(state, ASLEEP + worker, 0):
                    call_function(state[RELEASE], state[LOCKS + worker])
            _take_turns(state, 0)
            _add(state, ROUND, 1)
            while _load(state, INSIDE):
                call_function(state[YIELD])
        status = _load(state, STATUS)
        _swap(state, TAKEN, 0)
    if python:
        call_function(state[TAKE_GIL], python)
    return status


def enter() -> Callable[..., int]:
    def kernel(words: int, arrays: int, count: int) -> int:
        """CPython calls this with an array of a job's words, and the job's arguments."""
        state = pointer(record(data_of(words), Header).pool, int64)
        return call_function(state[NEW_INT], launched(data_of(words), arrays, count))

    return kernel


def join_team() -> Callable[..., int]:
    @staged
    def kernel(address: int) -> int:
        """Each thread of an OpenMP team calls this."""
        state = pointer(address, int64)
        _take_turns(state, call_function(state[TEAM_PLACE]) & 0xFFFF_FFFF)
        return 0

    return kernel


def serve() -> Callable[..., int]:
    @staged
    def kernel(address: int) -> int:
        state = pointer(address, int64)
        worker = _add(state, STARTED, 1) + 1
        served, polls = 0, 0
        while worker:
            current = _load(state, ROUND)
            if current & 1 and current != served:
                _add(state, INSIDE, 1)
                if _load(state, ROUND) == current:
                    if worker < header(state[CALL]).threads:
                        polls = 0
                    _take_turns(state, worker)
                _add(state, INSIDE, -1)
                served = current
            elif polls < _POLLS:
                call_function(state[YIELD])
                polls += 1
            else:
                _swap(state, ASLEEP + worker, 1)
                # Stay up for a round that opened meanwhile, unless its caller has already released the lock.
                if _load(state, ROUND) == current or not _swap(state, ASLEEP + worker, 0):
                    call_function(state[ACQUIRE], state[LOCKS + worker], 1)
                polls = 0
        return 0

    return kernel
