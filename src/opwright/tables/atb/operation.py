"""What an entry for one of ATB's operators holds, and the checks that all of them make."""

import itertools
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

from opwright.core.attributes import INTEGER_LIMIT
from opwright.core.dtypes import DType, parse_dtypes
from opwright.core.errors import DTypeError, OpError, ShapeError
from opwright.core.spec import Spec
from opwright.tables.binding import Binding, named_parameters
from opwright.tables.errors import Malformed, Unsupported
from opwright.tables.row import Row

ow: Any = import_module("opwright")
"""Our operators, which load when the first is used."""

HALVES = "float16 bfloat16"
FLOATS = "float16 bfloat16 float32"


@dataclass(frozen=True)
class Sample:
    """A valid call, and the dtypes that ATB takes for such calls."""

    parameters: Mapping[str, Any]
    shapes: str
    """As in a table."""
    dtypes: str
    """The choices for each input, joined by `;`. A number stands for the dtype of the input at that position."""
    layout: str | None = None

    @property
    def sizes(self) -> list[tuple[int, ...]]:
        return [tuple(map(int, shape.split(","))) for shape in self.shapes.split(";") if shape]

    @cached_property
    def combinations(self) -> list[tuple[DType, ...]]:
        items: list[Any] = [
            (int(each),) if each.isdigit() else parse_dtypes(each) for each in self.dtypes.split(";") if each
        ]
        return [
            tuple(row[each] if isinstance(each, int) else each for each in row) for row in itertools.product(*items)
        ]


@dataclass(frozen=True)
class Request:
    """A row of one of ATB's operators."""

    parameters: dict[str, Any]
    """Under every key, and of the right types."""
    specs: list[Spec]
    strict: bool

    def __getitem__(self, key: str) -> Any:
        return self.parameters[key]

    def inputs(self, *names: str) -> list[Spec]:
        if len(self.specs) != len(names):
            raise ShapeError("InNum", f"is {len(self.specs)}", f"the inputs {', '.join(names)}" if names else "0")
        return [Spec(spec.shape, spec.dtype, name) for spec, name in zip(self.specs, names, strict=True)]

    def filled_inputs(self, *names: str) -> list[Spec]:
        """For an operator whose meaning is known only for tensors with axes and elements."""
        specs = self.inputs(*names)
        if lacking := [spec for spec in specs if not (spec.sizes and spec.size)]:
            raise Unsupported("InShape", f"has {lacking[0].shape} for {lacking[0].name}; expected axes and elements")
        return specs

    def assume(self, holds: object, otherwise: str) -> None:
        """For a call that has a meaning, though ATB may refuse it. It is never generated, nor held to be refused."""
        if self.strict and not holds:
            raise Unsupported("ExpectedError", f"is given for {otherwise}, which ATB is not known to take or refuse")

    def require(self, holds: object, key: str, expected: str) -> None:
        if not holds:
            raise ShapeError(key, f"is {reprlib.repr(self[key])}", expected)

    def limit(self, holds: object, key: str, expected: str) -> None:
        """A rule of the releases that we know, for a call that has a meaning all the same."""
        self.require(holds or not self.strict, key, expected)


@dataclass(frozen=True)
class Operation:
    name: str
    binder: Callable[[Request], Binding]
    defaults: Mapping[str, Any]
    """By OpParam key. A value must be of its default's type, or for None of any."""
    samples: Sequence[Sample]
    selectors: Sequence[str] = ()
    """The keys that say which kind of call it is, and so which dtypes it takes."""
    known: Mapping[str, Collection[float]] = field(default_factory=dict)
    """The values that an enumeration is known to have."""
    nested: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The keys that may also be given inside an object, by its key."""
    unused: Callable[[dict[str, Any]], Collection[str]] = lambda parameters: ()
    """The objects that a row's type does not use, though they have the same keys as the one that it does."""
    layouts: Callable[[Request], tuple[str, str]] = lambda request: ("ND", "ND")
    """Those of the inputs and of the outputs."""
    always_strict: bool = False
    ungenerated: Sequence[Sample] = ()
    """Valid calls too, for which a generated row could have data or an order of inputs that ATB does not take."""

    def bind(self, row: Row) -> Binding:
        """ATB's limits differ between releases and chips, so they bind only a row that expects an error."""
        request = Request(self._parameters(row.parameters), row.specs, self.always_strict or bool(row.expected_error))
        stated: dict[str, Sequence[str | None]]
        stated = {"InFormat": [tensor.layout for tensor in row.inputs], "OutFormat": row.outputs.layouts}
        for (column, layouts), wanted in zip(stated.items(), self.layouts(request), strict=True):
            if other := [each for each in layouts if each not in (None, wanted)]:
                if request.strict:
                    raise DTypeError("a tensor", f"has layout {other[0]}", wanted)
                raise Unsupported(column, f"has {other[0]}; expected {wanted}")
        try:
            binding = self.binder(request)
            if request.strict:
                self._check_dtypes(request)
        except OpError as error:
            error.operator = self.name
            raise
        return binding

    def _check_dtypes(self, request: Request) -> None:
        alike = [
            sample
            for sample in (*self.samples, *self.ungenerated)
            if all(sample.parameters.get(key, request[key]) == request[key] for key in self.selectors)
        ]
        dtypes = tuple(spec.dtype for spec in request.specs)
        if not any(dtypes in sample.combinations for sample in alike):
            choices = dict.fromkeys(each for sample in alike for each in sample.combinations)
            raise DTypeError("the inputs", f"have dtypes {dtypes}", " or ".join(map(str, choices)) or "others")

    def _parameters(self, given: Mapping[str, Any]) -> dict[str, Any]:
        parameters = named_parameters(given, [*self.defaults, *self.nested])
        for key in filter(parameters.__contains__, self.nested):
            if not isinstance(members := parameters.pop(key), dict):
                raise _unknown(key, members, "an object")
            members = named_parameters(members, self.nested[key])
            if key in self.unused(parameters):
                for name, value in members.items():
                    _typed(name, value, self.defaults[name])
                continue
            if twice := members.keys() & parameters.keys():
                raise Malformed("OpParam", f"gives {min(twice)} twice")
            parameters |= members
        for key, value in parameters.items():
            parameters[key] = _typed(key, value, self.defaults[key])
            if key in self.known and value not in self.known[key]:
                raise _unknown(key, value, f"one of {', '.join(map(str, sorted(self.known[key])))}")
        return {**self.defaults, **parameters}


def _typed(key: str, value: Any, default: Any) -> Any:
    if isinstance(default, tuple):
        item = default[0] if default else 0
        return tuple(_typed(key, each, item) for each in (value if isinstance(value, list) else [value]))
    is_integer = type(value) is int and abs(value) <= INTEGER_LIMIT
    if default is None or (isinstance(default, bool) and isinstance(value, int) and value in (0, 1)):
        return value
    if (type(default) is int and is_integer) or (type(default) is float and (is_integer or type(value) is float)):
        return value
    raise _unknown(key, value, {bool: "true or false", int: "an integer", float: "a number"}[type(default)])


def _unknown(key: str, value: Any, expected: str) -> Unsupported:
    return Unsupported("OpParam", f"has {key} {reprlib.repr(value)}; expected {expected}")


def require_dtype(spec: Spec, *choices: DType) -> None:
    if spec.dtype not in choices:
        raise DTypeError(spec.name, f"has dtype {spec.dtype}", " or ".join(map(str, choices)))


def require_float(spec: Spec) -> None:
    require_dtype(spec, *parse_dtypes("floats"))
