"""The search family: the best k elements along an axis, or the k nearest binary codes."""

from dataclasses import dataclass

from opwright.core.spec import Spec
from opwright.core.symbols import lesser
from opwright.loops.sorting import Sort

NO_DISTANCE, NO_ROW = (1 << 31) - 1, -1
"""What fills the places for which a search found no code."""


@dataclass(frozen=True)
class TopK:
    """The `k` greatest or least elements along `axis` and their int64 places, best first and then by place.

    NaN is greater than any number, and zeros of either sign are equal.
    """

    source: Spec
    k: int
    axis: int
    largest: bool

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.source,)

    @property
    def sort(self) -> Sort:
        """The loop whose first k places these are."""
        return Sort(self.source, self.axis % len(self.source.sizes), descending=self.largest, gives_places=True)


@dataclass(frozen=True)
class NearestCodes:
    """For each query, the `k` rows of `codes` that differ from it in the fewest bits.

    The outputs are the int32 distances and the int64 rows, ordered by distance and then by row.
    """

    queries: Spec
    codes: Spec
    k: int
    mask: Spec | None = None
    """The rows that may be found. Its leading axes are the last ones of those that count the queries."""
    radius: int | None = None

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.queries, self.codes) if self.mask is None else (self.queries, self.codes, self.mask)

    @property
    def farthest(self) -> int:
        """The greatest distance at which a code is found."""
        return 8 * self.width if self.radius is None else lesser(self.radius, 8 * self.width)

    @property
    def width(self) -> int:
        """The bytes in a code."""
        return self.codes.sizes[1] * self.codes.dtype.size
