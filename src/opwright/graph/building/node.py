"""A graph's nodes, and the macros that stand for several."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from opwright.core.operator import Call, Operator
from opwright.core.parameters import Array

if TYPE_CHECKING:
    from opwright.graph.building.value import Value


@dataclass(frozen=True, eq=False)
class Macro:
    """Nodes that can be chosen only once their inputs' sizes or contents are known, which may be as late as the run.

    `expand(*inputs, **attributes)` returns a list of values. It asks for what it needs through `Value.sizes`,
    `Value.rank` and `Value.known()`. Attributes are numbers, text, bytes, dtypes, None or tuples of integers.
    """

    name: str
    expand: Callable[..., Sequence["Value"]]
    module: str | None = None
    """The one that declares it, if `expand` is from another."""

    def __post_init__(self) -> None:
        MACROS[self.name] = self


MACROS: dict[str, Macro] = {}

Argument = tuple[str, str]
"""The names of an operator and of one of its inputs."""


class NotYetKnownError(Exception):
    """What a macro asked of a value is known only when the graph runs."""

    def __init__(self, value: "Value", what: str) -> None:
        super().__init__(value, what)
        self.value, self.what = value, what

    def __str__(self) -> str:
        """Only on demand, since to write out a symbol fixes it."""
        return f"the {self.what} of {self.value!r} will be known only when the graph runs"


def _stay(value: "Value", **_: str) -> Sequence["Value"]:
    raise NotYetKnownError(value, "use")


STOP = Macro("stop_gradient", _stay)
"""It never expands: gradients end at it, and a run passes its input on."""
DEFAULT = Macro("default", _stay)
"""Its input, unless a run is fed another value. Until then, nothing is to be concluded from that input."""


@dataclass(eq=False)
class Node:
    op: Operator | Macro | None
    """None for an input or a constant."""
    inputs: tuple["Value", ...] = ()
    counts: tuple[int, ...] = ()
    """For each of an operator's declared inputs, how many of `inputs` it has."""
    attributes: dict[str, Any] = field(default_factory=dict)
    """With them, under its own name, each number that stands for an input."""
    label: str = ""
    """An input's name, or where the node comes from, for messages."""
    outputs: tuple["Value", ...] = ()
    call: Call | None = None
    contents: Sequence[Array] | None = None
    """The outputs, if they are constant and have been computed."""
    is_constant: bool = False
    varies_with_sizes: bool = False
    """Whether it is a constant that depends on symbols. Each run computes it, since to fold it would fix them."""
    maker: Callable[..., Array] | None = None
    """For such a constant with no `op`: a function that makes it from the attributes' values."""
    awaits: tuple["Value", ...] = ()
    """The inputs whose contents a macro has asked for."""
    passed_on: Mapping[str, Argument] = field(default_factory=dict)
    """For messages: in a composite's body, the caller's argument that each of its operator's inputs stands for."""
    number: int = 0
    """Its place in the graph, which is after its inputs'."""

    @property
    def is_input(self) -> bool:
        return self.op is None and not self.is_constant

    @property
    def is_folded(self) -> bool:
        """Whether it is computed once, for all runs."""
        return self.is_constant and not self.varies_with_sizes


def arguments_of(
    operator: Operator, inputs: Iterable[Any], counts: Sequence[int], attributes: Mapping[str, Any]
) -> dict[str, Any]:
    """An operator's arguments by name, from a node's flat inputs or from anything that stands for them."""
    arguments, rest = dict(attributes), iter(inputs)
    for (name, tensor), count in zip(operator.inputs.items(), counts, strict=True):
        if tensor.presence == "dynamic":
            arguments[name] = tuple([next(rest) for _ in range(count)])
        else:
            arguments[name] = next(rest) if count else attributes.get(name)
    return arguments


def ancestry(values: Iterable["Value"], stop: Callable[["Value"], bool] = lambda _: False) -> list[Node]:
    """The nodes that compute these values, in order, short of those behind the values that `stop` picks."""
    found: set[Node] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if value.node not in found and not stop(value):
            found.add(value.node)
            pending += value.node.inputs
    return sorted(found, key=lambda node: node.number)


def without_repeats(array: Array) -> Array:
    """A view in which each axis that only repeats has one element."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def leaves(result: Any) -> Iterator[Any]:
    """The items of nested tuples and lists."""
    if isinstance(result, tuple | list):
        for item in result:
            yield from leaves(item)
    else:
        yield result
