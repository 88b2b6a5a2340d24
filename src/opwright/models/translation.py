"""An entry in a table of foreign operators."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args, get_origin

from opwright.core.errors import OpError, ShapeError
from opwright.core.text import printable
from opwright.graph.building.node import Macro, leaves
from opwright.graph.building.value import Value


@dataclass(frozen=True)
class Translation:
    """A function from graph values to graph values, whose signature says what it supports.

    Its positional parameters are the operator's inputs, None where one is left out. The others, and those that are
    inputs only in later versions, are its attributes; a `Literal` annotation lists the values that will do. It may
    also name `outputs`, the number of results wanted, and `version`, that of ONNX's definition.
    """

    function: Callable[..., Any]
    moves: bool = False
    """Whether it only moves elements, and so takes complex tensors too."""
    gives: tuple[int | str, ...] = (0,)
    """For TensorFlow, each result's dtype: that of the input in this place, or an attribute's or a dtype's name."""
    repeats: str | None = None
    """For TensorFlow, the attribute that says how many such results there are."""

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters.values()
        return {each.name: each for each in parameters if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD)}

    @cached_property
    def choices(self) -> dict[str, tuple[Any, ...]]:
        hints = {name: each.annotation for name, each in self.attributes.items()}
        return {name: get_args(hint) for name, hint in hints.items() if get_origin(hint) is Literal}

    def refused(self, operator: str, attributes: Mapping[str, Any]) -> list[str]:
        """Those of a node's attributes that this does not serve, in words."""
        return [
            f"attribute {name}={value!r} of {operator}" if name in self.choices else f"attribute {name} of {operator}"
            for name, value in attributes.items()
            if name not in self.attributes or (name in self.choices and value not in self.choices[name])
        ]

    def expand(self, *inputs: Value, absent: Sequence[int] = (), outputs: int = 1, **attributes: Any) -> list[Value]:
        arguments: list[Value | None] = list(inputs)
        for place in absent:
            arguments.insert(place, None)
        named = {name: each for name, each in (attributes | {"outputs": outputs}).items() if name in self.attributes}
        with malformed_nodes_refused():
            return list(leaves(self.function(*arguments, **named)))[:outputs]


Table = Mapping[str, Translation | Callable[..., Any]]


def moving(table: Mapping[str, Callable[..., Any]]) -> dict[str, Translation]:
    return {name: Translation(function, moves=True) for name, function in table.items()}


def joined(source: str, module: str, *tables: Table) -> tuple[dict[str, Translation], dict[str, Macro]]:
    """All of a source's translations, and the macros that stand for them in graphs and in saved files."""
    entries = {name: each for table in tables for name, each in table.items()}
    translations = {
        name: each if isinstance(each, Translation) else Translation(each) for name, each in entries.items()
    }
    return translations, {name: Macro(f"{source}.{name}", each.expand, module) for name, each in translations.items()}


@contextmanager
def malformed_nodes_refused() -> Iterator[None]:
    """A file can give a node any inputs and attributes. Those that no check foresaw are bad input all the same."""
    try:
        yield
    except OpError:
        raise
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError) as error:
        got = f"do not fit ({printable(str(error))})"
        raise ShapeError("its inputs and attributes", got, "what its definition says") from error
