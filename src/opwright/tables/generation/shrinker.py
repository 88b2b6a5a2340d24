"""The smallest row that fails as a given one does."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from opwright.core.errors import OpError
from opwright.tables.generation import edits
from opwright.tables.mapping import find_golden, is_atb
from opwright.tables.outcome import Outcome
from opwright.tables.row import Row, StatedOutputs, parse_row
from opwright.tables.runner import run_record
from opwright.tables.trial import Settings
from opwright.tables.writer import cells_of, with_outputs

_MOST_RUNS = 400
_MOST_SECONDS = 10


def can_shrink(outcome: Outcome) -> bool:
    """Every try at a hang would take the whole timeout, and a tensor in a file has only one shape."""
    cells = outcome.record.cells
    has_files = cells["InTensorFile"].strip("; ") or cells["OutTensorFile"].strip("; ")
    return outcome.cause in ("wrong", "misshapen", "refused", "accepted", "raised", "crashed") and not has_files


def shrink(outcome: Outcome, settings: Settings) -> Outcome | None:
    """Take smaller rows for as long as one fails for the same cause. None if the failure does not come again."""
    row = replace(parse_row(outcome.record), outputs=StatedOutputs(), timed=False)
    name = f"{outcome.record.cells['CaseName'][:40]}_smallest"
    best, tried, end = None, set[str](), time.monotonic() + _MOST_SECONDS
    # A faulty rule of the operator's ends the search, not the run.
    with suppress(Exception):
        fault, candidates = edits.checked(row), iter([row])
        while (candidate := next(candidates, None)) and len(tried) < _MOST_RUNS and time.monotonic() < end:
            cells = cells_of(candidate, name)
            if (text := "|".join(cells.values())) in tried:
                continue
            tried.add(text)
            result = run_record(replace(outcome.record, text=text, cells=cells), settings)
            if result.cause == outcome.cause and _gist(result) == _gist(outcome):
                best = result
                candidates = _smaller_rows(replace(candidate, outputs=StatedOutputs()), fault, settings.seed)
    return best


def _gist(outcome: Outcome) -> str:
    """A refusal or an exception must stay one of its kind, or the row would drift to another fault."""
    if outcome.cause not in ("refused", "raised"):
        return ""
    return "".join(each for each in outcome.message if each.isalpha())[:40]


def _smaller_rows(row: Row, fault: object, seed: int) -> Iterator[Row]:
    for candidate in _edited(row):
        if () in edits.shapes_of(candidate) and is_atb(row.operator):
            continue  # ATB has no rank 0.
        if isinstance(fault, OpError):
            error = edits.checked(candidate)
            same = isinstance(error, OpError) and (type(error), error.argument) == (type(fault), fault.argument)
            if same and _weight(candidate) < _weight(row):
                yield candidate
        elif (step := edits.repaired(candidate)) and _weight(step[0]) < _weight(row):
            # Data that must be refused stays so, and valid data stays valid.
            bad_data = bool(step[1].draws) and edits.data_fault(*step, seed) is not None
            if bad_data == bool(row.expected_error):
                yield with_outputs(*step)


def _weight(row: Row) -> tuple[float, ...]:
    shapes = edits.shapes_of(row)
    special = sum(tensor.generator == "special" for tensor in row.inputs)
    elements = sum(math.prod(size or 1 for size in shape) for shape in shapes)
    return elements, sum(map(len, shapes)), len(row.parameters), _magnitude(list(row.parameters.values())), special


def _magnitude(value: Any) -> float:
    if isinstance(value, list):
        return sum(map(_magnitude, value))
    return abs(value) if isinstance(value, int) else 0


def _edited(row: Row) -> Iterator[Row]:
    """The boldest changes come first."""
    shapes = edits.shapes_of(row)
    for old in sorted({size for shape in shapes for size in shape}, reverse=True):
        for new in _lower(old, least=1):
            yield edits.resized(row, old, new)
            yield edits.resized(row, old, new, in_parameters=True)
    if find_golden(row.operator):
        return  # Any other change could lead to shapes that only NumPy takes.
    for axis in range(max(map(len, shapes), default=0)):
        yield from _without_axis(row, axis)
    for position in range(len(shapes)):
        yield replace(row, inputs=[*row.inputs[:position], *row.inputs[position + 1 :]])
    for position, shape in enumerate(shapes):
        for axis, size in enumerate(shape):
            yield from (edits.with_size(row, position, axis, new) for new in _lower(size, least=1))
            yield edits.with_size(row, position, axis)
    for key, value in row.parameters.items():
        yield replace(row, parameters={other: kept for other, kept in row.parameters.items() if other != key})
        # ATB's ...Type and ...Mode say which operator it is.
        if not key.lower().endswith(("type", "mode")):
            yield from (edits.with_parameter(row, key, new) for new in _simpler(value))
    plain = [replace(each, generator="customize") if each.generator == "special" else each for each in row.inputs]
    yield replace(row, inputs=plain)


def _without_axis(row: Row, axis: int) -> Iterator[Row]:
    """Also with each parameter that may be an axis, or may have an item for each, moved along."""
    rank = max(map(len, edits.shapes_of(row)))
    smaller = edits.with_longest_shapes(row, lambda shape: (*shape[:axis], *shape[axis + 1 :]))
    yield smaller

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return [moved(item) for item in value if item != axis or len(value) < rank]
        return value - (value > axis) + (value < axis - rank) if type(value) is int else value

    for key, value in row.parameters.items():
        if not key.lower().endswith(("type", "mode")):
            yield edits.with_parameter(smaller, key, moved(value))
    lists = {key: value for key, value in row.parameters.items() if isinstance(value, list) and len(value) == rank}
    yield replace(smaller, parameters=row.parameters | {k: [*v[:axis], *v[axis + 1 :]] for k, v in lists.items()})


def _lower(value: int, least: int) -> list[int]:
    """Sizes below this one, among them some that keep its remainder by the widths of vectors."""
    options = {least, least + 1, 8, value // 2, value // 16 * 8, *(value - (1 << bits) for bits in range(63))}
    return sorted(option for option in options if least <= option < value)


def _simpler(value: Any) -> Iterator[Any]:
    if isinstance(value, bool):
        yield False
    elif isinstance(value, int):
        yield from (int(math.copysign(1, value)) * lower for lower in _lower(abs(value), least=0))
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from ([*value[:place], new, *value[place + 1 :]] for new in _simpler(item))
