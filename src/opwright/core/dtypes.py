"""The element types, one row each."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Literal

import numpy as np

Kind = Literal["bool", "int", "uint", "float", "complex", "opaque"]

NOT_A_TIME = -(1 << 63)
"""NaT, the missing date or duration, as an int64."""


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """There is one object for each type, so comparing two is quick."""

    name: str
    kind: Kind
    size: int
    """Bytes per element."""
    precision: int = 0
    """Bits in a float's significand, the hidden one included."""
    has_infinity: bool = field(default=True, kw_only=True)
    """If not, a float's top exponent holds numbers too. Only all ones mean NaN then, which overflow gives."""
    opaque: np.dtype[Any] | None = field(default=None, kw_only=True)
    """The NumPy dtype of a type with no row. Unless it is a time or a string, its bits can only be moved."""

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        """Like NumPy's, it equals its name and its scalar type, since users meet it as a graph value's `dtype`."""
        if type(other) is DType:
            return self is other
        return (
            self.name == other if isinstance(other, str) else isinstance(other, type | np.dtype) and self.numpy == other
        )

    __hash__ = object.__hash__

    @property
    def dtype(self) -> np.dtype[Any]:
        """By this name NumPy takes it wherever it takes a dtype."""
        return self.numpy

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name if self.opaque is None else self.opaque,)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.opaque is not None:
            return self.opaque
        # Importing ml_dtypes takes longer than the rest of a first call, so only its own types do it.
        module = np if hasattr(np, self.name) else import_module("ml_dtypes")
        dtype: np.dtype[Any] = np.dtype(getattr(module, self.name))
        return dtype

    @cached_property
    def compute(self) -> "DType":
        """The type in which arithmetic on this one is done."""
        return float32 if self.kind == "float" and self.size < 4 else self

    @cached_property
    def part(self) -> "DType":
        """The type of a complex number's real and imaginary parts. Any other type is its own."""
        return BY_NAME[f"float{4 * self.size}"] if self.kind == "complex" else self

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_float8(self) -> bool:
        """These are stored, moved and converted, and so are not among the "floats" that operators compute on."""
        return self.kind == "float" and self.size == 1

    @property
    def is_time(self) -> bool:
        """A date or a duration of any unit, in this machine's byte order."""
        return self.opaque is not None and self.opaque.kind in "Mm" and self.opaque.isnative

    @property
    def is_string(self) -> bool:
        """Bytes or text of a fixed width, padded with zeros, in this machine's byte order."""
        return self.opaque is not None and self.opaque.kind in "SU" and self.opaque.isnative

    @property
    def as_number(self) -> "DType":
        """What a kernel reads: for a time an int64, whose least value is missing. Any other type is its own."""
        return int64 if self.is_time else self

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        bits = 8 * self.size
        return (-(1 << bits - 1), (1 << bits - 1) - 1) if self.kind == "int" else (0, (1 << bits) - 1)

    @cached_property
    def bias(self) -> int:
        """The exponent field of a float type's 1."""
        return (1 << 8 * self.size - self.precision - 1) - 1

    @cached_property
    def max_exponent(self) -> int:
        """The exponent of a float type's largest finite numbers."""
        return self.bias + (not self.has_infinity)

    @cached_property
    def largest(self) -> float:
        """A float type's largest finite number."""
        return math.ldexp(2 - math.ldexp(2 if self.has_infinity else 4, -self.precision), self.max_exponent)

    @cached_property
    def overflow_bits(self) -> int:
        """The bits that follow those of `largest`: infinity, or else NaN."""
        return (1 << 8 * self.size - 1) - (1 << self.precision - 1 if self.has_infinity else 1)

    def round(self, number: float) -> float:
        """The nearest value of this float type, ties to even, in a single rounding."""
        if isinstance(number, int) and (extra := abs(number).bit_length() - self.precision) > 0:
            number = round(Fraction(number, 1 << extra)) << extra  # Going through float64 would round twice.
        if 0 < abs(number) < 2 << self.max_exponent and self.size < 8:
            exponent = max(math.frexp(number)[1], 2 - self.bias) - self.precision
            number = math.copysign(math.ldexp(round(math.ldexp(number, -exponent)), exponent), number)
        if abs(number) > self.largest:
            return math.copysign(math.inf if self.has_infinity else math.nan, 1 if number > 0 else -1)
        return float(number)


bool_ = DType("bool", "bool", 1)
int8 = DType("int8", "int", 1)
int16 = DType("int16", "int", 2)
int32 = DType("int32", "int", 4)
int64 = DType("int64", "int", 8)
uint8 = DType("uint8", "uint", 1)
uint16 = DType("uint16", "uint", 2)
uint32 = DType("uint32", "uint", 4)
uint64 = DType("uint64", "uint", 8)
float8_e4m3fn = DType("float8_e4m3fn", "float", 1, 4, has_infinity=False)
float8_e5m2 = DType("float8_e5m2", "float", 1, 3)
float16 = DType("float16", "float", 2, 11)
bfloat16 = DType("bfloat16", "float", 2, 8)
float32 = DType("float32", "float", 4, 24)
float64 = DType("float64", "float", 8, 53)
complex32 = DType("complex32", "complex", 4)
complex64 = DType("complex64", "complex", 8)
complex128 = DType("complex128", "complex", 16)

BY_NAME = {row.name: row for row in list(globals().values()) if isinstance(row, DType)}
UNSIGNED_BY_SIZE = {row.size: row for row in BY_NAME.values() if row.kind == "uint"}


@cache
def _opaque(dtype: np.dtype[Any]) -> DType:
    return DType(str(dtype), "opaque", dtype.itemsize, opaque=dtype)


_GROUPS = {
    "all": tuple(BY_NAME.values()),
    "floats": tuple(row for row in BY_NAME.values() if row.kind == "float" and not row.is_float8),
    "float8": tuple(row for row in BY_NAME.values() if row.is_float8),
    "integers": tuple(row for row in BY_NAME.values() if row.is_integer),
    "complex": tuple(row for row in BY_NAME.values() if row.kind == "complex"),
    # These groups have no end, so a few members stand for them in tests.
    "times": (_opaque(np.dtype("datetime64[s]")), _opaque(np.dtype("timedelta64[ns]"))),
    "strings": (_opaque(np.dtype("S3")), _opaque(np.dtype("U5"))),
}


def parse_dtypes(words: str) -> tuple[DType, ...]:
    """The dtypes in a list such as "floats int32 bool"."""
    unknown = [word for word in words.split() if word not in _GROUPS and word not in BY_NAME]
    if unknown:
        raise ValueError(f"unknown dtype {unknown[0]!r}; expected {', '.join([*_GROUPS, *BY_NAME])}")
    return tuple(dict.fromkeys(row for word in words.split() for row in _GROUPS.get(word) or [BY_NAME[word]]))


def as_dtype(value: Any) -> DType:
    """The row for a name or a NumPy dtype of either byte order."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str) and value in BY_NAME:
        return BY_NAME[value]
    dtype = np.dtype(value)
    # `dtype.name` is computed in Python and takes several microseconds.
    row = BY_NAME.get(dtype.type.__name__) or BY_NAME.get(dtype.name)
    return row or _opaque(dtype)
