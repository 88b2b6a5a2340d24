"""Copying bytes."""

from llvmlite import ir

from opwright.backends.cpu.jit.simd import address_of, load, prefetch, store, stream
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer, call_intrinsic, word
from opwright.backends.cpu.machine import CACHE_LINE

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
            prefetch(source + done, 1024)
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
