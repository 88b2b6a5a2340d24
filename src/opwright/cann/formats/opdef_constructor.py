"""Reads an `OpDef` class by following the builder calls in its constructor."""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from string import whitespace

from tree_sitter import Node

from opwright.cann.columns import resolve_follows
from opwright.cann.formats.cpp_syntax import Call, Constants, Tree, count_words
from opwright.cann.formats.cpp_text import NAME, Fragment
from opwright.cann.formats.opdef_names import Names
from opwright.cann.formats.opdef_writer import LIST_METHODS
from opwright.cann.formats.values import evaluate, read_default
from opwright.cann.model import LISTS, Attribute, Config, Definition, Tensor
from opwright.cann.source import MAX_NESTING, Source, Unreadable, read_presence, too_deep
from opwright.cann.vocabulary import find_attribute_type

_DECLARES = re.compile(r"\b(?:Input|Output|Attr|AddConfig|DataType|Format)\s*\(|\bthis\b(?!\s*->)")
_ESCAPES = re.compile(r"#\s*+include\b|(?<=.)\breturn\b", re.DOTALL)
_BUILDER_METHODS = ("Input", "Output", "Attr", "AICore", "AICPU", "AddConfig")
_TENSOR_METHODS = (*LIST_METHODS, "ParamType", "Follow")
_FOLLOWED = {"DTYPE": LISTS[:1], "FORMAT": LISTS[1:], "ALL": LISTS}


@dataclass
class _Builder:
    """The operator, or a config object."""

    tensors: dict[tuple[str, str], Tensor] = field(default_factory=dict)
    extras: list[tuple[str, str]] = field(default_factory=list)

    def side(self, method: str) -> tuple[Tensor, ...]:
        return tuple(tensor for (side, _), tensor in self.tensors.items() if side == method)


@dataclass(frozen=True)
class _Receiver:
    """What the next call in a chain acts on: a builder, or its part such as `Input("x")` or `AICore()`."""

    builder: _Builder
    part: str = ""
    name: str = ""


class Constructor:
    def __init__(self, source: Source, constants: Constants, tree: Tree) -> None:
        self.source, self.tree, self.names = source, tree, Names(source, constants, tree.code)
        self.operator = _Builder()
        self.attrs: dict[str, Attribute] = {}
        self.configs: list[Config] = []
        self.receivers = {name: _Receiver(self.operator) for name in ("", "this", "(*this)")}
        self.methods: dict[str, Node] = {}

    def definition(self) -> Definition:
        op, start = self.source.op, self.tree.code.start
        self.tree.refuse_errors(self.tree.root)
        top = self.tree.root.children[0]
        members = top.child_by_field_name("body") if top.type != "function_definition" else self.tree.root
        for member in members.named_children if members else []:
            if member.type == "function_definition" and (body := member.child_by_field_name("body")):
                qualified, _, parameters = self.tree.field(member, "declarator").text.partition("(")
                name = qualified.split("::")[-1].strip()
                # Of overloads, OP_ADD calls the constructor that takes the name, and helpers are followed only bare.
                if name not in self.methods or ("char" in parameters if name == op else parameters.startswith(")")):
                    self.methods[name] = body
        if op not in self.methods:
            raise Unreadable(start, "the body of the constructor is not in this file")
        self.run(self.methods[op], 0)
        definition = Definition(
            op,
            "opdef",
            self.operator.side("Input"),
            self.operator.side("Output"),
            tuple(self.attrs.values()),
            configs=tuple(self.configs),
            extras=tuple(self.operator.extras),
            path=self.source.path,
            line=self.source.line(start),
        )
        return resolve_follows(definition)

    def run(self, node: Node, depth: int) -> None:
        code = self.tree.fragment(node)
        self.names.spend(1, code.start)
        if depth > MAX_NESTING:
            raise too_deep(code.start)
        if node.type == "compound_statement":
            outer = self.names.locals, self.receivers
            self.names.spend(len(self.names.locals) + len(self.receivers), code.start)
            self.names.locals, self.receivers = dict(self.names.locals), dict(self.receivers)
            for statement in node.named_children:
                self.run(statement, depth + 1)
            self.names.locals, self.receivers = outer
        elif node.type == "declaration":
            for name, value in self.tree.declared(node):
                self.declare(self.tree.field(node, "type").text, name, value, depth)
        elif node.type == "for_range_loop" and (body := node.child_by_field_name("body")):
            for item in self.names.items(self.tree.field(node, "right"))[0]:
                self.names.locals[self.tree.field(node, "declarator").text.lstrip("&*" + whitespace)] = item
                self.run(body, depth + 1)
        elif node.type == "expression_statement" and node.children[0].type == "call_expression":
            self.follow(node.children[0], depth)
        elif node.type not in ("using_declaration", "alias_declaration") and code.text != ";":
            self.pass_over(code)

    def pass_over(self, code: Fragment) -> None:
        """Leave out a statement, unless it may change the definition."""
        start = " ".join(code.text.split())[:40]
        words = count_words(code).keys() - {"this"}
        if _DECLARES.search(code.text) or _ESCAPES.search(code.text) or any(map(self.takes_part, words)):
            raise Unreadable(code.start, f"what {start!r} declares cannot be known without running it")
        self.source.report(code.start, "warning", "not-read", f"{start!r} is not read")

    def takes_part(self, word: str) -> bool:
        """Whether this names something of the class, or a list or a declaring macro of the file."""
        if word in self.names.locals or word in self.methods or word in self.receivers:
            return True
        values = self.names.candidates(word)
        self.names.spend(sum(len(value.text) for value in values), self.tree.code.start)
        return any(value.text.startswith("{") or _DECLARES.search(value.text) for value in values)

    def declare(self, kind: str, name: str, value: Node | None, depth: int) -> None:
        initial = self.tree.fragment(value) if value else Fragment("", 0)
        if value and value.type == "call_expression" and _DECLARES.search(initial.text):
            self.receivers[name] = self.follow(value, depth)
        elif kind.endswith("OpAICoreConfig") or (value and initial.text in self.receivers):
            self.receivers[name] = _Receiver(self.config(initial))
        elif value:
            self.names.locals[name] = initial

    def config(self, initial: Fragment) -> _Builder:
        """A copy of the config object that an expression gives."""
        name = initial.text.removeprefix("ops::").removeprefix("OpAICoreConfig").strip("(){}" + whitespace)
        if name and name in self.receivers:
            original = self.receivers[name].builder
            self.names.spend(len(original.tensors) + len(original.extras), initial.start)
            return _Builder(dict(original.tensors), list(original.extras))
        if name and not name.startswith('"'):
            self.pass_over(initial)
        return _Builder()

    def follow(self, expression: Node, depth: int) -> _Receiver:
        root, calls = self.tree.chain(expression)
        self.names.spend(len(calls), root.start)
        receiver = self.receivers.get(root.text)
        first = calls[0].method
        if receiver and receiver.builder is self.operator and first in self.methods and not calls[0].written.text:
            self.run(self.methods[first], depth + 1)
        elif receiver is None or first in self.methods or not (root.text or _is_builder_method(first)):
            self.pass_over(self.tree.fragment(expression))
        else:
            for call in calls:
                receiver = self.apply(receiver, call)
        return receiver or _Receiver(_Builder())

    def apply(self, receiver: _Receiver, call: Call) -> _Receiver:
        builder, part, name = receiver.builder, receiver.part, receiver.name
        if part in ("Input", "Output"):
            builder.tensors[part, name] = self.tensor_call(builder.tensors[part, name], call)
        elif part == "Attr":
            self.attrs[name] = self.attribute_call(self.attrs[name], call)
        elif not part and call.method in ("Input", "Output", "Attr"):
            name, line = self.names.string(call.written), self.source.line(call.written.start)
            if name in self.attrs if call.method == "Attr" else (call.method, name) in builder.tensors:
                message = f"{call.method}({name!r}) is declared again, which changes the first one"
                self.source.report(call.written.start, "warning", "duplicate-name", message)
            if call.method == "Attr":
                self.attrs.setdefault(name, Attribute(name, "", required=True, line=line))
            else:
                builder.tensors.setdefault((call.method, name), Tensor(name, line=line))
            return _Receiver(builder, call.method, name)
        elif (part, call.method) == ("AICore", "AddConfig") and call.arguments:
            soc, *rest = call.arguments
            config = self.config(rest[0]) if rest else _Builder()
            extras = tuple(config.extras) if rest else None
            self.names.spend(len(builder.tensors) if config.tensors else 0, soc.start)
            self.configs.append(Config(self.names.string(soc), config.side("Input"), config.side("Output"), extras))
        elif not part and call.method in ("AICore", "AICPU", "MC2", "HostCPU"):
            return _Receiver(builder, call.method)
        else:
            self.source.key(call.method, call.written.start, _BUILDER_METHODS)
            builder.extras.append((f"{part}().{call.method}" if part else call.method, call.written.text))
        return receiver

    def tensor_call(self, tensor: Tensor, call: Call) -> Tensor:
        if call.method == "ParamType":
            return replace(tensor, presence=read_presence(self.names.resolve(call.written)[0].text, call.written.start))
        if call.method in LIST_METHODS:
            name, is_free = LIST_METHODS[call.method]
            items, written = self.names.items(call.written)
            words = [self.names.resolve(item.cut(1, -1) if item.text.startswith("{") else item)[0] for item in items]
            if odd := next((word for word in words if not re.fullmatch(NAME, word.text)), None):
                raise Unreadable(odd.start, f"{odd.text[:40]!r} in {call.method} is not a plain name")
            read_word = partial(self.source.dtype, file_format="opdef") if name == "dtypes" else self.source.layout
            tensor = tensor.with_lists({name: tuple(read_word(*word) for word in words)})
            free = tensor.free | {name} if is_free and words else tensor.free - {name}
            return replace(tensor, free=free, written={**tensor.written, name: written})
        if call.method == "Follow" and call.arguments:
            leader, *how = call.arguments
            copied = _FOLLOWED.get(how[0].text.rpartition("::")[2] if how else "ALL", ())
            if copied:
                tensor = replace(tensor, follows=self.names.string(leader), copied=tensor.copied.union(copied))
        self.source.key(call.method, call.written.start, _TENSOR_METHODS)
        self.names.spend(len(tensor.extras), call.written.start)
        return replace(tensor, extras=(*tensor.extras, (call.method, call.written.text)))

    def attribute_call(self, attr: Attribute, call: Call) -> Attribute:
        text, start = call.written
        if call.method == "AttrType":
            return replace(attr, required=read_presence(self.names.resolve(call.written)[0].text, start) != "optional")
        if kind := find_attribute_type(call.method):
            default = read_default(self.source, start, text, evaluate(text, self.names.lookup), kind) if text else None
            return replace(attr, type=kind, default=default)
        self.source.key(call.method, start, ("AttrType",))
        self.names.spend(len(attr.extras), start)
        return replace(attr, extras=(*attr.extras, (call.method, text)))


def _is_builder_method(name: str) -> bool:
    return bool(re.fullmatch(r"Input|Output|Attr|AICore|AICPU|MC2|Comment|FormatMatchMode|(Set|Enable)\w+", name))
