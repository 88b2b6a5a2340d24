"""`OpDef` classes, read by following the builder calls in their constructors."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise

from tree_sitter import Node

from opwright.cann.columns import resolve_follows
from opwright.cann.formats import cpp_text
from opwright.cann.formats.cpp_syntax import Call, Constants, Tree, count_words
from opwright.cann.formats.cpp_text import NAME, Fragment
from opwright.cann.formats.opdef_writer import LIST_METHODS
from opwright.cann.formats.values import evaluate, read_default
from opwright.cann.model import LISTS, Attribute, Config, Definition, Tensor, WrittenList
from opwright.cann.source import MAX_NESTING, Source, Unreadable, read_presence, too_deep
from opwright.cann.vocabulary import find_attribute_type

MAX_STEPS = 100_000

_CLASS = re.compile(rf"\b(?:class|struct)\s++(\w++)\s*+(?:final\s*+)?:\s*+(?:public\s++)?(?:::)?({NAME})\s*+(?=[{{,])")
_OUTSIDE_CONSTRUCTOR = re.compile(r"\b(\w++)::\1\s*+\([^()]*+\)\s*+:\s*+(?:\w++::)?OpDef\b")
_REGISTRATION = re.compile(r"\bOP_ADD\s*+\(\s*+(\w++)")
_SQUARE_DEFAULT = re.compile(r"(?<=[a-z]\()\s*+\[[^()]*+(?<=\])(?=\))")
_FLOAT_DECLARATION = re.compile(r"\b(?:float|double)\s++(?:const\s++)?\w++\s*+=?\s*+\Z")
_DECLARES = re.compile(r"\b(?:Input|Output|Attr|AddConfig|DataType|Format)\s*\(|\bthis\b(?!\s*->)")
_ESCAPES = re.compile(r"#\s*+include\b|(?<=.)\breturn\b", re.DOTALL)
_BUILDER_METHODS = ("Input", "Output", "Attr", "AICore", "AICPU", "AddConfig")
_TENSOR_METHODS = (*LIST_METHODS, "ParamType", "Follow")
_FOLLOWED = {"DTYPE": LISTS[:1], "FORMAT": LISTS[1:], "ALL": LISTS}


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
    return _Constructor(source, constants, tree).definition()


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


class _Constructor:
    def __init__(self, source: Source, constants: Constants, tree: Tree) -> None:
        self.source, self.constants, self.tree = source, constants, tree
        self.operator = _Builder()
        self.attrs: dict[str, Attribute] = {}
        self.configs: list[Config] = []
        self.receivers = {name: _Receiver(self.operator) for name in ("", "this", "(*this)")}
        self.locals: dict[str, Fragment] = {}
        self.methods: dict[str, Node] = {}
        self.steps = 0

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

    def spend(self, steps: int, offset: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise Unreadable(offset, f"the class takes more than {MAX_STEPS} steps to read, which is the limit")

    def run(self, node: Node, depth: int) -> None:
        code = self.tree.fragment(node)
        self.spend(1, code.start)
        if depth > MAX_NESTING:
            raise too_deep(code.start)
        if node.type == "compound_statement":
            outer = self.locals, self.receivers
            self.spend(len(self.locals) + len(self.receivers), code.start)
            self.locals, self.receivers = dict(self.locals), dict(self.receivers)
            for statement in node.named_children:
                self.run(statement, depth + 1)
            self.locals, self.receivers = outer
        elif node.type == "declaration":
            for name, value in self.tree.declared(node):
                self.declare(self.tree.field(node, "type").text, name, value, depth)
        elif node.type == "for_range_loop" and (body := node.child_by_field_name("body")):
            for item in self.items(self.tree.field(node, "right"))[0]:
                self.locals[self.tree.field(node, "declarator").text.lstrip("&* ")] = item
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
        if word in self.locals or word in self.methods or word in self.receivers:
            return True
        values = self.candidates(word)
        self.spend(sum(len(value.text) for value in values), self.tree.code.start)
        return any(value.text.startswith("{") or _DECLARES.search(value.text) for value in values)

    def declare(self, kind: str, name: str, value: Node | None, depth: int) -> None:
        initial = self.tree.fragment(value) if value else Fragment("", 0)
        if value and value.type == "call_expression" and _DECLARES.search(initial.text):
            self.receivers[name] = self.follow(value, depth)
        elif kind.endswith("OpAICoreConfig") or (value and initial.text in self.receivers):
            self.receivers[name] = _Receiver(self.config(initial))
        elif value:
            self.locals[name] = initial

    def config(self, initial: Fragment) -> _Builder:
        """A copy of the config object that an expression gives."""
        name = initial.text.removeprefix("ops::").removeprefix("OpAICoreConfig").strip("(){} ")
        if name and name in self.receivers:
            original = self.receivers[name].builder
            self.spend(len(original.tensors) + len(original.extras), initial.start)
            return _Builder(dict(original.tensors), list(original.extras))
        if name and not name.startswith('"'):
            self.pass_over(initial)
        return _Builder()

    def follow(self, expression: Node, depth: int) -> _Receiver:
        root, calls = self.tree.chain(expression)
        self.spend(len(calls), root.start)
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
            name, line = self.string(call.written), self.source.line(call.written.start)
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
            self.spend(len(builder.tensors) if config.tensors else 0, soc.start)
            self.configs.append(Config(self.string(soc), config.side("Input"), config.side("Output"), extras))
        elif not part and call.method in ("AICore", "AICPU", "MC2", "HostCPU"):
            return _Receiver(builder, call.method)
        else:
            self.source.key(call.method, call.written.start, _BUILDER_METHODS)
            builder.extras.append((f"{part}().{call.method}" if part else call.method, call.written.text))
        return receiver

    def tensor_call(self, tensor: Tensor, call: Call) -> Tensor:
        if call.method == "ParamType":
            return replace(tensor, presence=read_presence(self.resolve(call.written)[0].text, call.written.start))
        if call.method in LIST_METHODS:
            name, is_free = LIST_METHODS[call.method]
            items, written = self.items(call.written)
            words = [self.resolve(item.cut(1, -1) if item.text.startswith("{") else item)[0] for item in items]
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
                tensor = replace(tensor, follows=self.string(leader), copied=tensor.copied.union(copied))
        self.source.key(call.method, call.written.start, _TENSOR_METHODS)
        self.spend(len(tensor.extras), call.written.start)
        return replace(tensor, extras=(*tensor.extras, (call.method, call.written.text)))

    def attribute_call(self, attr: Attribute, call: Call) -> Attribute:
        text, start = call.written
        if call.method == "AttrType":
            return replace(attr, required=read_presence(self.resolve(call.written)[0].text, start) != "optional")
        if kind := find_attribute_type(call.method):
            default = read_default(self.source, start, text, evaluate(text, self.lookup), kind) if text else None
            return replace(attr, type=kind, default=default)
        self.source.key(call.method, start, ("AttrType",))
        self.spend(len(attr.extras), start)
        return replace(attr, extras=(*attr.extras, (call.method, text)))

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
        return count_words(self.tree.code)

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


def _is_builder_method(name: str) -> bool:
    return bool(re.fullmatch(r"Input|Output|Attr|AICore|AICPU|MC2|Comment|FormatMatchMode|(Set|Enable)\w+", name))
