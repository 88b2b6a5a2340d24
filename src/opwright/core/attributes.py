"""An operator's attributes, read from the annotations of its keyword-only parameters."""

import inspect
import reprlib
import sys
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

import numpy as np

from opwright.core.dtypes import DType, as_dtype, float64
from opwright.core.errors import ArgumentTypeError, ShapeError
from opwright.core.open_sizes import expected, is_open, surely
from opwright.core.parameters import DTypeVar
from opwright.core.symbols import Symbol

AttributeKind = Literal["int", "float", "bool", "str", "ints", "floats", "dtype"]

# Far past any real size, and low enough that loops can add such values in 64 bits.
INTEGER_LIMIT = 1 << 56
# An array may list the sizes of a split's parts. A longer one is refused unread.
_LONGEST_ARRAY = 1 << 20
_PLAIN = {int, float, bool, str, NoneType, DType}


@dataclass(frozen=True)
class AtLeast:
    minimum: int


Positive = Annotated[int, AtLeast(1)]
NonNegative = Annotated[int, AtLeast(0)]


def as_number(value: object) -> int | float | None:
    """A Python or NumPy real scalar as a Python number, and anything else as None."""
    if isinstance(value, np.generic):
        if value.dtype.kind in "mM" or value.dtype.names:
            return None
        value = float(value) if isinstance(value, np.floating) else value.item()
    if not isinstance(value, int | float):
        return None
    return float(value) if isinstance(value, float) else _as_int(value)


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: AttributeKind
    default: Any = inspect.Parameter.empty
    nullable: bool = False
    minimum: int = -INTEGER_LIMIT
    length: int | None = None
    """How many integers an "ints" attribute holds, if that is fixed."""
    choices: tuple[Any, ...] = ()
    takes_one: bool = False
    """Whether one integer may stand for an "ints" attribute. It is repeated if the length is fixed."""

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty

    @property
    def expected(self) -> str:
        """The values that would do, in words."""
        bound = f" of {self.minimum} or more" if self.minimum > -INTEGER_LIMIT else ""
        words = (
            " or ".join(map(repr, self.choices))
            or {
                "int": f"an integer{bound}",
                "ints": f"{'an integer or ' * self.takes_one}{self.length or 'a sequence of'} integers{bound}",
                "float": "a real number",
                "floats": "a real number or a sequence of them",
                "bool": "True or False",
                "str": "a string",
            }[self.kind]
        )
        return f"{words}, or None" if self.nullable else words

    def normalise(self, value: Any) -> Any:
        """The value in the one form that rules see."""
        if value is None and self.nullable:
            return None
        result = self._convert(value)
        if result is None:
            raise ArgumentTypeError(self.name, f"is {reprlib.repr(value)}", self.expected)
        integers = {"int": (result,), "ints": result}.get(self.kind, ())
        if any(surely(item < -INTEGER_LIMIT) or surely(item > INTEGER_LIMIT) for item in integers):
            raise ShapeError(self.name, "is too large", f"{self.expected}, within 2**56")
        if self.kind == "float" and isinstance(result, int) and abs(result) > sys.float_info.max:
            raise ShapeError(self.name, "is too large", f"{self.expected}, within the range of float64")
        if (
            (self.minimum > -INTEGER_LIMIT and not all(expected(item >= self.minimum) for item in integers))
            or (self.length is not None and len(integers) != self.length)
            or (self.choices and result not in self.choices)
        ):
            error = ArgumentTypeError if self.kind == "dtype" else ShapeError
            raise error(self.name, f"is {reprlib.repr(result)}", self.expected)
        return result

    def plain(self, value: Any) -> Any:
        """The value as it is, if a signature can hold it; or else as an integer, or normalised."""
        if type(value) in _PLAIN or is_plain(value):
            return value
        return listed if type(listed := _listed(value)) is int else self.normalise(value)

    def _convert(self, value: Any) -> Any:
        value = _listed(value)
        if self.kind in ("ints", "floats") and isinstance(value, tuple | list):
            value = [*map(_listed, value)]
        match self.kind:
            case "int" if is_integer(value):
                return _as_int(value)
            case "ints" if isinstance(value, tuple | list) and all(map(is_integer, value)):
                return tuple(map(_as_int, value))
            case "ints" if self.takes_one and is_integer(value):
                return (_as_int(value),) * (self.length or 1)
            case "float":
                return as_number(value)
            case "floats" if isinstance(value, tuple | list):
                floats = tuple(map(_as_float, value))
                return None if None in floats else floats
            case "floats":
                return _as_float(value)
            case "bool" if isinstance(value, bool | np.bool_) or (is_integer(value) and value in (0, 1)):
                return bool(value)
            case "str" if isinstance(value, str):
                return str(value)
            case "dtype" if value is not None:
                try:
                    return as_dtype(value)
                except (SyntaxError, TypeError, ValueError):
                    return None
        return None


def is_plain(value: object) -> bool:
    """Whether an attribute is a number or a string of Python's own, a flat sequence of integers, or names a dtype."""
    if type(value) in (tuple, list):
        return all(type(item) is int for item in cast(list[object], value))
    return type(value) in _PLAIN or isinstance(value, type | np.dtype) or type(value).__name__ == "dtype"


def _listed(value: Any) -> Any:
    """An array of any framework with at most one axis, as a number or a list."""
    if type(value) is int or not hasattr(type(value), "tolist") or isinstance(value, np.generic | type):
        return value
    shape = getattr(value, "shape", (0, 0))
    return value.tolist() if not shape or (len(shape) == 1 and shape[0] <= _LONGEST_ARRAY) else value


def _as_float(value: Any) -> float | None:
    number = as_number(value)
    return None if number is None else float(float64.round(number))


def _as_int(value: Any) -> Any:
    return value if type(value) is Symbol or is_open(value) else int(value)


def is_integer(value: object) -> bool:
    return (isinstance(value, int | np.integer) and not isinstance(value, bool | np.timedelta64)) or is_open(value)


def read_attribute(parameter: inspect.Parameter, chooses: DTypeVar | None) -> Attribute:
    """The attribute that a parameter declares; `chooses` is the dtype variable that it sets, if any."""
    name, default, hint = parameter.name, parameter.default, parameter.annotation
    if chooses is not None:
        return Attribute(name, "dtype", default, default is None, choices=chooses.choices)
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    nullable, forms = NoneType in options, [each for each in options if each is not NoneType]
    takes_one = len(forms) == 2 and get_origin(forms[1]) is tuple and get_args(forms[1])[:1] == (forms[0],)
    if len(forms) == 1 or takes_one:
        hint = forms[-1]
    if get_origin(hint) is Literal:
        return Attribute(name, "str", default, nullable, choices=get_args(hint))
    items = get_args(hint) if get_origin(hint) is tuple else ()
    if items:
        hint = items[0]
    minimum = -INTEGER_LIMIT
    if get_origin(hint) is Annotated:
        hint, bound = get_args(hint)
        minimum = bound.minimum
    if items and hint is int:
        length = None if ... in items else len(items)
        return Attribute(name, "ints", default, nullable, minimum, length, takes_one=takes_one)
    if takes_one and hint is float:
        return Attribute(name, "floats", default, nullable)
    if not items and hint in (int, float, bool, str):
        return Attribute(name, hint.__name__, default, nullable, minimum)
    raise TypeError(
        f"attribute {name} needs an annotation of int, float, bool, str, a Literal of strings "
        "or a tuple of ints (which `int |` may precede), or `float | tuple[float, ...]`, with or without `| None`"
    )
