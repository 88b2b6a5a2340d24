"""Copying bytes, and the microkernels that copy a plane piece by piece. `microkernels.py` says what they take."""

from collections.abc import Callable

from llvmlite import ir

from opwright.backends.cpu.jit.frame import record
from opwright.backends.cpu.jit.simd import address_of, load, pointer, prefetch, store, store_past_caches, stream
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, call_intrinsic, word
from opwright.backends.cpu.layout.microkernels import SHORTEST_STREAMED, Plane
from opwright.backends.cpu.machine import CACHE_LINE, MEMORY_RUN_BYTES
from opwright.core.dtypes import uint8

LONG_RUN = 4096
"""From here the C library is quicker, since on many CPUs it fills a cache line without first reading it."""


def _copy_ends(target: Pointer, source: Pointer, size: int, piece: int) -> None:
    store(target, load(source, piece))
    store(target + (size - piece), load(source + (size - piece), piece))


def memcpy(target: Pointer, source: Pointer, size: int) -> None:
    call_intrinsic("llvm.memcpy.p0.p0.i64", ir.VoidType(), target.ir, source.ir, word(size).ir, ir.IntType(1)(0))


@staged
def copy_bytes(target: Pointer, source: Pointer, size: int, streaming: int) -> None:
    if size >= LONG_RUN and not streaming:
        memcpy(target, source, size)
    elif size >= CACHE_LINE:
        # Whole lines go in the loop; the ragged ends overlap them.
        done = -address_of(target) & CACHE_LINE - 1
        if done:
            store(target, load(source, CACHE_LINE))
        while done + CACHE_LINE <= size:
            prefetch(source + done, MEMORY_RUN_BYTES)
            stream(target + done, load(source + done, CACHE_LINE), streaming)
            done += CACHE_LINE
        if done < size:
            store(target + (size - CACHE_LINE), load(source + (size - CACHE_LINE), CACHE_LINE))
    elif size >= 8:
        if size >= 32:
            _copy_ends(target, source, size, 32)
        elif size >= 16:
            _copy_ends(target, source, size, 16)
        else:
            _copy_ends(target, source, size, 8)
    elif size >= 4:
        _copy_ends(target, source, size, 4)
    elif size >= 2:
        _copy_ends(target, source, size, 2)
    elif size:
        store(target, load(source, 1))


def _move(target: int, source: int, size: int) -> None:
    store(pointer(target, uint8), load(pointer(source, uint8), size))


def _move_swapped(target: int, source: int, size: int, unit: int) -> None:
    store(pointer(target, uint8), load(pointer(source, uint8), size).shuffle([at ^ unit - 1 for at in range(size)]))


def _stream_line(target: int, source: int) -> None:
    store_past_caches(pointer(target, uint8), load(pointer(source, uint8), CACHE_LINE))


def _prefetch(address: int) -> None:
    prefetch(pointer(address, uint8))


@staged
def _move_line(target: int, source: int, upcoming: int, later: int, offset: int, jumps: bool) -> None:
    _prefetch(upcoming + offset)
    if jumps:
        _prefetch(later + offset)
    _move(target + offset, source + offset, CACHE_LINE)


@staged
def copy_runs(target: int, source: int, count: int, size: int, runs: Plane) -> None:
    """Copy runs of bytes along the inner loop."""
    jumps = runs.inner_target != size  # The hardware follows a target that does not.
    while count:
        done, rest, upcoming, later = 0, size, source + runs.source_ahead, target + runs.target_ahead
        if runs.streaming and size >= SHORTEST_STREAMED:
            # The lines that a run shares with others go through the cache, and so are asked for early.
            if later & CACHE_LINE - 1:
                _prefetch(later)
            if later + size & CACHE_LINE - 1:
                _prefetch(later + size)
            done = -target & CACHE_LINE - 1
            copy_bytes(pointer(target, uint8), pointer(source, uint8), done, 0)
            _prefetch(upcoming)
            while done + CACHE_LINE <= size:
                _prefetch(upcoming + done + CACHE_LINE)
                _stream_line(target + done, source + done)
                done += CACHE_LINE
            rest = size - done
        elif size >= LONG_RUN:
            memcpy(pointer(target, uint8), pointer(source, uint8), size)
            rest = 0
        elif size >= CACHE_LINE:
            _move_line(target, source, upcoming, later, 0, jumps)
            done, rest = CACHE_LINE - (target & CACHE_LINE - 1), 0
            while done + CACHE_LINE < size:
                _move_line(target, source, upcoming, later, done, jumps)
                done += CACHE_LINE
            _move_line(target, source, upcoming + (CACHE_LINE - 1), later + (CACHE_LINE - 1), size - CACHE_LINE, jumps)
        if rest:
            copy_bytes(pointer(target + done, uint8), pointer(source + done, uint8), rest & CACHE_LINE - 1, 0)
        target, source, count = target + runs.inner_target, source + runs.inner_source, count - 1


def long_pieces() -> Callable[..., int]:
    @staged
    def microkernel(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane = record(words, Plane)
        while outer:
            copy_runs(target, source, inner, piece, plane)
            target, source, outer = target + plane.outer_target, source + plane.outer_source, outer - 1
        return 0

    return microkernel


def _move_pieces(target: int, source: int, plane: Plane, excess: int, move: int, count: int, twice: bool) -> None:
    """Prefetch once, and move `count` pieces with one move each or, if `twice`, two."""
    for offset in (0, excess) if twice and move == CACHE_LINE else (0,):
        _prefetch(source + plane.source_ahead + offset)
        _prefetch(target + plane.target_ahead + offset)
    for _ in range(count):
        _move(target, source, move)
        if twice:
            _move(target + excess, source + excess, move)
        target, source = target + plane.inner_target, source + plane.inner_source


def short_pieces(move: int) -> Callable[..., int]:
    """For pieces that one or two moves of `move` bytes cover."""
    unrolled = min(8, max(1, 32 // move))

    @staged
    def microkernel(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane, excess = record(words, Plane), piece - move
        while outer:
            to, at, left = target, source, inner
            while left >= unrolled:
                if excess:
                    _move_pieces(to, at, plane, excess, move, unrolled, True)
                else:
                    _move_pieces(to, at, plane, excess, move, unrolled, False)
                to, at, left = to + unrolled * plane.inner_target, at + unrolled * plane.inner_source, left - unrolled
            while left:
                _move_pieces(to, at, plane, excess, move, 1, True)
                to, at, left = to + plane.inner_target, at + plane.inner_source, left - 1
            target, source, outer = target + plane.outer_target, source + plane.outer_source, outer - 1
        return 0

    return microkernel


def swapped_pieces(unit: int) -> Callable[..., int]:
    """For a source in the other byte order."""

    @staged
    def microkernel(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane = record(words, Plane)
        for row in range(outer):
            for place in range(inner):
                to, at = (
                    target + row * plane.outer_target + place * plane.inner_target,
                    source + row * plane.outer_source + place * plane.inner_source,
                )
                done = 0
                while done + 32 <= piece:
                    _move_swapped(to + done, at + done, 32, unit)
                    done += 32
                while done < piece:
                    _move_swapped(to + done, at + done, unit, unit)
                    done += unit
        return 0

    return microkernel
