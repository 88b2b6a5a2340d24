"""A graph in the making, which goes on past what is unsupported so that all of it is found."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from opwright.core.dtypes import DType
from opwright.core.errors import ArgumentTypeError, DTypeError
from opwright.core.spec import Shape, Spec
from opwright.core.text import printable
from opwright.graph.building.node import DEFAULT, Macro, NotYetKnownError
from opwright.graph.building.value import Value
from opwright.graph.graph import Graph
from opwright.models.errors import UnsupportedError


def foreign_dtype(name: str) -> DType:
    """One that we lack. It reaches no operator."""
    return DType(name, "opaque", 1)


UNKNOWN = Spec(None, foreign_dtype("unknown"))


def _never(*inputs: Value, **_: Any) -> Sequence[Value]:
    raise NotYetKnownError(inputs[0], "meaning")


_STAND_IN = Macro("unsupported", _never)


class Assembly:
    def __init__(self, graph: Graph | None = None) -> None:
        self.graph = graph or Graph()
        self.unsupported: dict[str, list[str]] = {}

    def refuse(self, found: Iterable[str], label: str) -> None:
        for what in found:
            users = self.unsupported.setdefault(what, [])
            if users[-1:] != [label]:
                users.append(label)

    def admits(self, dtypes: Iterable[DType], label: str) -> bool:
        """Whether we have all these dtypes. Any that we lack is noted."""
        lacking = [dtype for dtype in dtypes if dtype.kind == "opaque"]
        self.refuse((f"dtype {dtype}" for dtype in lacking if dtype is not UNKNOWN.dtype), label)
        return not lacking

    def stand_in(self, operator: str, inputs: Sequence[Value], outputs: Sequence[Spec]) -> Sequence[Value]:
        """A node that can be printed and inferred from, but never run."""
        attributes = {"operator": printable(operator), "node": len(self.graph.nodes)}
        return self.graph.add_macro(_STAND_IN, inputs or [self.graph.constant(0)], attributes, outputs)

    def default(self, name: str, value: Value, shape: Shape) -> Value:
        """An input that need not be fed. Its name keeps it apart from others with the same default."""
        return self.graph.add_macro(DEFAULT, [value], {"name": name}, [Spec(shape, value.dtype)])[0]

    def add(
        self, macro: Macro, inputs: Sequence[Value], attributes: Mapping[str, Any], outputs: Sequence[Spec], label: str
    ) -> Sequence[Value]:
        operator = macro.name.rpartition(".")[2]
        try:
            return self.graph.add_macro(macro, inputs, attributes, outputs)
        except UnsupportedError as error:
            self.refuse(error.found, label)
        except ArgumentTypeError:
            raise
        except DTypeError:
            self.refuse([on_dtypes(operator, inputs)], label)
        return self.stand_in(operator, inputs, outputs)

    @contextmanager
    def unmerged(self) -> Iterator[None]:
        """Each of a file's nodes may be fed apart from its equals. A run merges those that are not."""
        self.graph.merges = False
        yield
        self.graph.merges = True

    def own_values(self, results: Sequence[Any], start: int) -> list[Any]:
        """A node's results, which may be fed apart from any input that they only pass on.

        The graph had `start` nodes before it. A run drops the nodes that this adds.
        """

        def own(value: Value | None) -> Value | None:
            if value is None or value.node.number >= start or value.node.is_constant or value.dtype.kind == "opaque":
                return value
            return self.default("", value, value.shape) if value.dtype.kind == "complex" else value.astype(value.dtype)

        return list(map(own, results))

    def finished(self) -> Graph:
        if self.unsupported:
            raise UnsupportedError(self.unsupported)
        return self.graph


def on_dtypes(operator: str, inputs: Sequence[Value]) -> str:
    return f"{operator} on dtype {' and '.join(dict.fromkeys(str(each.dtype) for each in inputs))}"
