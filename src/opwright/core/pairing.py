"""Which axes of an operator's inputs are paired by position, so that columns whose labels differ can be refused.

A rule may name the input's `rank`, the `greatest` rank among the call's inputs, and attributes. `axis` is None for an
operator that has none. It gives a key for each axis. Axes with the same key are paired, unless that is None.
"""

from collections.abc import Hashable, Sequence

Keys = Sequence[Hashable]


def broadcast(rank: int, greatest: int, axis: int | tuple[int, ...] | None) -> Keys:
    """An input with fewer axes lies along `axis` if there is one, and else along the last axes."""
    if isinstance(axis, tuple) and len(axis) == rank < greatest:
        return [each % greatest for each in axis]
    first = min(axis % greatest, greatest - rank) if isinstance(axis, int) else greatest - rank
    return range(first, first + rank)


def leading(rank: int) -> Keys:
    return range(rank)


def other_axes(rank: int, axis: int | None) -> Keys:
    """All but `axis`, by default the first, along which the input is indexed or joined."""
    return [None if each == (axis or 0) % rank else each for each in range(rank)]


def unpaired(rank: int) -> Keys:
    return [None] * rank
