"""The indexing family: copies of slices or of single elements by index, and the range check of all indices."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opwright.core.errors import IndexRangeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec

STRAYS = range(-0x7EDC_BA98, -0x7EDC_BA96)
"""What a front puts for an id out of range, once it has added one group or two for entries to leave out.

A check that runs later, and knows only the larger size, can then report the size that was given.
"""


def out_of_range(name: str, verb: str, value: int, where: str, size: int, reason: str = "") -> IndexRangeError:
    got, size = ("an id out of range", size - 1 - STRAYS.index(value)) if value in STRAYS else (value, size)
    return IndexRangeError(name, f"{verb} {got}{where}", f"values in [0, {size}){reason and ', '}{reason}")


class Bound(NamedTuple):
    """What indices must stay below, and why."""

    size: int
    reason: str

    @classmethod
    def along(cls, indexed: Spec, axis: int) -> "Bound":
        return cls(indexed.sizes[axis], f"the length of {indexed.name} along axis {axis}")

    @classmethod
    def of_ids(cls, size: int) -> "Bound":
        return cls(size, "since that is `size`")

    def check(self, values: Array, indices: Spec) -> None:
        outside = (values < 0) | (values >= self.size)
        if outside.any():
            place = int(np.argmax(outside))
            value, where = int(values.flat[place]), f" at position {place}"
            raise out_of_range(indices.name, "holds", value, where, self.size, self.reason)


def check_indices(values: Array, indices: Spec, indexed: Spec, axis: int) -> None:
    Bound.along(indexed, axis).check(values, indices)


def check_ids(values: Array, ids: Spec, size: int) -> None:
    Bound.of_ids(size).check(values, ids)


def changed(indices: Spec) -> IndexRangeError:
    """For a kernel that met an index out of range where a check finds none."""
    return IndexRangeError(indices.name, "changed after it was checked", "indices that nothing writes to meanwhile")


@dataclass(frozen=True)
class Gather:
    """Copy the slices along `axis` that `indices` names, taking those in C order."""

    source: Spec
    indices: Spec
    axis: int

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.source, self.indices

    def check_indices(self, indices: Array) -> None:
        check_indices(indices, self.indices, self.source, self.axis)


@dataclass(frozen=True)
class TakeAlong:
    """Each element of the result is the source's at the same position, but for its index along `axis`.

    Along the other axes, a source or indices of size 1 are repeated.
    """

    source: Spec
    indices: Spec
    result: Spec
    axis: int

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.source, self.indices

    @property
    def lookup(self) -> Gather:
        """The loop that admits the same indices."""
        return Gather(self.source, self.indices, self.axis)


@dataclass(frozen=True)
class PutAlong:
    """A copy of the target, into which each update is then written in turn, at its index along `axis`."""

    target: Spec
    indices: Spec
    """With the updates' shape, or 1 along other axes. Indices of rank 1 run along `axis`."""
    updates: Spec
    axis: int

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.target, self.indices, self.updates

    @property
    def lookup(self) -> Gather:
        return Gather(self.target, self.indices, self.axis)

    @property
    def index_sizes(self) -> tuple[int, ...]:
        """The indices' shape at the target's rank."""
        sizes, rank = self.indices.sizes, len(self.target.sizes)
        return sizes if len(sizes) == rank else tuple(sizes[0] if axis == self.axis else 1 for axis in range(rank))
