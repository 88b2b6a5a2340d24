"""Choosing the mover for a box: the routine that copies one plane of (outer, inner) pieces.

A piece is the bytes that follow on in both the source and the target.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from opwright.backends.cpu.jit.variants import Variant
from opwright.core.dtypes import UNSIGNED_BY_SIZE
from opwright.loops.layout import Stride

_REACHES = (1, 2, 4, 8, 16, 32, 64)
LONGEST_SHORT = 2 * _REACHES[-1]
_GROUPS = range(2, 8)
_STEPS, _SHORTEST_STEPPED = (-1, 0, 2, 3, 4), 8
# Below this, vectors save less time than a call takes, so they are not worth a variant.
FEWEST_SHUFFLED = 128
SHORT_LOOP = 8


class Shuffle(NamedTuple):
    """A mover that rearranges vectors, and the least plane that it takes."""

    mover: Variant
    inner: int
    outer: int


class _Shuffles(NamedTuple):
    squares: list[Shuffle]
    """From the largest down."""
    padded_squares: list[Shuffle]
    weaves: dict[int, Shuffle]
    separations: dict[int, Shuffle]
    steps: dict[int, Shuffle]
    """By the source's stride."""


@cache
def _shuffles(piece: int) -> _Shuffles:
    def mover(name: str, *constants: int) -> Variant:
        return Variant(f"layout.shuffles_kernel.{name}", (UNSIGNED_BY_SIZE[piece], *constants))

    lanes = 32 // piece
    squares = [(lanes // 2, 2), *((side, 1) for side in (8, 4) if side < lanes)]
    woven = [group for group in _GROUPS if group < lanes and (group <= 4 or piece < 4)]
    separated = [group for group in _GROUPS if 2 * group < lanes or group <= 4]

    def transposes(padded: bool) -> list[Shuffle]:
        return [Shuffle(mover("transpose", side, count, padded), side, side * count) for side, count in squares]

    return _Shuffles(
        transposes(padded=False),
        transposes(padded=True),
        {group: Shuffle(mover("weave", group), lanes, group) for group in woven},
        {group: Shuffle(mover("separate", group), group, lanes) for group in separated},
        {step * piece: Shuffle(mover("step", step), min(lanes, _SHORTEST_STEPPED), 1) for step in _STEPS},
    )


def plain_mover(piece: int, swapped_unit: int = 0) -> Variant:
    if swapped_unit:
        return Variant("layout.pieces_kernel.swapped", (swapped_unit,))
    if piece > LONGEST_SHORT:
        return Variant("layout.pieces_kernel.long")
    return Variant("layout.pieces_kernel.short", (1 << min(piece, _REACHES[-1]).bit_length() - 1,))


def movers(width: int) -> list[Variant]:
    """All for elements of this width."""
    sets = [_shuffles(piece) for piece in UNSIGNED_BY_SIZE if width and piece % width == 0]
    shuffles = [
        one
        for each in sets
        for one in (
            *each.squares,
            *each.padded_squares,
            *each.weaves.values(),
            *each.separations.values(),
            *each.steps.values(),
        )
    ]
    plain = [plain_mover(max(piece, width)) for piece in (*_REACHES, LONGEST_SHORT + 1)]
    swapped = [plain_mover(width, unit) for unit in (2, 4, 8) if width in (unit, 2 * unit)]
    return list(dict.fromkeys([*plain, *swapped, *(shuffle.mover for shuffle in shuffles)]))


def nearest(axes: Sequence[Stride]) -> int:
    """The place of the source's innermost axis. It is 0 unless the box transposes."""
    # A few repeats of each element are like as many rows, which lie at the same place.
    first = abs(axes[0].source) or (math.inf if axes[0].size < SHORT_LOOP else 0)
    closer = [(abs(axis.source), place) for place, axis in enumerate(axes) if 0 < abs(axis.source) < first]
    return min(closer)[1] if closer else 0


def shuffle_for(piece: int, axes: Sequence[Stride], *, padded: bool = False) -> Shuffle | None:
    place = nearest(axes)
    columns, near = axes[0], axes[place]
    if piece not in UNSIGNED_BY_SIZE or columns.target != piece:
        return None
    shuffles = _shuffles(piece)
    choices: list[Shuffle | None] = []
    if place and near.source == piece:
        if not padded:
            choices += [shuffles.weaves.get(columns.size)] * (near.target == columns.size * piece)
            choices += [shuffles.separations.get(near.size)] * (columns.source == near.size * piece)
        choices += shuffles.padded_squares if padded else shuffles.squares
    elif not place and not padded:
        choices.append(shuffles.steps.get(columns.source))
    return next((each for each in choices if each and near.size >= each.inner and columns.size >= each.outer), None)
