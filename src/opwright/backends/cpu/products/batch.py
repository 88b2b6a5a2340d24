"""Where each matrix of a batch lies."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from opwright.backends.cpu.runtime.jobs import ceil_div
from opwright.backends.cpu.runtime.words import Address, Words
from opwright.backends.meta import Meta


class Axis(NamedTuple):
    """With each factor's stride."""

    size: int
    left: int
    right: int


class Batch(NamedTuple):
    """Each segment of the terms has results of its own, so the segments are like an outermost axis."""

    matrices: int
    rank: int
    axes: Address
    terms: int
    segment: Axis
    """The terms in one, and each factor's stride between terms."""

    @property
    def with_segments(self) -> int:
        """The number of matrices, if each segment counts as one."""
        return self.matrices * (1 if self.segment.size is self.terms else ceil_div(self.terms, self.segment.size))


def as_lines(factor: Meta, batch: Sequence[int], swaps: bool) -> Meta:
    """As (*batch, lines, terms)."""
    if factor.ndim > 1 and swaps:
        factor = factor.transpose([*range(factor.ndim - 2), -1, -2])
    return factor.broadcast_to((*batch, *(1, *factor.shape)[-2:]))


def axes_of(left: Meta, right: Meta) -> list[Axis]:
    """The fewest, from the innermost out."""
    axes: list[Axis] = []
    for axis in map(Axis, left.shape[-3::-1], left.strides[-3::-1], right.strides[-3::-1]):
        if axes and (axis.left, axis.right) == (axes[-1].size * axes[-1].left, axes[-1].size * axes[-1].right):
            axes[-1] = axes[-1]._replace(size=axes[-1].size * axis.size)
        elif axis.size != 1:
            axes.append(axis)
    return axes


def batch_of(axes: Sequence[Axis], terms: int, segment: Axis) -> Batch:
    return Batch(math.prod(axis.size for axis in axes), len(axes), Words(*axes) if axes else None, terms, segment)
