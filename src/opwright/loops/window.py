"""The window family: reduce windows that slide along an axis."""

from dataclasses import dataclass

from opwright.core.errors import ShapeError
from opwright.core.spec import Spec


@dataclass(frozen=True)
class Windows:
    """Where the windows lie. Window j covers [j * stride, j * stride + size) of the padded axis."""

    width: int
    size: int
    stride: int
    pads: tuple[int, int]
    ceil_mode: bool
    count_include_pad: bool

    def __post_init__(self) -> None:
        if self.count < 1:
            raise ShapeError(
                "ksize",
                f"is {self.size}, which leaves no window in a width of {self.width} with pads {self.pads}",
                "a window that fits in the padded axis and starts before the data ends",
            )
        # Divisors rise, level off and fall, so the least is at one end.
        for window in (0, self.count - 1):
            if self.divisor(window) < 1:
                raise ShapeError(
                    "pads",
                    f"is {self.pads}, which leaves window {window} with no element to count",
                    f"pads below ksize, {self.size}, around an axis that is not empty",
                )

    @property
    def count(self) -> int:
        room = self.width + sum(self.pads) - self.size
        last = -(-room // self.stride) if self.ceil_mode else room // self.stride
        return last if last * self.stride >= self.width + self.pads[0] else last + 1

    @property
    def counted(self) -> tuple[int, int]:
        """The part of the padded axis that counts toward a divisor."""
        left, right = self.pads
        return (0, left + self.width + right) if self.count_include_pad else (left, left + self.width)

    def divisor(self, window: int) -> int:
        low, high = self.counted
        return min(window * self.stride + self.size, high) - max(window * self.stride, low)


@dataclass(frozen=True)
class _WindowLoop:
    source: Spec
    axis: int
    windows: Windows

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.source,)


class WindowMean(_WindowLoop):
    """Each window's sum over its divisor."""


class WindowSpread(_WindowLoop):
    """The transpose of `WindowMean`.

    The source has a value for each window. Each position of the unpadded axis gets the sum, over the windows
    that hold it, of value over divisor.
    """
