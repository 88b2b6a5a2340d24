"""Copying the slices at listed places, from each of some rows."""

from typing import Any, NamedTuple

from opwright.backends.cpu.jit.frame import read
from opwright.backends.cpu.jit.simd import load_bits, prefetch, store, view
from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer
from opwright.backends.cpu.layout.bytes_kernel import copy_bytes
from opwright.backends.cpu.selection.sized import SPAN_BYTES
from opwright.core.dtypes import UNSIGNED_BY_SIZE

# Gathering one slice by itself costs as much as this many bytes of a span.
_BYTES_PER_READ = 96


class Rows(NamedTuple):
    """Sizes count slices."""

    source: Pointer
    layout: Any
    buffer: Pointer
    piece: Any
    """The bytes in a slice."""
    origin: Any
    """Where place 0 of the first row is."""
    rows: Any
    pitch: Any
    target_pitch: Any


def _move(target: Pointer, source: Pointer, piece: Any) -> None:
    if isinstance(piece, int):
        unit = UNSIGNED_BY_SIZE[piece]
        store(view(target, unit), load_bits(view(source, unit), 1))
    else:
        copy_bytes(target, source, piece, 0)


def _move_eight(target: Pointer, source: Pointer, places: Pointer, piece: int) -> None:
    prefetch(source + places[0] * piece, 2048)
    for each in range(8):
        _move(target + each * piece, source + places[each] * piece, piece)


@staged
def copy_listed(target: Pointer, given: Rows, places: Pointer, count: int) -> None:
    """There is at least one place, and they do not fall."""
    piece, low = given.piece, places[0]
    span = ((given.rows - 1) * given.pitch + places[count - 1] + 1 - low) * piece
    if given.layout and (span > SPAN_BYTES or span > given.rows * count * _BYTES_PER_READ):
        for row in range(given.rows):
            for each in range(count):
                to = target + (row * given.target_pitch + each) * piece
                if each and places[each] == places[each - 1]:
                    _move(to, to + -piece, piece)
                else:
                    start = (given.origin + row * given.pitch + places[each]) * piece
                    _move(to, read(given.source, given.layout, start, piece, given.buffer), piece)
        return
    source = read(given.source, given.layout, (given.origin + low) * piece, span, given.buffer) + -low * piece
    if count < 8 < given.rows:
        for each in range(count):
            to, at = target + each * piece, source + places[each] * piece
            for row in range(given.rows):
                _move(to + row * given.target_pitch * piece, at + row * given.pitch * piece, piece)
        return
    for _ in range(given.rows):
        done = 0
        while isinstance(piece, int) and done + 8 <= count:
            _move_eight(target + done * piece, source, places + done, piece)
            done += 8
        for each in range(done, count):
            _move(target + each * piece, source + places[each] * piece, piece)
        source, target = source + given.pitch * piece, target + given.target_pitch * piece
