"""Finds the `OpDef` classes in a file."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from opwright.cann.formats import cpp_text
from opwright.cann.formats.cpp_syntax import Constants, Tree
from opwright.cann.formats.cpp_text import NAME, Fragment
from opwright.cann.formats.opdef_constructor import Constructor
from opwright.cann.model import Definition
from opwright.cann.source import Source, Unreadable

_CLASS = re.compile(rf"\b(?:class|struct)\s++(\w++)\s*+(?:final\s*+)?:\s*+(?:public\s++)?(?:::)?({NAME})\s*+(?=[{{,])")
_OUTSIDE_CONSTRUCTOR = re.compile(r"\b(\w++)::\1\s*+\([^()]*+\)\s*+:\s*+(?:\w++::)?OpDef\b")
_REGISTRATION = re.compile(r"\bOP_ADD\s*+\(\s*+(\w++)")
_SQUARE_DEFAULT = re.compile(r"(?<=[a-z]\()\s*+\[[^()]*+(?<=\])(?=\))")


def read(source: Source) -> Iterator[Definition]:
    whole = cpp_text.code_of(source)
    constants = Constants(whole)
    code = cpp_text.without_macros(source, whole, _CLASS, re.compile("OpDef"))
    skeleton = cpp_text.without_strings(code)
    registered = {found[1]: found for found in _REGISTRATION.finditer(skeleton)}
    outside = {found[1]: found for found in _OUTSIDE_CONSTRUCTOR.finditer(skeleton)}
    heads = [head for head in _CLASS.finditer(skeleton) if head[2].split("::")[-1] == "OpDef" or head[1] in registered]
    limits = dict(pairwise(sorted([*(head.start() for head in [*heads, *outside.values()]), len(skeleton)])))
    for head in heads:
        with source.reading(head[1]):
            if not head[2].endswith("OpDef"):
                raise Unreadable(head.start(), f"the class derives from {head[2]}, not from OpDef itself")
            if head[1] not in registered:
                source.report(head.start(), "warning", "unregistered", f"no OP_ADD({head[1]}) follows the class")
            start = outside.get(head[1], head).start()
            region = code.cut(start, limits[start])
            region = region.cut(0, cpp_text.closing(region, max(region.text.find("{"), 0), "{}") + 1)
            yield cpp_text.read_builds(region, partial(_read_class, source, constants))
    for op in sorted(registered.keys() - {head[1] for head in heads}) if "OpDef" in skeleton else []:
        with source.reading(op):
            raise Unreadable(registered[op].start(), f"this file has no `class {op} : public OpDef` for this OP_ADD")


def _read_class(source: Source, constants: Constants, code: Fragment) -> Definition:
    def with_braces(found: re.Match[str]) -> str:
        source.report(code.start + found.start(), "warning", "malformed", "a list needs braces, not square brackets")
        return found[0].replace("[", "{").replace("]", "}")

    tree = Tree(Fragment(_SQUARE_DEFAULT.sub(with_braces, code.text) + ";", code.start))
    return Constructor(source, constants, tree).definition()
