"""The sorting family: elements in order, their places, their quantiles, and where others would go among them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from opwright.core.dtypes import NOT_A_TIME, DType, float64, int64, uint8
from opwright.core.promotion import promoted
from opwright.core.spec import Spec
from opwright.loops.elementwise import Map
from opwright.scalar import constant, element
from opwright.scalar.quantiles import interpolated, interpolated_time

MOST_WIDE_PLACES = 1 << 32
"""In a longer row of 8-byte elements, a place and the last bits of a key would not fit one word."""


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


@dataclass(frozen=True)
class Sort:
    """The elements along `axis` in the order of their keys, bit for bit.

    With `gives_places` it gives their int64 places instead. Equal elements, as both zeros are and all missing values,
    are then in the order of their places.
    """

    source: Spec
    axis: int
    descending: bool
    gives_places: bool

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.source,)

    @property
    def axes(self) -> tuple[int, ...]:
        return (self.axis,)

    @property
    def result(self) -> Spec:
        return Spec(self.source.shape, int64 if self.gives_places else self.source.dtype)

    @property
    def key_map(self) -> KeyMap:
        return KeyMap.of(self.source.dtype, self.descending)


@dataclass(frozen=True)
class Quantile:
    """For each of the `levels`, and then each *row* of elements along `axes`, the quantile of `scalar/quantiles.py`.

    A row with no number, or with a missing value unless `skip_nan`, gives a missing value.
    """

    source: Spec
    result: Spec
    axes: tuple[int, ...]
    levels: tuple[float, ...]
    skip_nan: bool

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return (self.source,)

    @property
    def rows(self) -> int:
        return math.prod(size for axis, size in enumerate(self.source.sizes) if axis not in self.axes)

    @property
    def length(self) -> int:
        return math.prod(self.source.sizes[axis] for axis in self.axes)

    @property
    def key_map(self) -> KeyMap:
        """Bools are taken as bytes, so that none seems to be missing."""
        return KeyMap.of(uint8 if self.source.dtype.kind == "bool" else self.source.dtype)

    @property
    def interpolation(self) -> Map:
        """The last step, on flat tensors: from the elements "lower" and "upper", and the "fraction" of the way."""
        dtype, shape = self.source.dtype, (self.result.size,)
        lower, upper = (element(Spec(shape, dtype.as_number, name)) for name in ("lower", "upper"))
        formula = interpolated_time if dtype.is_time else interpolated
        value = formula(lower, upper, element(Spec(shape, float64, "fraction")))
        return Map(value, Spec(shape, self.result.dtype.as_number))

    @property
    def of_nothing(self) -> Map:
        """What takes its place if the rows are empty."""
        dtype = self.result.dtype
        missing = constant(NOT_A_TIME if dtype.is_time else math.nan, dtype.as_number)
        return Map(missing, Spec((self.result.size,), dtype.as_number))


@dataclass(frozen=True)
class SearchSorted:
    """For each element of `source`, how many of the ascending `edges` are less, or with `right` not greater.

    Both are converted to `dtype`. Zeros are equal, and so are missing values, which are the greatest.
    """

    edges: Spec
    source: Spec
    right: bool

    @property
    def inputs(self) -> tuple[Spec, ...]:
        return self.edges, self.source

    @property
    def streamed(self) -> tuple[Spec, ...]:
        return (self.source,)

    @property
    def dtype(self) -> DType:
        return self.edges.dtype if self.edges.dtype == self.source.dtype else promoted(*self.inputs).compute


def axes_last(loop: Sort | Quantile) -> list[int]:
    """The order of the source's axes in which each row is a span."""
    return sorted(range(len(loop.source.sizes)), key=lambda axis: axis in loop.axes)
