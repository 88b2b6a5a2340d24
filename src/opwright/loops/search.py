"""The search family: the best k elements along an axis, or the k nearest binary codes."""

from dataclasses import dataclass

from opwright.core.spec import Spec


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
    def infinity_bits(self) -> int:
        """For a float source, the magnitude past which its bits are NaN. For others 0."""
        dtype = self.source.dtype
        return (1 << 8 * dtype.size - 1) - (1 << dtype.precision - 1) if dtype.kind == "float" else 0

    @property
    def key_flip(self) -> int:
        """What to invert in an element, read as a signed integer or magnitude, so that the best is the least."""
        dtype = self.source.dtype
        return -self.largest ^ (-1 << 8 * dtype.size - 1 if dtype.kind == "uint" else 0)


@dataclass(frozen=True)
class NearestCodes:
    """For each query, the `k` rows of `codes` that differ from it in the fewest bits.

    The outputs are the int32 distances and the int64 rows, ordered by distance and then by row.
    """

    queries: Spec
    codes: Spec
    k: int

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.queries, self.codes

    @property
    def width(self) -> int:
        """The bytes in a code."""
        return self.codes.sizes[1] * self.codes.dtype.size
