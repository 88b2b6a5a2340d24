"""The selection family: results whose length the data decides, by a condition or by runs of equal elements."""

from dataclasses import dataclass

import numpy as np

from opwright.core.errors import ShapeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.loop import OverSource


@dataclass(frozen=True)
class Compress:
    """The slices of `source` along `axis` at which `condition` is not zero. With no axis, the elements in C order."""

    source: Spec
    condition: Spec
    axis: int | None

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.source, self.condition

    @property
    def around(self) -> tuple[int, int, int]:
        return (1, self.source.size, 1) if self.axis is None else self.source.around(self.axis)

    def result(self, count: int) -> Spec:
        return Spec((count,) if self.axis is None else self.source.replacing(self.axis, count), self.source.dtype)


@dataclass(frozen=True)
class Coordinates:
    """A row of int64 coordinates for each element of `condition` that is not zero, in C order."""

    condition: Spec

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.condition,)

    def result(self, count: int) -> Spec:
        return Spec((count, len(self.condition.sizes)), "int64")


# More than any memory holds, and few enough that thousands of such lengths add up within 64 bits.
MOST_REPEATS = 1 << 48


@dataclass(frozen=True)
class FindRuns(OverSource):
    """The first element and the int64 length of each run of equal elements, in C order. The data sets their number."""


@dataclass(frozen=True)
class Repeat:
    """Slice j of `values` along `axis`, `lengths[j]` times over. With no values, j itself as an int64."""

    values: Spec | None
    lengths: Spec
    axis: int = 0
    size: int | None = None
    """What the lengths add up to. With None, the data sets the result's size."""

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.lengths,) if self.values is None else (self.values, self.lengths)

    @property
    def repeated(self) -> Spec:
        return self.values or Spec(self.lengths.shape, "int64")

    def result(self, total: int) -> Spec:
        return Spec(self.repeated.replacing(self.axis, total), self.repeated.dtype)

    def total(self, lengths: Array, first: int = 0) -> int:
        """The checked sum of some lengths, the first of which has this position."""
        if (negative := lengths < 0).any():
            place = int(np.argmax(negative))
            raise ShapeError(self.lengths.name, f"holds {lengths[place]} at position {first + place}", "0 or more")
        if lengths.sum(dtype=np.float64) >= MOST_REPEATS:
            raise ShapeError(self.lengths.name, "adds up to 2**48 or more", "a result that fits in memory")
        return int(lengths.sum(dtype=np.int64))

    def check_total(self, total: int) -> None:
        if self.size not in (None, total):
            raise ShapeError(self.lengths.name, f"adds up to {total}", f"{self.size}, the size given")
