"""`OPWRIGHT_CHECK_BOUNDS=1`: jobs that raise IndexError if a kernel loads or stores outside what it was given.

Kernels pass each other bare addresses, so an access is checked against one table of all the extents that the running
job may use. Jobs therefore run one at a time. `bounds_kernel.py` has the other half.
"""

import ctypes
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np

from opwright.backends.cpu.jit.variants import CHECKS_BOUNDS, Variant
from opwright.backends.cpu.runtime.threads import MOST_THREADS
from opwright.backends.cpu.runtime.words import Words
from opwright.core import forks

SYMBOL = "opwright_bounds"
STACK_SLOTS = 64 * MOST_THREADS
SINK_BYTES = 1 << 16
HELPERS = (
    {name: Variant(f"jit.bounds_kernel.{name}") for name in ("allows", "hold", "release")} if CHECKS_BOUNDS else {}
)


class Word(IntEnum):
    """Places in the table."""

    EXTENTS = 0
    """The address of the starts and ends, in order."""
    COUNT = 1
    FAULTS = 2
    KERNEL = 3
    """This and the next three describe the first fault."""
    ADDRESS = 4
    SIZE = 5
    STORES = 6
    SLOTS_USED = 7
    SLOTS = 8
    """For each array on a stack: the frame that owns it, or 0, its start and its end."""
    SINK = 8 + 3 * STACK_SLOTS
    """A refused access goes here, so that the kernel can finish."""


class _Extent(NamedTuple):
    start: int
    end: int
    name: str


_lock = forks.lock


@cache
def _table() -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * (Word.SINK + SINK_BYTES // 8))()


@cache
def link() -> None:
    """Let LLVM's linker find the table, and the functions that checked kernels call."""
    import llvmlite.binding as llvm

    llvm.add_symbol(SYMBOL, ctypes.addressof(_table()))
    for name, helper in HELPERS.items():
        llvm.add_symbol(f"{SYMBOL}_{name}", helper.address())


def _extents_in(value: object, name: str) -> Iterator[_Extent]:
    if isinstance(value, np.ndarray):
        yield _Extent(id(value), id(value) + np.ndarray.__basicsize__, f"the header of {name}")
        if value.size:
            yield _Extent(*np.lib.array_utils.byte_bounds(value), name)
        if value.dtype == object:
            yield from _extents_in(list(value.flat), name)
        yield from _extents_in(getattr(value, "tables", None), f"{name}'s tables")
    elif isinstance(value, Words):
        yield from _extents_in(value.array, name)
        yield from _extents_in(value.items, f"{name}' tables")
    elif isinstance(value, list | tuple):
        for place, item in enumerate(value):
            yield from _extents_in(item, f"{name}[{place}]")


def _merged(extents: list[_Extent]) -> list[list[int]]:
    """Extents that only touch stay apart, so that an access across both is a fault."""
    merged: list[list[int]] = []
    for start, end, _ in sorted(extents):
        if merged and start < merged[-1][1]:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start, end])
    return merged


def _fault(extents: list[_Extent]) -> IndexError:
    kernel, address, size, stores = _table()[Word.KERNEL : Word.STORES + 1]
    start, end, name = min(extents, key=lambda each: max(each.start - address, address - each.end))
    return IndexError(
        f"kernel {ctypes.string_at(kernel).decode()} {'stores' if stores else 'loads'} {size} bytes out of bounds, "
        f"at offset {address - start} from {name}, which has {end - start} bytes"
    )


def checked(run: Callable[..., int], **kept: object) -> Callable[..., int]:
    """`kept` names the arrays, nested as they may be, that the job uses besides its arguments."""
    own = [extent for name, value in kept.items() for extent in _extents_in(value, name)]

    def checking(*arrays: object) -> int:
        given = _Extent(id(arrays), id(arrays) + arrays.__sizeof__(), "the tuple of arguments")
        extents, table = [given, *own, *_extents_in(arrays, "arguments")], _table()
        listed = np.array(_merged(extents), np.int64)
        with _lock:
            table[Word.EXTENTS], table[Word.COUNT], table[Word.FAULTS] = listed.ctypes.data, len(listed), 0
            status = run(*arrays)
            if table[Word.FAULTS]:
                raise _fault(extents)
        return status

    return checking
