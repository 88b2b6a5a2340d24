"""Binding a row to such an operator. The definition checks dtypes and attributes, and running the function all else."""

import math
import reprlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from opwright.cann.formats.values import fit
from opwright.cann.model import Attribute, Definition, Expression
from opwright.cann.vocabulary import DTYPES_BY_NUMBER
from opwright.core.dtypes import DType, as_dtype
from opwright.core.errors import ArgumentTypeError, DeclarationError, DTypeError, ShapeError
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.tables.binding import Binding, named_parameters
from opwright.tables.declared import owners_of
from opwright.tables.errors import Unsupported
from opwright.tables.inputs import draw_inputs
from opwright.tables.leeway import for_any_formula, with_rounded_answer
from opwright.tables.memory import available_memory, require_memory
from opwright.tables.row import Row
from opwright.testing.bounds import Expected, widen
from opwright.testing.data import uniform

_PLAIN_INTEGER = 100
_MOST_COUNT = 8


class Column(NamedTuple):
    """A supported combination. An optional tensor that has no dtype in it is left out."""

    inputs: tuple[DType | None, ...]
    outputs: tuple[DType | None, ...]
    layouts: tuple[str, ...]
    """Of the inputs, then of the outputs."""


def chooses_dtype(attribute: Attribute) -> bool:
    named = attribute.type == "int" and attribute.name.endswith(("dtype", "dst_type", "out_type", "output_type"))
    return named or attribute.type == "type"


@dataclass(frozen=True)
class Golden:
    definition: Definition
    columns: Sequence[Column]
    function: Callable[..., Any]

    def bind(self, row: Row) -> Binding:
        owners, attributes = self._arguments(row)
        columns = self._columns_for(row, owners, attributes)
        oracle = partial(self._answers, owners, attributes)
        stated, ranges = row.outputs, dict[int, tuple[int, int]]()
        if stated.dtypes and stated.shapes and any(tensor.file for tensor in row.inputs):
            # The function may take no data but the files'.
            specs, layout = list(map(Spec, stated.shapes, stated.dtypes)), "ND"
        else:
            require_memory(row.specs, (), available_memory())
            ranges, answers = _tried(oracle, row)
            specs, layout = self._outputs(row, columns, answers)
        draws = {place: partial(uniform, spec=row.specs[place], bounds=bounds) for place, bounds in ranges.items()}
        return Binding(
            # Any size may depend on the data. Those of one try still say how much memory the row takes.
            [Spec((None,) * len(spec.sizes), spec.dtype) for spec in specs],
            _no_kernels,
            lambda arrays, foreign: _expected(oracle, specs, arrays),
            draws,
            lambda arrays: oracle(list(map(widen, arrays))),
            layout,
            scratch=specs,
        )

    def _arguments(self, row: Row) -> tuple[list[str], dict[str, Any]]:
        """The input that each tensor belongs to, and the attributes as the function gets them."""
        presences = {tensor.name: tensor.presence for tensor in self.definition.inputs}
        optional = [name for name, presence in presences.items() if presence == "optional"]
        given = named_parameters(row.parameters, [*(each.name for each in self.definition.attrs), *optional])
        for name in filter(given.__contains__, optional):
            if given[name] is not None:
                raise Unsupported("OpParam", f"has {name} {reprlib.repr(given[name])}; expected null")
            del presences[name]
        attributes = {each.name: _value(each, given) for each in self.definition.attrs}
        return owners_of(self.definition.op, presences, len(row.inputs)), attributes

    def _columns_for(self, row: Row, owners: Sequence[str], attributes: Mapping[str, Any]) -> list[Column]:
        places = {tensor.name: place for place, tensor in enumerate(self.definition.inputs)}
        columns = list(self.columns)
        for owner, spec in zip(owners, row.specs, strict=True):
            choices = dict.fromkeys(str(each.inputs[places[owner]]) for each in columns)
            if not (columns := [each for each in columns if each.inputs[places[owner]] is spec.dtype]):
                raise DTypeError(owner, f"has dtype {spec.dtype}", " or ".join(choices))
        for attribute in filter(chooses_dtype, self.definition.attrs):
            value = attributes[attribute.name]
            name = DTYPES_BY_NUMBER[value].name if value in DTYPES_BY_NUMBER else value
            columns = [each for each in columns if name in map(str, each.outputs)] or columns
        return columns

    def _answers(self, owners: Sequence[str], attributes: Mapping[str, Any], arrays: Sequence[Array]) -> list[Array]:
        inputs: list[Any] = []
        for tensor in self.definition.inputs:
            own = [array for owner, array in zip(owners, arrays, strict=True) if owner == tensor.name]
            inputs.append(own if tensor.presence == "dynamic" else next(iter(own), None))
        try:
            # The table or the report may be going to standard output.
            with np.errstate(all="ignore"), redirect_stdout(sys.stderr):
                result = self.function(*inputs, **attributes)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            raise ShapeError("the golden function", f"raised {type(error).__name__}: {error}") from error
        return list(_arrays_in(result))

    def _outputs(self, row: Row, columns: Sequence[Column], answers: Sequence[Array]) -> tuple[list[Spec], str]:
        presences = {tensor.name: tensor.presence for tensor in self.definition.outputs}
        try:
            places = [list(presences).index(name) for name in owners_of(self.definition.op, presences, len(answers))]
        except ShapeError:
            raise DeclarationError(
                "the golden function", f"gives {len(answers)} arrays", ", ".join(presences)
            ) from None

        def dtypes(column: Column) -> list[DType]:
            return [column.outputs[place] or as_dtype(y.dtype) for place, y in zip(places, answers, strict=True)]

        def preference(column: Column) -> tuple[int, ...]:
            """Where the inputs leave a choice: what the row states, what the function gives, and the first input's."""
            pairs = list(zip(dtypes(column), (as_dtype(y.dtype) for y in answers), strict=True))
            return (
                dtypes(column) == row.outputs.dtypes,
                sum(ours.kind == given.kind for ours, given in pairs),
                sum(ours is given and given.name != "float64" for ours, given in pairs),
                dtypes(column).count(row.specs[0].dtype) if row.specs else 0,
            )

        column = max(columns, key=preference)
        return list(map(Spec, (y.shape for y in answers), dtypes(column))), column.layouts[len(column.inputs)]


def _no_kernels(arrays: Sequence[Array]) -> NoReturn:
    raise Unsupported("OpName", "has an operator with no kernels here; give --impl, --results or --dump")


def _value(attribute: Attribute, given: Mapping[str, Any]) -> Any:
    if attribute.name not in given and (attribute.default is None or isinstance(attribute.default, Expression)):
        raise ArgumentTypeError(attribute.name, "is missing", f"a value of type {attribute.type}")
    value = given.get(attribute.name, attribute.default)
    try:
        return fit(value, attribute.type)
    except (ValueError, OverflowError):
        raise ArgumentTypeError(attribute.name, f"is {reprlib.repr(value)}", f"type {attribute.type}") from None


def _arrays_in(result: Any) -> Iterator[Array]:
    for item in result if isinstance(result, list | tuple) else [result]:
        if isinstance(item, list | tuple):
            yield from _arrays_in(item)
        elif isinstance(item, np.ndarray | np.generic | int | float) and np.asarray(item).dtype.kind not in "OUS":
            yield np.asarray(item)
        elif item is not None:
            raise DeclarationError("the golden function", f"gives a {type(item).__name__}", "NumPy arrays of numbers")


def _tried(
    oracle: Callable[[Sequence[Array]], list[Array]], row: Row
) -> tuple[dict[int, tuple[int, int]], list[Array]]:
    """A range for each integer input that states none, and the answers for some data. Raises the function's refusal."""
    free = [
        place
        for place, tensor in enumerate(row.inputs)
        if tensor.spec.dtype.is_integer and not (tensor.generator == "random" and tensor.bounds)
    ]
    plain = [replace(tensor, generator="random", file="") for tensor in row.inputs]
    arrays = draw_inputs(replace(row, inputs=plain), {}, 0)
    for tensor, array in zip(plain, arrays, strict=True):
        if tensor.bounds and tensor.spec.dtype.is_integer:  # Stated indices must fit with any seed.
            array.reshape(-1)[-1:] = min(math.floor(tensor.bounds[1]), tensor.spec.dtype.limits[1])

    def answers(fill: int, place: int | None = None, first: int = 0) -> list[Array]:
        inputs = list(map(widen, arrays))
        for each in free:
            inputs[each].fill(fill)
        if place is not None:
            inputs[place].reshape(-1)[:1] = first
        return oracle(inputs)

    try:
        least, result = 0, answers(0)
    except ShapeError:
        if not free:
            raise
        least, result = 1, answers(1)

    def takes(place: int, value: int) -> bool:
        low, high = row.specs[place].dtype.limits
        try:
            answers(least, place, max(low, min(value, high)))
        except ShapeError:
            return False
        return True

    def range_of(place: int) -> tuple[int, int]:
        sizes = sorted({size for each in (*arrays, *result) for size in each.shape} | {1}, reverse=True)
        low, high = row.specs[place].dtype.limits
        past = max(sizes[0] + 1, _PLAIN_INTEGER)
        if not takes(place, past):  # They are indices into an axis.
            return least, min(
                high, next((size - 1 for size in sizes if size > least and takes(place, size - 1)), least)
            )
        if least or not takes(place, -past):  # They are counts.
            return least, _MOST_COUNT
        return max(low, -_PLAIN_INTEGER), _PLAIN_INTEGER

    return {place: range_of(place) for place in free}, result


def _expected(
    oracle: Callable[[Sequence[Array]], list[Array]], specs: Sequence[Spec], arrays: Sequence[Array]
) -> list[Expected]:
    answers = oracle(list(map(widen, arrays)))
    if len(answers) != len(specs):
        raise DeclarationError("the golden function", f"gives {len(answers)} arrays", str(len(specs)))
    wide = {"float": np.float64, "complex": np.complex128}
    with np.errstate(all="ignore"):
        outputs = [
            Expected(spec.dtype, y.astype(wide.get(spec.dtype.kind, spec.dtype.numpy)))
            for spec, y in zip(specs, answers, strict=True)
        ]
    outputs = for_any_formula(outputs, oracle, list(map(widen, arrays)), estimate=True)
    return [with_rounded_answer(each, as_dtype(y.dtype)) for each, y in zip(outputs, answers, strict=True)]
