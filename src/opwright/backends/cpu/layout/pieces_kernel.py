"""The movers that copy a plane piece by piece. `boxes.py` says what a mover takes."""

from collections.abc import Callable

from opwright.backends.cpu.jit.frame import record
from opwright.backends.cpu.jit.simd import load, pointer, prefetch, store, store_past_caches
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.layout.bytes_kernel import LONG_RUN, copy_bytes, memcpy
from opwright.backends.cpu.layout.tiles import SHORTEST_STREAMED, Plane
from opwright.backends.cpu.machine import CACHE_LINE
from opwright.core.dtypes import uint8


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


def long() -> Callable[..., int]:
    @staged
    def mover(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane = record(words, Plane)
        while outer:
            copy_runs(target, source, inner, piece, plane)
            target, source, outer = target + plane.outer_target, source + plane.outer_source, outer - 1
        return 0

    return mover


def _move_pieces(target: int, source: int, plane: Plane, excess: int, reach: int, count: int, twice: bool) -> None:
    """Prefetch once, and move `count` pieces with one move each or, if `twice`, two."""
    for offset in (0, excess) if twice and reach == CACHE_LINE else (0,):
        _prefetch(source + plane.source_ahead + offset)
        _prefetch(target + plane.target_ahead + offset)
    for _ in range(count):
        _move(target, source, reach)
        if twice:
            _move(target + excess, source + excess, reach)
        target, source = target + plane.inner_target, source + plane.inner_source


def short(reach: int) -> Callable[..., int]:
    """For pieces of `reach` bytes to twice that, which two moves cover."""
    unrolled = min(8, max(1, 32 // reach))

    @staged
    def mover(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
        plane, excess = record(words, Plane), piece - reach
        while outer:
            to, at, left = target, source, inner
            while left >= unrolled:
                if excess:
                    _move_pieces(to, at, plane, excess, reach, unrolled, True)
                else:
                    _move_pieces(to, at, plane, excess, reach, unrolled, False)
                to, at, left = to + unrolled * plane.inner_target, at + unrolled * plane.inner_source, left - unrolled
            while left:
                _move_pieces(to, at, plane, excess, reach, 1, True)
                to, at, left = to + plane.inner_target, at + plane.inner_source, left - 1
            target, source, outer = target + plane.outer_target, source + plane.outer_source, outer - 1
        return 0

    return mover


def swapped(unit: int) -> Callable[..., int]:
    """For a source in the other byte order."""

    @staged
    def mover(target: int, source: int, inner: int, outer: int, piece: int, words: int) -> int:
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

    return mover
