"""The pooling family: reduce windows that slide along one axis, or along two that are neighbours."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

from opwright.core.errors import ShapeError
from opwright.core.spec import Spec
from opwright.core.symbols import greater, lesser


@dataclass(frozen=True)
class Windows:
    """Where the windows lie on one axis. Tap t of window j is at j * stride + t * dilation - left."""

    width: int
    size: int
    stride: int
    dilation: int
    left: int
    count: int
    counted: tuple[int, int]
    """The part of the padded axis whose taps count toward a divisor."""

    @classmethod
    def fitted(
        cls,
        width: int,
        size: int,
        stride: int,
        pads: tuple[int, int],
        dilation: int = 1,
        *,
        ceil_mode: bool = False,
        count_include_pad: bool = False,
    ) -> Self:
        """As many as fit. There must be one, and each must have a tap to count."""
        left, padded, span = pads[0], width + sum(pads), (size - 1) * dilation + 1
        last = -((span - padded) // stride) if ceil_mode else (padded - span) // stride
        count = last if last * stride >= width + left else last + 1
        if count < 1:
            dilated = f" with dilation {dilation}" * (dilation > 1)
            raise ShapeError(
                "ksize",
                f"is {size}{dilated}, which leaves no window in a width of {width} with pads {pads}",
                "a window that fits in the padded axis and starts before the data ends",
            )
        counted = (0, padded) if count_include_pad else (left, left + width)
        windows = cls(width, size, stride, dilation if size > 1 else 1, left, count, counted)
        if (window := windows.first_empty()) is not None:
            raise ShapeError(
                "pads",
                f"is {pads}, which leaves window {window} with no element to count",
                f"pads below the window's span, {span}, and a tap of each window in the {width} elements of the axis",
            )
        return windows

    @classmethod
    def each_alone(cls, width: int) -> Self:
        """Windows that leave an axis as it is."""
        return cls(width, 1, 1, 1, 0, width, (0, width))

    @property
    def span(self) -> int:
        """The distance that a window covers."""
        return (self.size - 1) * self.dilation + 1

    @property
    def grid(self) -> int:
        """The distance between any two taps, of one window or of two, is a multiple of this."""
        return 1 if self.dilation == 1 else math.gcd(self.stride, self.dilation)

    @property
    def overlap(self) -> int:
        """About how many windows share an element."""
        return lesser(self.size * self.grid // self.stride, self.count * self.grid // self.dilation)

    def start(self, window: int) -> int:
        return window * self.stride - self.left

    def taps_within(self, window: int, low: int, high: int) -> range:
        """The positions of the window's taps from `low` up to `high`."""
        start = self.start(window)
        first = start if start >= low else low + (start - low) % self.dilation
        return range(first, max(first, min(start + self.span, high)), self.dilation)

    def divisor(self, window: int) -> int:
        low, high = self.counted
        # With no `range`, which would fix a width that `torch.compile` keeps symbolic.
        start = window * self.stride
        skipped = greater(0, -((start - low) // self.dilation))
        return greater(0, lesser(self.size, -((start - high) // self.dilation)) - skipped)

    def first_empty(self) -> int | None:
        """A window with no tap to count, if there is one."""
        low, high = self.counted
        # Only taps far apart can step over the whole axis. They land at offsets that soon repeat or run out.
        suspects = min(self.count, high - low + 1, self.dilation) if self.dilation > high - low else 0
        return next((each for each in (0, *range(suspects), self.count - 1) if not self.divisor(each)), None)

    def starting_before(self, position: int) -> int:
        """How many windows start before this position."""
        return min(max(0, -(-(position + self.left) // self.stride)), self.count)

    def part(self, positions: tuple[int, int], windows: tuple[int, int]) -> Self:
        """Some of the windows, with their divisors, over some of the axis. They may then miss it altogether."""
        skipped, (low, high) = windows[0] * self.stride, self.counted
        return replace(
            self,
            width=positions[1] - positions[0],
            left=self.left + positions[0] - skipped,
            count=windows[1] - windows[0],
            counted=(low - skipped, high - skipped),
        )


@dataclass(frozen=True)
class WindowLoop:
    source: Spec
    axis: int
    """The first of the axes that have `windows`. It is not negative."""
    windows: tuple[Windows, ...]

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.source,)

    @property
    def streamed(self) -> tuple[Spec, ...]:
        """An element may be read once for each row of windows that holds it, which is too often if they overlap."""
        return (self.source,) if self.windows[0].overlap < 2 or len(self.windows) == self.inner == 1 else ()

    @property
    def outer(self) -> int:
        return math.prod(self.source.sizes[: self.axis])

    @property
    def inner(self) -> int:
        return math.prod(self.source.sizes[self.axis + len(self.windows) :])

    @property
    def averages(self) -> bool:
        return isinstance(self, WindowReduce) and self.combine == "mean"

    @property
    def maximises(self) -> bool:
        return isinstance(self, WindowReduce) and self.combine == "maximum"


@dataclass(frozen=True)
class WindowReduce(WindowLoop):
    """Each window's largest element, or NaN if it has one; or its sum over the product of its axes' divisors."""

    combine: Literal["mean", "maximum"]
    skip_nan: bool = False
    """For one axis: whether NaNs are left out, as the pads then are. A window with nothing else gives NaN."""


class WindowSpread(WindowLoop):
    """The transpose of a `WindowReduce` to the mean.

    The source has a value for each window. Each position of the unpadded axes gets the sum, over the windows
    that hold it, of value over divisor.
    """


class WindowArgmax(WindowLoop):
    """Where each window's first maximum or NaN is, as an int64 position in the windows' axes, flattened."""


@dataclass(frozen=True)
class _Routing(WindowLoop):
    values: Spec

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.source, self.values


class WindowTake(_Routing):
    """The element of `values`, which is shaped like the source, at each window's `WindowArgmax`."""


class WindowPut(_Routing):
    """The transpose of `WindowTake`: each position gets the sum of the `values` of the windows that chose it."""
