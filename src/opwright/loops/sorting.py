"""The sorting family: elements in order, their places, their quantiles, and where others would go among them."""

from typing import NamedTuple

from opwright.core.dtypes import DType


class KeyMap(NamedTuple):
    """How an element's bits, read as a signed integer, become a signed *key* of the same width, and back.

    Keys are in the elements' order, with -0.0 just before 0.0, and NaNs and NaT after all numbers.
    """

    mirror: int
    """The bits to invert in a negative element."""
    offset: int
    """What is subtracted next. The least values wrap around to become the greatest."""
    greatest: int
    """Keys past this one are then missing values."""
    flip: int
    """The bits to invert last: all of them, for a descending order."""

    @staticmethod
    def of(dtype: DType, descending: bool = False) -> "KeyMap":
        top, flip = (1 << 8 * dtype.size - 1) - 1, -descending
        if dtype.kind == "float":
            nans = top - dtype.overflow_bits
            return KeyMap(mirror=top, offset=nans, greatest=dtype.overflow_bits - nans, flip=flip)
        if dtype.is_time:
            return KeyMap(mirror=0, offset=1, greatest=top - 1, flip=flip)
        if dtype.kind == "bool":
            # A byte of any value but 0 is true, so those are to tie as missing values do.
            return KeyMap(mirror=0, offset=~top, greatest=~top, flip=flip)
        return KeyMap(mirror=0, offset=0 if dtype.kind == "int" else ~top, greatest=top, flip=flip)
