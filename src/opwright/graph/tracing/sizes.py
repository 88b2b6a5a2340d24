"""The sizes and integer arguments of one trace, as symbols, so that it serves all calls that pass their guards."""

from collections.abc import Callable, Sequence
from operator import is_not
from typing import Any

from opwright.core.symbols import OPERATIONS, Guard, Symbol, Trace, greater, lesser

Admission = Callable[..., list[int] | None]
"""Takes a call's sizes, which may be a rehearsal's symbols. It gives those that follow, or None if a guard fails."""

_OPPOSITES = {"less": ">=", "at_least": "<", "equal": "!=", "not_equal": "=="}


class Sizes:
    def __init__(self, *, are_symbols: bool) -> None:
        """Without `are_symbols`, the function gets plain integers, and the trace serves only for those."""
        self.are_symbols, self.were_read = are_symbols, False
        self._guards: list[Guard] = []
        self._trace, self._given = Trace(self._guards.append), list[Symbol]()

    def given(self, example: int, *, signed: bool = False) -> Any:
        self._given.append(symbol := self._trace.unknown(example, signed=signed))
        return symbol if self.are_symbols else int(symbol)

    def close(self) -> None:
        """A symbol that the function has put somewhere is that call's integer from now on."""
        for symbol in (*self._given, *self._trace.results.values()):
            symbol.low = symbol.high = symbol.example
        self._trace.close()

    def admission(self, wanted: Sequence[Symbol]) -> Admission:
        names = {id(symbol): f"s{place}" for place, symbol in enumerate(self._given)}
        lines = [f"def admission({', '.join(names.values())}):"]

        def name_of(value: Any) -> str:
            pending = [value]
            while pending:
                if type(symbol := pending[-1]) is not Symbol or id(symbol) in names:
                    pending.pop()
                elif unnamed := [x for x in symbol.operands if type(x) is Symbol and id(x) not in names]:
                    pending += unnamed
                else:
                    operands = ", ".join(names.get(id(each)) or repr(each) for each in symbol.operands)
                    names[id(symbol)] = f"s{len(names)}"
                    lines.append(f"{names[id(symbol)]} = {symbol.operation}({operands})")
            return names.get(id(value)) or repr(value)

        for relation, left, right in self._guards:
            lines.append(f"if {name_of(left)} {_OPPOSITES[relation]} {name_of(right)}: return")
        lines.append(f"return [{', '.join(map(name_of, wanted))}]")
        scope: dict[str, Any] = OPERATIONS | {"minimum": lesser, "maximum": greater, "__name__": __name__}
        exec(compile("\n    ".join(lines), "<sizes>", "exec"), scope)
        found: Admission = scope.pop("admission")
        return found


def as_integers(value: Any) -> Any:
    """With the symbols in its tuples and lists replaced, as the plain function would have left it."""
    if type(value) is list:
        value[:] = map(as_integers, value)
    elif issubclass(type(value), tuple) and any(map(is_not, items := [*map(as_integers, value)], value)):
        return getattr(type(value), "_make", type(value))(items)
    return int(value) if type(value) is Symbol else value
