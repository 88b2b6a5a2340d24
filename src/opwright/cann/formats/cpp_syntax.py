"""C++ as tree-sitter parses it: call chains, declarations and a file's named constants."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from opwright.cann.formats.cpp_text import Fragment, split_items
from opwright.cann.source import Unreadable


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_cpp.language()))


class Call(NamedTuple):
    method: str
    written: Fragment
    """What stands between the parentheses."""

    @property
    def arguments(self) -> list[Fragment]:
        return split_items(self.written)


class Tree:
    def __init__(self, code: Fragment) -> None:
        self.code = code
        # One byte for each character keeps tree-sitter's offsets equal to ours.
        self.root = _parser().parse(code.text.encode("ascii", "replace")).root_node

    def fragment(self, node: Node) -> Fragment:
        return self.code.cut(node.start_byte, node.end_byte)

    def field(self, node: Node, name: str) -> Fragment:
        child = node.child_by_field_name(name)
        return self.fragment(child) if child else Fragment("", self.code.start + node.start_byte)

    def refuse_errors(self, node: Node) -> None:
        if node.has_error:
            while faulty := next((child for child in node.children if child.has_error), None):
                node = faulty
            place = self.code.start + node.start_byte
            fault = f"missing {node.type!r}" if node.is_missing else f"at {self.fragment(node).text[:30]!r}"
            raise Unreadable(place, f"not valid C++: {fault}")

    def chain(self, expression: Node) -> tuple[Fragment, list[Call]]:
        """For `a.B(x).C(y)`, `a` and the two calls. The first is empty for a chain that starts with a call."""
        calls: list[Call] = []
        node: Node | None = expression
        while node and node.type == "call_expression" and (function := node.child_by_field_name("function")):
            is_method = function.type == "field_expression"
            name = self.field(function, "field") if is_method else self.fragment(function)
            calls.append(Call(name.text, self.field(node, "arguments").cut(1, -1)))
            node = function.child_by_field_name("argument") if is_method else None
        return self.fragment(node) if node else Fragment("", self.code.start + expression.start_byte), calls[::-1]

    def declared(self, declaration: Node) -> Iterator[tuple[str, Node | None]]:
        """The names in a declaration, each with its initialiser."""
        for declarator in declaration.children_by_field_name("declarator"):
            # `T a(b);` parses as a function.
            value = declarator.child_by_field_name("value") or declarator.child_by_field_name("parameters")
            if name := re.search(r"\b(?!const\b)\w+", self.fragment(declarator).text):
                yield name[0], value or declaration.child_by_field_name("default_value")


class Constants:
    """The constants and macros that a file declares outside functions."""

    def __init__(self, code: Fragment) -> None:
        self._code = code

    @cached_property
    def mentions(self) -> Counter[str]:
        return count_words(self._code)

    @cached_property
    def _scopes(self) -> dict[str, list[Fragment]]:
        """Initialisers by qualified name, and by every tail of that name behind a `*`."""
        tree = Tree(self._code)
        found = defaultdict(list)
        pending: list[tuple[Node, tuple[str, ...]]] = [(tree.root, ())]
        while pending:
            node, scope = pending.pop()
            values: list[tuple[str, Fragment]] = []
            if node.type in ("preproc_def", "preproc_function_def"):
                values = [(tree.field(node, "name").text, tree.field(node, "value"))]
            elif node.type in ("declaration", "field_declaration"):
                declared = tree.declared(node)
                values = [(name, tree.fragment(v)) for name, v in declared if v and v.type != "parameter_list"]
            elif node.type != "function_definition":
                if node.type in ("namespace_definition", "class_specifier", "struct_specifier"):
                    scope = (*scope, *filter(None, tree.field(node, "name").text.split("::")))[-4:]
                pending += [(child, scope) for child in node.named_children]
            for name, value in values:
                path = (*scope, name)
                for key in ["::".join(path), *("*" + "::".join(path[start:]) for start in range(len(path)))]:
                    found[key].append(value)
        return found

    def find(self, name: str, class_name: str) -> list[Fragment]:
        """What a name may stand for inside a class. More than one answer means that it is ambiguous."""
        keys = (f"*{class_name}::{name}", f"ops::{name}", name, f"*{name}")
        return next((self._scopes[key] for key in keys if key in self._scopes), [])


def count_words(code: Fragment) -> Counter[str]:
    return Counter(re.findall(r"\w+", code.text))
