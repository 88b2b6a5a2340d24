"""What an operator's generated rows start from."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from opwright.arrays.coercion import coerce_inputs
from opwright.arrays.ndarray import spec_of
from opwright.core.attributes import Attribute
from opwright.core.cases import Case, Example, Refusal
from opwright.core.dtypes import BY_NAME, DType, complex64, float64
from opwright.core.errors import OpError
from opwright.core.function import declaration
from opwright.core.operator import Operator, specs_in
from opwright.core.spec import Spec
from opwright.tables.atb.operation import Operation
from opwright.tables.mapping import find_operator
from opwright.tables.row import InputTensor, Row
from opwright.testing.data import call_for


@dataclass(frozen=True)
class Family:
    combinations: list[list[Row]]
    """For each combination of dtypes, valid rows."""
    values: Mapping[str, Sequence[Any]]
    """By OpParam key, values to try beside those that lie near a row's own."""
    other_dtypes: Sequence[DType]
    """Those to try in place of an input's. One that is refused must be refused by any implementation."""
    fixed: Sequence[str] = ()
    """The keys that belong to a combination."""
    suspects: list[Row] = field(default_factory=list)
    """Rows that are likely to be refused."""
    is_atb: bool = False
    only_linked: bool = False
    """Whether the checks pass more than a kernel need take, as NumPy's broadcasting does. Equal sizes then stay equal,
    none is 0, and parameters keep to `values`."""
    stated: Sequence[Row] = ()
    """Rows that the table starts with, as they are."""


def family_of(name: str) -> Family:
    found = find_operator(name)
    return _of_atb(name, found) if isinstance(found, Operation) else _of_declared(name, found)


def _of_atb(name: str, operation: Operation) -> Family:
    combinations: dict[Any, list[Row]] = {}
    values: dict[str, list[Any]] = {}
    for sample in operation.samples:
        for key, value in sample.parameters.items():
            values.setdefault(key, []).append(value)
        for dtypes in sample.combinations:
            inputs = list(map(InputTensor, map(Spec, sample.sizes, dtypes), itertools.repeat(sample.layout)))
            chosen = tuple(sample.parameters.get(key) for key in operation.selectors)
            combinations.setdefault((chosen, dtypes), []).append(Row(None, name, dict(sample.parameters), inputs))
    rows = [row for group in combinations.values() for row in group[:1]]
    undefined = [replace(row, parameters=row.parameters | {key: 0}) for row in rows for key in operation.selectors[:1]]
    # Later releases add dtypes, so only those that are far from any list are held to be refused.
    return Family(list(combinations.values()), values, (float64, complex64), operation.selectors, undefined, True)


def _of_declared(name: str, function: Callable[..., Any]) -> Family:
    operator = declaration(function)

    def literal(kind: type[Case]) -> list[Row]:
        return [row for case in operator.cases if isinstance(case, kind) for row in _literal_rows(name, operator, case)]

    examples, suspects = literal(Example), literal(Refusal)
    groups = [list(_rows_in(name, operator, dtypes)) for dtypes in operator.dtype_combinations()]
    groups = [group for group in groups if group] or [[row] for row in examples]
    rows = [*examples, *(row for group in groups for row in group)]
    values = {key: _values(attribute, rows) for key, attribute in operator.attributes.items()}
    fixed = [
        key for key, attribute in operator.attributes.items() if attribute.kind == "dtype" and not attribute.nullable
    ]
    return Family(groups, values, list(BY_NAME.values()), fixed, suspects)


def _rows_in(name: str, operator: Operator, dtypes: dict[str, DType]) -> Iterator[Row]:
    """Each declared case that is valid in these dtypes, even one that the test suite runs in only a few."""
    chosen = {key: dtype for key, dtype in dtypes.items() if key in operator.attributes}
    for case in operator.cases:
        if not isinstance(case, Example | Refusal):
            with suppress(OpError):
                attributes = case.attributes | chosen
                arguments = call_for(operator, replace(case, attributes=attributes), dtypes).arguments
                if row := _row(name, operator, arguments, {key: arguments[key] for key in attributes}):
                    yield row


def _values(attribute: Attribute, rows: list[Row]) -> list[Any]:
    seen = [row.parameters[attribute.name] for row in rows if attribute.name in row.parameters]
    by_kind: dict[str, list[Any]] = {"bool": [False, True], "int": [0, 1, -1], "float": [0.5, 2]}
    defaults = [] if attribute.required else [attribute.default]
    values = [*seen, *attribute.choices, *by_kind.get(attribute.kind, ()), *defaults, *[None] * attribute.nullable]
    texts = dict.fromkeys(filter(None, map(_json_text, values)))
    return list(map(json.loads, texts))


def _literal_rows(name: str, operator: Operator, case: Case) -> Iterator[Row]:
    """A case that is written with its data, as a row of the same dtypes and shapes."""
    with suppress(OpError):
        inputs = coerce_inputs(operator, dict.fromkeys(operator.inputs) | dict(zip(operator.inputs, case.inputs)))  # noqa: B905
        if row := _row(name, operator, {key: spec_of(value) for key, value in inputs.items()}, case.attributes):
            yield row


def _row(name: str, operator: Operator, inputs: Mapping[str, Any], attributes: Mapping[str, Any]) -> Row | None:
    """None for a call that a table cannot express."""
    specs = [spec for key in operator.inputs for spec in specs_in(inputs[key])]
    constants = {key: inputs[key] for key in operator.inputs if not isinstance(inputs[key], Spec | tuple)}
    # An input that is left out at the end needs no mention.
    for key in reversed(operator.inputs):
        if inputs[key] is not None:
            break
        del constants[key]
    text = _json_text({**constants, **attributes})
    if text is None or not specs or any(spec.dtype.kind == "opaque" for spec in specs):
        return None
    return Row(None, name, json.loads(text), [InputTensor(Spec(spec.shape, spec.dtype)) for spec in specs])


def _json_text(value: Any) -> str | None:
    try:
        return json.dumps(value, allow_nan=False, default=lambda dtype: dtype.name)
    except (ValueError, AttributeError):
        return None
