"""The errors that bad input raises."""


class OpError(Exception):
    """A call was refused, and nothing was written."""

    def __init__(self, argument: object, got: object = "", expected: object = "") -> None:
        # A user's rule may pass a spec, a shape, or one whole message.
        self.argument = str(getattr(argument, "name", argument))
        self.got = got if isinstance(got, str) else f"is {got}"
        self.expected = str(expected)
        super().__init__(self.argument, self.got, self.expected)
        # Filled in on the way out, so that rules and backends need not know whom they serve.
        self.operator = ""
        self.where = ""
        """The node of a graph, if it has a label."""

    def rename(self, operator: str, argument: str) -> None:
        """Put the fault on a caller, which passed its own argument on."""
        self.operator, self.argument, self.args = operator, argument, (argument, *self.args[1:])

    def __str__(self) -> str:
        prefix = "".join(f"{each}: " for each in (self.where, self.operator) if each)
        fault = f"{self.argument} {self.got}".rstrip()
        return f"{prefix}{fault}; expected {self.expected}" if self.expected else prefix + fault


class DTypeError(OpError, TypeError):
    """A tensor has a dtype, or is a kind of array, that the operator does not take."""


class ShapeError(OpError, ValueError):
    """A shape or an attribute's value does not fit."""


class ArgumentTypeError(DTypeError, ShapeError):
    """An attribute has the wrong type, which is a fault of both kinds."""


class DeclarationError(OpError, TypeError, ValueError):
    """An operator's rules disagree with one another. The fault is its author's, not the caller's."""


class IndexRangeError(OpError, IndexError):
    """An index lies outside its axis."""
