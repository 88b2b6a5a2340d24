"""What the user says of valid calls, with `--shape`, `--attr` and `--range`."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from opwright.cann.formats.values import evaluate_unquoted, fit
from opwright.cann.model import Definition
from opwright.tables.errors import TableError
from opwright.tables.row import Bounds, parse_bounds, parse_shape


@dataclass(frozen=True)
class Hints:
    shapes: list[list[tuple[int, ...] | None]]
    """Examples, each with a shape for each tensor, or None for an input that is left out."""
    values: dict[str, list[Any]]
    """By attribute."""
    ranges: dict[str, Bounds]
    """By input."""


def read_hints(definition: Definition, shapes: Sequence[str], values: Sequence[str], ranges: Sequence[str]) -> Hints:
    """Raises TableError or RowError."""
    examples = [[parse_shape("--shape", s.strip()) if s.strip() else None for s in each.split(";")] for each in shapes]
    hints, types = Hints(examples, {}, {}), {each.name: each.type for each in definition.attrs}
    for name, text in (_named("--attr", each, types) for each in values):
        hints.values.setdefault(name, []).append(_value(name, text, types[name]))
    for name, text in (_named("--range", each, [tensor.name for tensor in definition.inputs]) for each in ranges):
        hints.ranges[name] = parse_bounds("--range", text)
    return hints


def _named(option: str, text: str, names: Collection[str]) -> tuple[str, str]:
    name, sign, value = text.partition("=")
    if not sign or name.strip() not in names:
        raise TableError(f"{option} has {text!r}; expected NAME=..., with a name among: {', '.join(names) or 'none'}")
    return name.strip(), value.strip()


def _value(name: str, text: str, kind: str) -> Any:
    """JSON, or as a definition file would write it."""
    with suppress(ValueError, RecursionError):
        return as_in_table(fit(json.loads(text), kind))
    with suppress(ValueError):
        return as_in_table(fit(evaluate_unquoted(text, kind), kind))
    raise TableError(f"--attr {name} has {text!r}; expected a value of type {kind}")


def as_in_table(value: Any) -> Any:
    return json.loads(json.dumps(value))
