"""Choosing a microkernel: the two innermost loops of a copy, which move one plane of pieces.

A *piece* is the bytes that follow on in both the source and the target. A microkernel is called as
`microkernel(target, source, inner, outer, piece, plane)`: two addresses, the counts of its two loops, the bytes in a
piece, and the address of a `Plane`.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.core.symbols import lesser
from opwright.loops.layout import Stride

LONGEST_SHORT_PIECE = 128
SHORTEST_STREAMED = 256
"""A shorter run shares too many of its cache lines to be written past the caches."""
FEWEST_SHUFFLED = 128
"""For fewer elements, shuffles save less time than a call takes, so they are not worth a variant."""
SHORT_LOOP = 8
"""Fewer turns than this do not repay starting a loop."""

_VECTOR_BYTES = 32
_STEPS = (-1, 0, 2, 3, 4)


class Plane(NamedTuple):
    """The strides of a microkernel's loops, in bytes."""

    inner_source: int
    inner_target: int
    outer_source: int = 0
    outer_target: int = 0
    source_ahead: int = 0
    """How far from the present place to prefetch."""
    target_ahead: int = 0
    streaming: int = 0
    live: int = 0
    """If this is not 0, only so many turns of the outer loop have a source, and the rest write zeros."""


class Microkernel(NamedTuple):
    variant: Variant
    least_inner: int = 1
    least_outer: int = 1


def is_lane(piece: int) -> bool:
    """Whether a piece of so many bytes can be one lane of a vector."""
    return piece <= max(UNSIGNED_BY_SIZE) and int(piece) in UNSIGNED_BY_SIZE


def piecewise(piece: int, swapped_unit: int = 0) -> Variant:
    """The microkernel that takes any plane of such pieces."""
    if swapped_unit:
        return Variant("layout.bytes_kernel.swapped_pieces", (swapped_unit,))
    if piece > LONGEST_SHORT_PIECE:
        return Variant("layout.bytes_kernel.long_pieces")
    log_move = int(lesser(piece, LONGEST_SHORT_PIECE // 2).bit_length()) - 1
    return Variant("layout.bytes_kernel.short_pieces", (1 << log_move,))


def source_innermost(axes: Sequence[Stride]) -> int:
    """The place of the source's innermost axis, in the target's order. It is 0 unless the box transposes."""
    # A few repeats of each element are like as many rows, which lie at the same place.
    first = abs(axes[0].source) or (math.inf if axes[0].size < SHORT_LOOP else 0)
    closer = [(abs(axis.source), place) for place, axis in enumerate(axes) if place and 0 < abs(axis.source) < first]
    return min(closer)[1] if closer else 0


def shuffling(piece: int, axes: Sequence[Stride], *, padded: bool = False) -> Microkernel | None:
    """The quickest microkernel that rearranges vectors, if one suits. One that is `padded` heeds `Plane.live`."""
    if not is_lane(piece) or axes[0].target != piece:
        return None
    place = source_innermost(axes)
    columns, lines = axes[0], axes[place]
    if not place:
        return None if padded else _stepping(int(piece), columns)
    if lines.source != piece:
        return None
    choices = _transposing(int(piece), columns, lines, padded)
    return next((each for each in choices if lines.size >= each.least_inner and columns.size >= each.least_outer), None)


def _shuffle(name: str, piece: int, *constants: int) -> Variant:
    return Variant(f"layout.shuffles_kernel.{name}", (UNSIGNED_BY_SIZE[piece], *constants))


def shuffled_step(piece: int, stride: int) -> int | None:
    """The stride in pieces, if a shuffle of what one load brings can follow it."""
    return next((step for step in _STEPS if step * piece == stride), None)


def _stepping(piece: int, columns: Stride) -> Microkernel | None:
    shortest = min(_VECTOR_BYTES // piece, SHORT_LOOP)
    if columns.source > max(_STEPS) * piece or columns.size < shortest:
        return None
    step = shuffled_step(piece, columns.source)
    return None if step is None else Microkernel(_shuffle("step", piece, step), shortest)


def _transposing(piece: int, columns: Stride, lines: Stride, padded: bool) -> Iterator[Microkernel]:
    """From the quickest down."""
    lanes = _VECTOR_BYTES // piece
    if not padded:
        most_interleaved = min(lanes - 1, 7 if piece < 4 else 4)
        if columns.size <= most_interleaved and lines.target == columns.size * piece:
            group = int(columns.size)
            yield Microkernel(_shuffle("interleave_rows", piece, group), lanes, group)
        most_deinterleaved = max(4, min(lanes // 2 - 1, 7))
        if lines.size <= most_deinterleaved and columns.source == lines.size * piece:
            group = int(lines.size)
            yield Microkernel(_shuffle("deinterleave_rows", piece, group), group, lanes)
    for side, squares in (lanes // 2, 2), (8, 1), (4, 1):
        if side < lanes:
            yield Microkernel(_shuffle("transpose", piece, side, squares, padded), side, side * squares)
