"""What the cells of a record mean."""

import json
import math
import re
import reprlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

from opwright.cann.vocabulary import find_dtype, find_layout
from opwright.core import dtypes
from opwright.core.dtypes import DType
from opwright.core.spec import Spec
from opwright.tables.errors import Malformed, Unsupported
from opwright.tables.reader import Record, name_key, whole_number

Item = TypeVar("Item")
Bounds = tuple[float, float]

_MOST_AXES = 32


@dataclass(frozen=True)
class InputTensor:
    spec: Spec
    layout: str | None = None
    generator: str = "customize"
    bounds: Bounds | None = None
    file: str = ""


@dataclass(frozen=True)
class StatedOutputs:
    """What a row says of its outputs. None, or an empty list, where it says nothing."""

    count: int | None = None
    dtypes: list[DType] = field(default_factory=list)
    layouts: list[str] = field(default_factory=list)
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Row:
    number: int | None
    operator: str
    parameters: dict[str, Any]
    inputs: list[InputTensor]
    outputs: StatedOutputs = field(default_factory=StatedOutputs)
    expected_error: str | None = None
    timed: bool = False

    @property
    def specs(self) -> list[Spec]:
        return [tensor.spec for tensor in self.inputs]


def parse_row(record: Record) -> Row:
    if record.fault:
        raise Malformed(*record.fault)
    cells = record.cells
    if not cells["OpName"]:
        raise Malformed("OpName", "is blank; expected an operator's name")
    parameters, error = _parameters(cells["OpParam"]), _expected_error(cells["ExpectedError"])
    timed = cells["TestType"].lower() == "performance"
    return Row(record.number, cells["OpName"], parameters, _inputs(cells), _outputs(cells), error, timed)


def _inputs(cells: dict[str, str]) -> list[InputTensor]:
    count = _count(cells, "InNum", ("InDType",))
    if count is None:
        raise Malformed("InDType", "is blank; expected a dtype for each input")

    def required(column: str, parse: Callable[[str, str], Item]) -> list[Item]:
        return _per_tensor(column, _items(cells[column]), count, parse)

    def optional(column: str, parse: Callable[[str, str], Item], default: Item) -> list[Item]:
        items = _items(cells[column])
        if len(items) <= 1 and cells[column].count(";") < count - 1:
            items = (items or [""]) * count
        # Blank items at the end were dropped with the trailing separator.
        items += [""] * min(count - len(items), cells[column].count(";") + 1 - len(items))
        return _per_tensor(column, items, count, lambda column, item: parse(column, item) if item else default)

    types = required("InDType", _dtype)
    specs = map(Spec, required("InShape", parse_shape), types)
    layouts = optional("InFormat", _layout, None)
    generators, bounds = optional("DataGenType", _generator, "customize"), optional("DataGenRange", parse_bounds, None)
    return list(map(InputTensor, specs, layouts, generators, bounds, _files(cells, "InTensorFile", count)))


def _files(cells: dict[str, str], column: str, count: int) -> list[str]:
    """A path for each tensor, or a blank."""
    items = _items(cells[column])
    if items:
        items += [""] * min(count - len(items), cells[column].count(";") + 1 - len(items))
    return _per_tensor(column, items, count, lambda _, item: item) if items else [""] * count


def _outputs(cells: dict[str, str]) -> StatedOutputs:
    count, files = _count(cells, "OutNum", ("OutDType", "OutShape", "OutFormat")), _items(cells["OutTensorFile"])
    # A last ";" may be a spare one, or may leave more outputs to the oracle.
    if count is None and files and not cells["OutTensorFile"].endswith(";"):
        count = len(files)

    def stated(column: str, parse: Callable[[str, str], Item]) -> list[Item]:
        items = _items(cells[column])
        return _per_tensor(column, items, count or 0, parse) if items else []

    lists = stated("OutDType", _dtype), stated("OutFormat", _layout), stated("OutShape", parse_shape)
    return StatedOutputs(count, *lists, _files(cells, "OutTensorFile", count) if files and count is not None else files)


def _is_unstated(cell: str) -> bool:
    return cell.lower() in ("", "reserved")


def _items(cell: str) -> list[str]:
    items = [item.strip() for item in cell.split(";")]
    while items and _is_unstated(items[-1]):
        items.pop()
    return items


def _count(cells: dict[str, str], column: str, lists: tuple[str, ...]) -> int | None:
    """How many tensors there are, by the column that says so, or else by the first list of them."""
    if _is_unstated(cells[column]):
        return next(filter(None, (len(_items(cells[name])) for name in lists)), None)
    if (count := whole_number(cells[column])) is None:
        raise _bad(column, cells[column], "a number of tensors")
    return count


def _per_tensor(column: str, items: list[str], count: int, parse: Callable[[str, str], Item]) -> list[Item]:
    if len(items) != count:
        raise Malformed(column, f"lists {len(items)} tensors; expected {count}, separated by ';'")
    return [parse(column, item) for item in items]


def _bad(column: str, text: str, expected: str) -> Malformed:
    return Malformed(column, f"has {reprlib.repr(text)}; expected {expected}")


@lru_cache(maxsize=256)
def _dtype(column: str, text: str) -> DType:
    name = find_dtype(text)
    if name is None:
        raise _bad(column, text, "a dtype such as float, float16, bf16 or int32")
    if name not in dtypes.BY_NAME:
        raise Unsupported(column, f"no operator here takes dtype {name}")
    return dtypes.BY_NAME[name]


@lru_cache(maxsize=256)
def _layout(column: str, text: str) -> str:
    if layout := find_layout(text):
        return layout
    raise _bad(column, text, "a layout such as nd or nchw")


def parse_shape(column: str, text: str) -> tuple[int, ...]:
    if text in ("[]", "()"):
        return ()
    sizes = [size.strip() for size in text.strip("[]()").split(",")]
    if len(sizes) > _MOST_AXES or not all(re.fullmatch("[0-9]{1,19}", size) for size in sizes):
        raise _bad(column, text, f"up to {_MOST_AXES} sizes of 0 or more, such as 8,14, or [] for rank 0")
    return tuple(map(int, sizes))


def _generator(column: str, text: str) -> str:
    if text.lower() not in ("random", "customize", "special"):
        raise Unsupported(column, f"has {reprlib.repr(text)}; expected random, customize or special")
    return text.lower()


@lru_cache(maxsize=256)
def parse_bounds(column: str, text: str) -> Bounds:
    try:
        # Integers stay exact, since a float cannot hold the ends of int64.
        low, high = (int(end) if end.strip(" +-").isdigit() else float(end) for end in text.split(","))
        if low <= high and math.isfinite(float(high) - float(low)):
            return low, high
    except (ValueError, OverflowError):
        pass
    raise _bad(column, text, "low,high: two finite numbers in rising order")


def _parameters(cell: str) -> dict[str, Any]:
    # Outside strings, True and TRUE can only mean true.
    text = re.sub(r'"(?:\\.|[^"\\])*"?|(?i:(true|false|null))', lambda m: m[1].lower() if m[1] else m[0], cell)
    try:
        parameters = json.loads(text or "{}", object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise Malformed("OpParam", f"is not JSON at character {error.pos + 1}: {error.msg}") from None
    except (ValueError, RecursionError):
        raise Malformed("OpParam", "is nested too deeply or holds too long a number") from None
    if not isinstance(parameters, dict):
        raise _bad("OpParam", cell, 'a JSON object such as {"axis": 0}')
    return parameters


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len({name_key(key) for key, _ in pairs}) < len(pairs):
        raise Malformed("OpParam", "gives the same key twice")
    return dict(pairs)


def _expected_error(cell: str) -> str | None:
    if cell.upper() in ("", "NO_ERROR"):
        return None
    if not re.fullmatch(r"([A-Z] *: *)?ERROR_\w+", cell.upper()):
        raise _bad("ExpectedError", cell, "NO_ERROR, or a stage and an error such as I:ERROR_INVALID_TENSOR_DIM")
    return cell
