"""The reductions family: combine the elements along some axes, at once, as a running sum, or into a softmax."""

import math
from dataclasses import dataclass
from typing import Literal

from opwright.core.spec import Spec
from opwright.loops.loop import OverSource

Combine = Literal["add", "multiply", "minimum", "maximum"]


@dataclass(frozen=True)
class Reduce(OverSource):
    """The elements along `axes`, which are sorted and not negative, converted to the result's type and combined.

    For a bool result, "maximum" therefore means any and "minimum" all. Only the result's size matters, not its shape.
    """

    result: Spec
    axes: tuple[int, ...]
    combine: Combine
    divisor: int = 1

    @property
    def terms(self) -> int:
        return math.prod(self.source.sizes[axis] for axis in self.axes)


@dataclass(frozen=True)
class Locate(OverSource):
    """The first place of the extreme, or of a NaN, as int64. `axes` are one, or all of them taken in C order."""

    axes: tuple[int, ...]
    combine: Literal["minimum", "maximum"]


@dataclass(frozen=True)
class Scan(OverSource):
    """Running sums along `axis`, which is not negative, or through all elements in C order if it is None."""

    result: Spec
    axis: int | None
    exclusive: bool = False
    reverse: bool = False

    @property
    def around(self) -> tuple[int, int, int]:
        return (1, self.source.size, 1) if self.axis is None else self.source.around(self.axis)


@dataclass(frozen=True)
class Softmax(OverSource):
    """Exponentials over their sum along `axis`, which is not negative, or the logarithms of those."""

    axis: int
    log: bool = False
