"""What the names in an `OpDef` class stand for: its locals, and the constants and macros of its file."""

import re
from functools import cached_property

from opwright.cann.formats import cpp_text
from opwright.cann.formats.cpp_syntax import Constants, count_words
from opwright.cann.formats.cpp_text import NAME, Fragment
from opwright.cann.formats.values import evaluate
from opwright.cann.model import WrittenList
from opwright.cann.source import MAX_NESTING, Source, Unreadable, too_deep

MAX_STEPS = 100_000

_FLOAT_DECLARATION = re.compile(r"\b(?:float|double)\s++(?:const\s++)?\w++\s*+=?\s*+\Z")


class Names:
    def __init__(self, source: Source, constants: Constants, code: Fragment) -> None:
        self.source, self.constants, self.code = source, constants, code
        self.locals: dict[str, Fragment] = {}
        self.steps = 0

    def spend(self, steps: int, offset: int) -> None:
        """Constants and loops can multiply the work of a short class without end."""
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise Unreadable(offset, f"the class takes more than {MAX_STEPS} steps to read, which is the limit")

    def candidates(self, name: str) -> list[Fragment]:
        return [self.locals[name]] if name in self.locals else self.constants.find(name, self.source.op)

    def lookup(self, name: str) -> str | None:
        found = self.candidates(name)
        if len(found) != 1:
            return None
        self.spend(len(found[0].text), found[0].start)
        text, start = found[0].text, found[0].start
        # After `float K = 1`, K / 2 is 0.5.
        declared_float = _FLOAT_DECLARATION.search(self.source.text, max(0, start - 200), start)
        return f"1.0 * ({text.strip('{}')})" if declared_float else text

    def resolve(self, code: Fragment) -> tuple[Fragment, list[str]]:
        """What a named constant stands for, and the names that lead there."""
        names: list[str] = []
        while re.fullmatch(NAME, code.text) and not re.match(
            r"(ge::)?(DT|FORMAT)_|(REQUIRED|OPTIONAL|DYNAMIC)$", code.text
        ):
            found = self.candidates(code.text)
            if len(found) > 1:
                raise Unreadable(code.start, f"{code.text} is defined {len(found)} times, as under an #ifdef")
            if len(names) > MAX_NESTING:
                raise too_deep(code.start)
            if not found:
                break
            names.append(code.text.rpartition("::")[2])
            code = found[0]
        return code, names

    def string(self, code: Fragment) -> str:
        value = evaluate(code.text.removesuffix(".c_str()"), self.lookup)
        if not isinstance(value, str):
            raise Unreadable(code.start, f"{code.text[:40]!r} is not a string that this file gives")
        return value

    @cached_property
    def mentions(self) -> dict[str, int]:
        return count_words(self.code)

    def items(self, argument: Fragment) -> tuple[list[Fragment], WrittenList]:
        code, names = self.resolve(argument)
        found = re.fullmatch(r"(?:std::vector<[\w:\s]*+>\s*+)?(\(\s*+)?(\{)?(.*)", code.text, re.DOTALL)
        assert found
        inside = code.cut(found.start(3), max(code.text.rfind("}" if found[2] else ")"), 0))
        items, obstacle = cpp_text.split_items(inside), ""
        if not found[2]:
            count = evaluate(items[0].text, self.lookup) if found[1] and len(items) == 2 else None
            if not isinstance(count, int):
                raise Unreadable(argument.start, f"{argument.text[:40]!r} is not a list that this file gives")
            self.spend(max(count, 0), argument.start)
            items, obstacle = items[1:] * count, "it is written as a count and a value"
        self.spend(len(items), argument.start)
        for name in names:
            # One mention outside the class is the constant's own declaration.
            if name not in self.locals and self.constants.mentions[name] - self.mentions[name] > 1:
                obstacle = f"the list {name} is shared with another operator or other code"
        return items, WrittenList(tuple(item.span for item in items), obstacle, line=self.source.line(argument.start))
