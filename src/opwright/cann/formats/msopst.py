"""msopst's test cases. They are calls and no definition, so `read` passes them over. Test tables start from them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opwright.cann.diagnostics import CannError, errors_in
from opwright.cann.formats import located_json
from opwright.cann.formats.located_json import Object, expect
from opwright.cann.formats.values import fit
from opwright.cann.model import Attribute, Definition, Tensor
from opwright.cann.source import Source, Unreadable

Bounds = tuple[float, float]

_MOST_CALLS = 10_000
_ABSENT = ("UNDEFINED", "RESERVED")
_CASE_KEYS = ("case_name", "op", "input_desc", "output_desc", "attr", "expect")
_TENSOR_KEYS = ("name", "format", "type", "shape", "typical_shape", "ori_format", "ori_shape", "value", "value_range")


@dataclass(frozen=True)
class Operand:
    name: str
    dtype: str
    layout: str
    shape: tuple[int, ...] | None
    """None if a script is to choose it."""
    bounds: Bounds | None


@dataclass(frozen=True)
class Case:
    """One call. A tensor's lists of formats, shapes, dtypes and ranges give a call for each combination."""

    op: str
    inputs: tuple[Operand, ...]
    """One that is left out has no dtype."""
    outputs: tuple[Operand, ...]
    attrs: tuple[Attribute, ...]
    """With their values as defaults."""
    path: Path
    line: int


def holds_cases(path: Path, text: str) -> bool:
    is_json = path.suffix.lower() == ".json" or text.lstrip("\ufeff \t\r\n").startswith(("[", "{"))
    # A case needs no name. Definitions have the same keys, but kinds of parameters in place of shapes.
    has_shapes = '"shape"' in text and '"param_type"' not in text
    return is_json and ('"case_name"' in text or (has_shapes and ('"input_desc"' in text or '"output_desc"' in text)))


def read_cases(path: Path, text: str) -> tuple[list[Case], list[str]]:
    """The calls that are meant to succeed, and notes on what they do not keep. Raises CannError."""
    source, cases = Source(path, text), list[Case]()
    with source.reading():
        for entry in located_json.parse(source).objects():
            source.op = entry.take("op", str)
            entry.extras(source, _CASE_KEYS)
            if entry.get("expect") == "failed":
                source.report(entry.offset("expect"), "warning", "left-out", "the case is to fail, and is left out")
            else:
                cases += _calls(source, entry)
    if errors := errors_in(source.diagnostics):
        raise CannError("\n".join(["these errors must be fixed first:", *map(str, errors)]))
    return cases, list(map(str, source.diagnostics))


def _calls(source: Source, entry: Object) -> Iterator[Case]:
    inputs, outputs = (
        [_operands(source, tensor, f"{side}{place}") for place, tensor in enumerate(entry.array(key).objects())]
        for side, key in (("input", "input_desc"), ("output", "output_desc"))
    )
    if not inputs or not outputs:
        raise Unreadable(entry.span.start, 'the case needs tensors in "input_desc" and "output_desc"')
    attrs = tuple(_attribute(source, attr) for attr in entry.array("attr").objects())
    count = max(len(each) for each in inputs)
    if any(count % len(each) for each in outputs) or any(len(each) not in (1, count) for each in inputs):
        raise Unreadable(entry.span.start, "the tensors' lists of formats, types, shapes or ranges differ in length")
    for call in range(count):
        ins, outs = (tuple(each[call * len(each) // count] for each in side) for side in (inputs, outputs))
        yield Case(source.op, ins, outs, attrs, source.path, source.line(entry.span.start))


def _operands(source: Source, tensor: Object, fallback: str) -> list[Operand]:
    tensor.extras(source, _TENSOR_KEYS)
    name = tensor.take("name", str, fallback)
    # A tiled layout's plain form is the one that a NumPy function knows.
    format_key, shape_key = ("ori_format", "ori_shape") if tensor.get("ori_shape") else ("format", "shape")
    types, formats = _words(tensor, "type"), _words(tensor, format_key) or ["ND"]
    if not types:
        raise Unreadable(tensor.offset("type"), f'{name} has no "type"')
    dtypes = ["" if word in _ABSENT else source.dtype(word, tensor.offset("type"), "msopgen") for word in types]
    layouts = ["" if word in _ABSENT else source.layout(word, tensor.offset(format_key)) for word in formats]
    shapes, ranges = _shapes(tensor, shape_key), _ranges(source, tensor)
    if len(layouts) * len(shapes) * len(dtypes) * len(ranges) > _MOST_CALLS:
        raise Unreadable(tensor.span.start, f"{name} makes more than {_MOST_CALLS} calls, which is the limit")
    return [
        Operand(name, dtype if layout else "", layout, shape, bounds)
        for layout, shape, dtype, bounds in itertools.product(layouts, shapes, dtypes, ranges)
    ]


def _words(tensor: Object, key: str) -> list[str]:
    if isinstance(tensor.get(key), str):
        return [tensor[key].strip()]
    array = tensor.array(key)
    return [expect(word, str, span, f'each "{key}"').strip() for word, span in zip(array, array.spans, strict=True)]


def _lists(tensor: Object, key: str, kinds: tuple[type, ...], what: str) -> list[list[Any]]:
    """A list of numbers, or a list of such lists."""
    array = tensor.take(key, list)
    lists = array if array and all(isinstance(each, list) for each in array) else [array]
    if not all(type(item) in kinds for each in lists for item in each):
        raise Unreadable(tensor.offset(key), f'"{key}" must be {what}, or an array of those')
    return lists


def _shapes(tensor: Object, key: str) -> list[tuple[int, ...] | None]:
    if tensor.get(key) == "fuzz":
        return [None]
    shapes = _lists(tensor, key, (int,), "an array of integers")
    if tensor.get("typical_shape") and any(size < 0 for shape in shapes for size in shape):
        shapes = _lists(tensor, "typical_shape", (int,), "an array of integers")
    return [None if any(size < 0 for size in shape) else tuple(shape) for shape in shapes]


def _ranges(source: Source, tensor: Object) -> list[Bounds | None]:
    if "value" in tensor:
        bounds = _span_of(tensor["value"])
        if not bounds or bounds[0] != bounds[1]:
            instead = f"from {bounds[0]:g} to {bounds[1]:g}" if bounds else "at random"
            source.report(
                tensor.offset("value"), "warning", "left-out", f'in place of "value", data is drawn {instead}'
            )
        return [bounds]
    # With any other distribution the two numbers are no range.
    uniform = all(word == "uniform" for word in _words(tensor, "data_distribute"))
    if tensor.get("value_range") in (None, "fuzz") or not uniform:
        return [None]
    ranges = _lists(tensor, "value_range", (int, float), "[low, high]")
    if not all(len(each) == 2 and -1e300 < each[0] <= each[1] < 1e300 for each in ranges):
        raise Unreadable(tensor.offset("value_range"), '"value_range" must be [low, high], in rising order')
    return [(low, high) for low, high in ranges]


def _span_of(value: Any) -> Bounds | None:
    numbers, rest = [], [value]
    while rest:
        item = rest.pop()
        if isinstance(item, list):
            rest += item
        elif isinstance(item, int | float) and abs(item) < 1e300:
            numbers.append(+item)
        else:
            return None
    return (min(numbers), max(numbers)) if numbers else None


def _attribute(source: Source, attr: Object) -> Attribute:
    name, kind = attr.take("name", str), source.attribute_type(attr.take("type", str), attr.offset("type"))
    try:
        value = None if attr.get("value") in (None, "fuzz") and kind != "string" else attr.get("value")
        return Attribute(name, kind, value is None, None if value is None else fit(value, kind))
    except ValueError:
        raise Unreadable(attr.offset("value"), f"the value of {name} is not of type {kind}") from None


def definition_of(cases: list[Case]) -> Definition:
    """As much of one operator's definition as its cases show, with a column for each."""
    first = cases[0]
    for case in cases:
        if (len(case.inputs), len(case.outputs)) != (len(first.inputs), len(first.outputs)):
            problem = f"has another number of tensors than on line {first.line}; give its definition file too"
            raise CannError(f"{case.path}:{case.line}: {case.op} {problem}")

    def tensor(operands: tuple[Operand, ...]) -> Tensor:
        given = [each for each in operands if each.dtype]
        filled = [each if each.dtype or not given else given[0] for each in operands]
        dtypes, layouts = tuple(each.dtype for each in filled), tuple(each.layout for each in filled)
        return Tensor(operands[0].name, "required" if len(given) == len(operands) else "optional", dtypes, layouts)

    inputs = tuple(map(tensor, zip(*(case.inputs for case in cases), strict=True)))
    outputs = tuple(map(tensor, zip(*(case.outputs for case in cases), strict=True)))
    attrs = {attr.name: attr for case in reversed(cases) for attr in case.attrs}
    return Definition(first.op, "msopgen", inputs, outputs, tuple(attrs.values()), path=first.path, line=first.line)
