"""C++ as text: comments, brackets, arguments and preprocessor branches. Offsets are always the file's."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from opwright.cann.model import Definition, Span
from opwright.cann.source import MAX_NESTING, Source, Unreadable, too_deep

MAX_BRANCHES = 32

STRING = r'"(?:[^"\\\n]|\\.)*+"?'
NAME = r"[A-Za-z_]\w*+(?:::[A-Za-z_]\w*+)*+"
_QUOTED = rf"{STRING}|'(?:[^'\\\n]|\\.)'"
_NOT_CODE = re.compile(
    rf'//(?:\\\r?\n|[^\r\n])*+|/\*.*?(?:\*/|\Z)|\\[ \t]*+\r?\n|\xa0|R"(\w{{0,16}})\(.*?(?:\)\1"|\Z)|{_QUOTED}',
    re.DOTALL,
)
_QUOTED_TEXT = re.compile(_QUOTED)
_BRACKET_OR_COMMA = re.compile(rf"{_QUOTED}|[][(){{}},]")
_CONDITIONAL = re.compile(r"^[ \t]*+#[ \t]*+(ifdef|ifndef|if|elif|else|endif)\b(.*)", re.MULTILINE)
_EMPTY_BLOCK = re.compile(r"^[ \t]*+#[ \t]*+if[ \t]++0\s++#[ \t]*+endif\b", re.MULTILINE)
_DEFINE = re.compile(r"^[ \t]*+#[ \t]*+define[ \t]++(\w*+).*", re.MULTILINE)
_TRUE_BY_DEFAULT = re.compile(r"1|!\s*defined\s*\(?\s*\w+\s*\)?")


class Fragment(NamedTuple):
    """A piece of code, and the offset of its start."""

    text: str
    start: int

    @property
    def span(self) -> Span:
        return Span(self.start, self.start + len(self.text))

    def cut(self, start: int, end: int | None = None) -> "Fragment":
        """A slice, without the space around it."""
        piece = self.text[start:end]
        trimmed = piece.lstrip()
        return Fragment(trimmed.rstrip(), self.start + start + len(piece) - len(trimmed))

    def blanking(self, spans: list[Span]) -> "Fragment":
        pieces, done = [], 0
        for start, end in sorted(spans):
            if end > done:
                start = max(start, done)
                pieces += [self.text[done:start], " " * (end - start)]
                done = end
        return Fragment("".join(pieces) + self.text[done:], self.start)


def code_of(source: Source) -> Fragment:
    """The text with its comments, line continuations, no-break spaces and `#if 0` blocks turned into spaces."""

    def blanked(found: re.Match[str]) -> str:
        if found[0].startswith("/*") and not found[0].endswith("*/", 2):
            source.report(found.start(), "error", "unreadable", "this comment is never closed, so the rest is not read")
        return found[0] if found[0][0] in "\"'" else " " * len(found[0])

    whole = Fragment(_NOT_CODE.sub(blanked, source.text).replace("\r", "\n"), 0)
    # A body's last line break stays, or the directive after it would join the `#if`.
    dead = [b.body for group in _groups(whole, strict=False) for b in group if b.test == "0"]
    live = whole.blanking([Span(start, end - 1) for start, end in dead if start < end])
    return live.blanking([Span(*found.span()) for found in _EMPTY_BLOCK.finditer(live.text)]) if dead else live


def without_macros(source: Source, code: Fragment, *signs: re.Pattern[str]) -> Fragment:
    """The code without its `#define` lines. One with all the signs of a definition is reported."""
    macros = list(_DEFINE.finditer(code.text))
    for macro in macros:
        if all(sign.search(macro[0]) for sign in signs):
            source.report(macro.start(), "error", "unreadable", f"the definition in macro {macro[1]} is not expanded")
    return code.blanking([Span(*macro.span()) for macro in macros])


def without_strings(code: Fragment) -> str:
    return _QUOTED_TEXT.sub(lambda found: '"' * len(found[0]), code.text)


def closing(code: Fragment, opening: int, pair: str) -> int:
    """The index of the bracket that closes the one at `opening`. Other kinds of bracket need not balance."""
    depth = 0
    for found in _BRACKET_OR_COMMA.finditer(code.text, opening):
        depth += (found[0] == pair[0]) - (found[0] == pair[1])
        if depth == 0:
            return found.start()
        if depth > MAX_NESTING:
            raise too_deep(code.start + found.start())
    raise Unreadable(code.start + opening, f"this {pair[0]!r} is never closed")


def split_items(code: Fragment) -> list[Fragment]:
    """The pieces between the commas that lie outside all brackets."""
    items, depth, start = [], 0, 0
    for found in _BRACKET_OR_COMMA.finditer(code.text):
        depth += (found[0] in "([{") - (found[0] in ")]}")
        if depth > MAX_NESTING:
            raise too_deep(code.start + found.start())
        if found[0] == "," and depth == 0:
            items.append(code.cut(start, found.start()))
            start = found.end()
    last = code.cut(start)
    return [*items, last] if last.text else items


@dataclass
class _Branch:
    test: str
    """Empty for `#else`."""
    body: Span
    within: "_Branch | None"
    group: "list[_Branch]" = field(repr=False)

    @property
    def condition(self) -> str:
        if self.test:
            return self.test
        tests = [branch.test for branch in self.group if branch.test]
        return " && ".join(t[1:] if t.startswith("!") and _TRUE_BY_DEFAULT.fullmatch(t) else f"!({t})" for t in tests)


def _groups(code: Fragment, strict: bool) -> list[list[_Branch]]:
    """Each `#if` with its branches, of which the last is an `#else`, written or not."""
    groups: list[list[_Branch]] = []
    stack: list[list[_Branch]] = []
    for found in _CONDITIONAL.finditer(code.text):
        word, rest = found[1], " ".join(found[2].split())
        if word.startswith("if"):
            groups.append([])
            stack.append(groups[-1])
        elif stack:
            last = stack[-1][-1]
            last.body = Span(last.body.start, found.start())
        elif strict:
            raise Unreadable(code.start + found.start(), f"this #{word} belongs to an #if outside the definition")
        else:
            continue
        group = stack[-1]
        if word != "endif" or group[-1].test:
            test = {"ifdef": f"defined({rest})", "ifndef": f"!defined({rest})", "if": rest, "elif": rest}.get(word, "")
            within = stack[-2][-1] if len(stack) > 1 else None
            group.append(_Branch(test, Span(found.end(), found.end()), within, group))
        if word == "endif":
            stack.pop()
    if stack and strict:
        raise Unreadable(code.start + stack[-1][0].body.start, "this #if is not closed inside the definition")
    return groups


def _builds(code: Fragment) -> Iterator[tuple[str, Fragment]]:
    """The code with no macro defined, then with each other branch taken in turn."""
    groups = _groups(code, strict=True) if "#" in code.text else []
    if sum(map(len, groups)) > MAX_BRANCHES:
        raise Unreadable(code.start, f"more than {MAX_BRANCHES} preprocessor branches, which is the limit")
    directives = [Span(*found.span()) for found in _CONDITIONAL.finditer(code.text)] if groups else []
    defaults = {
        id(group): next((b for b in group if not b.test or _TRUE_BY_DEFAULT.fullmatch(b.test)), group[-1])
        for group in groups
    }
    for branch in [None, *(b for group in groups for b in group if b is not defaults[id(group)] and b.test != "0")]:
        taken, conditions = dict(defaults), []
        while branch:
            if branch is not defaults[id(branch.group)]:
                conditions.append(branch.condition)
            taken[id(branch.group)] = branch
            branch = branch.within
        skipped = [b.body for group in groups for b in group if b is not taken[id(group)]]
        condition = " && ".join(f"({each})" if conditions[1:] else each for each in reversed(conditions))
        if condition != "!(1)":
            yield condition, code.blanking(directives + skipped)


def read_builds(code: Fragment, read: Callable[[Fragment], Definition]) -> Definition:
    """A definition, with each of its builds that differs."""
    (_, default), *others = [(condition, read(build)) for condition, build in _builds(code)]

    def places(build: Definition) -> list[object]:
        overrides = [tensor for config in build.configs for tensor in config.inputs + config.outputs]
        return [tensor.written for tensor in (*build.tensors, *overrides)]

    kept = [(condition, build) for condition, build in others if build != default]
    moved = [condition for condition, build in others if places(build) != places(default)]
    return replace(default, builds=tuple(kept), depends_on=moved[0] if moved else "")


def write_builds(definition: Definition, write: Callable[[Definition], list[str]]) -> list[str]:
    lines: list[str] = []
    for condition, build in definition.builds:
        lines += [f"#{'elif' if lines else 'if'} {condition}", *write(build)]
    return [*lines, "#else", *write(definition), "#endif"] if lines else write(definition)


def brace_list(items: list[str], column: int) -> str:
    """A list that starts at `column`, wrapped to keep lines near 120 characters."""
    rows: list[str] = []
    for item in items:
        if rows and column + len(rows[-1]) + len(item) < 113:
            rows[-1] += f", {item}"
        else:
            rows.append(item)
    return "{" + f",\n{' ' * (column + 1)}".join(rows) + "}"
