"""`REG_OP` prototypes. They are scanned, not parsed, since their types are often not valid C++."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from opwright.cann.diagnostics import suggestion
from opwright.cann.formats import cpp_text
from opwright.cann.formats.cpp_text import NAME, Fragment
from opwright.cann.formats.values import evaluate, read_default, write_value
from opwright.cann.model import Attribute, Definition, Presence, Span, Symbol, Tensor, WrittenList
from opwright.cann.source import Source, Unreadable
from opwright.cann.vocabulary import ATTRIBUTE_TYPES, PROTO_TYPE_SETS, camel_case, spell_dtype

# A quoted first argument belongs to some other macro of this name.
_HEAD = re.compile(r'REG_OP(?<!\wREG_OP)\s*+\((?!\s*+")\s*+(\w*+)')
_END = re.compile(r"\bOP_END_FACTORY_REG\s*+\(\s*+(\w*+)\s*+\)")
_CLAUSE = re.compile(r"([^\w.]*+)\.\s*+(\w++)\s*+\(")
_TYPE_WORD = re.compile(rf'"(\w++)"|({NAME})(\s*+\(\s*+\))?|(\w++)')
_TENSOR_CLAUSES: dict[str, tuple[str, Presence]] = {
    "INPUT": ("input", "required"),
    "OPTIONAL_INPUT": ("input", "optional"),
    "DYNAMIC_INPUT": ("input", "dynamic"),
    "OUTPUT": ("output", "required"),
    "DYNAMIC_OUTPUT": ("output", "dynamic"),
}
_GRAPH_CLAUSES = ("GRAPH", "DYNAMIC_GRAPH")
_CLAUSES = (*_TENSOR_CLAUSES, *_GRAPH_CLAUSES, "ATTR", "REQUIRED_ATTR", "DATATYPE")
_WRAPPERS = ("ge", "TensorType", "ListTensorType", "Promote")
_FREE = frozenset({"dtypes"})


def read(source: Source) -> Iterator[Definition]:
    code = cpp_text.without_macros(source, cpp_text.code_of(source), _HEAD, _END)
    skeleton = cpp_text.without_strings(code)
    heads = list(_HEAD.finditer(skeleton))
    unclaimed = {end.start(): end[1] for end in _END.finditer(skeleton)}
    for head, following in zip(heads, [*heads[1:], None], strict=False):
        with source.reading(head[1]):
            end = _END.search(skeleton, head.end(), following.start() if following else len(skeleton))
            if end is None:
                raise Unreadable(head.start(), "the prototype has no OP_END_FACTORY_REG")
            unclaimed.pop(end.start(), None)
            if end[1] != head[1]:
                source.report(end.start(), "error", "closing-name", f"OP_END_FACTORY_REG names {end[1]!r}")
            yield cpp_text.read_builds(code.cut(head.start(), end.end()), partial(_read_chain, source))
    for offset, op in unclaimed.items():
        with source.reading(op):
            raise Unreadable(offset, f"no REG_OP({op}) opens the prototype that ends here")


def _clauses(source: Source, chain: Fragment) -> Iterator[tuple[str, Fragment]]:
    head = re.match(r"REG_OP\s*\(\s*\w+\s*\)", chain.text)
    if head is None:
        raise Unreadable(chain.start, "REG_OP takes one argument, the operator's name")
    position = head.end()
    while clause := _CLAUSE.match(chain.text, position):
        if stray := clause[1].strip():
            offset = chain.cut(position, clause.end()).start
            source.report(offset, "warning", "malformed", f"stray {stray[:20]!r} between clauses")
        if clause[2] == "OP_END_FACTORY_REG":
            return
        position = cpp_text.closing(chain, clause.end() - 1, "()") + 1
        yield clause[2], chain.cut(clause.end(), position - 1)
    rest = chain.cut(position)
    raise Unreadable(rest.start, f"expected a clause such as .INPUT(...), not {rest.text[:30]!r}")


def _read_chain(source: Source, chain: Fragment) -> Definition:
    sides: dict[str, list[Tensor]] = {"input": [], "output": []}
    symbols: dict[str, tuple[Tensor, tuple[str, ...]]] = {}
    attrs, extras, lists = [], [], []
    for clause, arguments in _clauses(source, chain):
        if clause in _GRAPH_CLAUSES:
            extras.append((clause, arguments.text))
            continue
        if clause not in _CLAUSES:
            raise Unreadable(arguments.start, f"unknown clause {clause}{suggestion(clause, _CLAUSES)}")
        first, comma, _ = arguments.text.partition(",")
        name, rest = first.strip(), arguments.cut(len(first) + 1)
        if not comma or not rest.text or not re.fullmatch(r"\w+", name):
            raise Unreadable(arguments.start, f"{clause} takes a name, a comma and a type")
        if clause.endswith("ATTR"):
            attrs.append(_read_attribute(source, name, rest, clause == "REQUIRED_ATTR"))
            continue
        tensor, quoted, listed = _read_type(source, name, rest)
        lists.append((name, rest.start, listed))
        if clause == "DATATYPE":
            if name in symbols:
                source.report(rest.start, "error", "duplicate-name", f"two DATATYPE clauses declare {name}")
            symbols[name] = tensor, quoted
        elif quoted and (tensor.dtypes or quoted[1:]):
            raise Unreadable(rest.start, f"the type of {name} must be one symbol or a list of dtypes")
        else:
            side, presence = _TENSOR_CLAUSES[clause]
            sides[side].append(replace(tensor, presence=presence, symbol="".join(quoted)))

    _report_repeats(source, lists)

    def resolve(tensor: Tensor) -> Tensor:
        if not tensor.symbol:
            return tensor
        offset = tensor.written["dtypes"].items[0].start
        if tensor.symbol not in symbols:
            source.report(offset, "error", "unknown-symbol", f"no DATATYPE clause declares {tensor.symbol}")
            return replace(tensor, written={})
        declared, promotes = symbols[tensor.symbol]
        if not promotes:
            return replace(tensor, dtypes=declared.dtypes, written=declared.written)
        for name in set(promotes) - set(symbols):
            source.report(offset, "error", "unknown-symbol", f"no DATATYPE clause declares {name}")
        dtypes = (dtype for name in promotes if name in symbols for dtype in symbols[name][0].dtypes)
        return replace(tensor, dtypes=tuple(dict.fromkeys(dtypes)), copied=_FREE, written={})

    return Definition(
        source.op,
        "proto",
        tuple(map(resolve, sides["input"])),
        tuple(map(resolve, sides["output"])),
        tuple(attrs),
        symbols=tuple(Symbol(name, tensor.dtypes, promotes) for name, (tensor, promotes) in symbols.items()),
        extras=tuple(extras),
        path=source.path,
        line=source.line(chain.start),
    )


def _report_repeats(source: Source, lists: list[tuple[str, int, tuple[str, ...]]]) -> None:
    distinct = {listed for _, _, listed in lists if len(listed) > 1}
    # Lists that differ but have one length are laid out as an OpDef's columns, and repeat on purpose.
    if len(distinct) > 1 and len(set(map(len, distinct))) == 1:
        return
    for name, offset, listed in lists:
        if repeated := [spell_dtype(dtype, "proto") for dtype, count in Counter(listed).items() if count > 1]:
            source.report(offset, "warning", "repeated-dtype", f"{name} lists {', '.join(repeated)} more than once")


def _read_type(source: Source, name: str, expression: Fragment) -> tuple[Tensor, tuple[str, ...], tuple[str, ...]]:
    """A tensor with the dtypes in a type expression; the symbols that it quotes; and the dtypes as it lists them."""
    text = expression.text
    listed, quoted, faults = [], [], []
    items: list[Span] = []
    dtypes: list[str] = []
    for found in _TYPE_WORD.finditer(text):
        word = (found[2] or found[4] or "").rpartition("::")[2]
        offset = expression.start + found.start()
        if word in _WRAPPERS:
            continue
        if found[1]:
            quoted.append(found[1])
        elif word in PROTO_TYPE_SETS:
            dtypes += PROTO_TYPE_SETS[word]
        elif not items and re.match(r"\s*[({]", text[found.end() : found.end() + 8]):
            faults.append(f"{word} where TensorType belongs")
            continue
        else:
            listed.append(source.dtype(word, offset, "proto"))
            dtypes.append(listed[-1])
        if items and "," not in (gap := text[items[-1].end - expression.start : found.start()]):
            faults.append("a full-width comma" if "\uff0c" in gap else f"no comma before {word}")
        items.append(Span(offset, expression.start + found.end()))
    if text.count("{") != text.count("}"):
        faults.append("an unbalanced brace")
    for fault in faults:
        source.report(expression.start, "warning", "malformed", f"the type of {name} has {fault}")
    if items == [expression.span]:
        written = WrittenList(tuple(items), brackets=("TensorType({", "})"))
    elif items and items[-1].end < expression.span.end:
        written = WrittenList(tuple(items), brackets=("", "") if items[1:] or "{" in text else ("{", "}"))
    else:
        written = WrittenList(tuple(items), obstacle="it is not written as a list")
    line = source.line(expression.start)
    tensor = Tensor(name, dtypes=tuple(dict.fromkeys(dtypes)), free=_FREE, line=line, written={"dtypes": written})
    return tensor, tuple(quoted), tuple(listed)


def _read_attribute(source: Source, name: str, rest: Fragment, required: bool) -> Attribute:
    word = rest.text.partition(",")[0]
    kind, written = source.attribute_type(word.strip(), rest.start), rest.cut(len(word) + 1)
    default = None
    if written.text:
        default = read_default(source, written.start, written.text, evaluate(written.text), kind)
    if required == bool(written.text):
        fault = "is required, yet has a default" if required else "is optional, yet has no default"
        source.report(rest.start, "warning", "bad-default", f"attribute {name} {fault}")
    return Attribute(name, kind, required, default, line=source.line(rest.start))


def write(definitions: Sequence[Definition]) -> str:
    guard = re.sub(r"\W", "_", f"OPS_PROTO_{definitions[0].op.upper()}_H_", flags=re.ASCII)
    lines = [f"#ifndef {guard}", f"#define {guard}", "", '#include "graph/operator_reg.h"', "", "namespace ge {"]
    for definition in definitions:
        # A backslash at the end of a line comment would swallow the next line.
        lines += [f"// {line}".rstrip(" \t\\") for line in definition.doc.splitlines()]
        lines += [f"REG_OP({definition.op})", *cpp_text.write_builds(definition, _write_clauses)]
        lines += [f"    .OP_END_FACTORY_REG({definition.op})", ""]
    return "\n".join([*lines[:-1], "}  // namespace ge", "", f"#endif  // {guard}", ""])


def _write_clauses(definition: Definition) -> list[str]:
    def typed(clause: str, name: str, dtypes: tuple[str, ...]) -> str:
        start = f"    .{clause}({name}, TensorType("
        return start + cpp_text.brace_list([spell_dtype(dtype, "proto") for dtype in dtypes], len(start)) + "))"

    clauses = {meaning: clause for clause, meaning in _TENSOR_CLAUSES.items()}
    lines = []
    for side, tensors in definition.sides.items():
        for t in tensors:
            clause = clauses[side, t.presence]
            lines.append(f'    .{clause}({t.name}, "{t.symbol}")' if t.symbol else typed(clause, t.name, t.dtypes))
    for symbol in definition.symbols:
        promote = f"    .DATATYPE({symbol.name}, Promote({write_value(symbol.promotes, 'list_string')}))"
        lines.append(promote if symbol.promotes else typed("DATATYPE", symbol.name, symbol.dtypes))
    for attr in definition.attrs:
        kind = camel_case(attr.type) if attr.type in ATTRIBUTE_TYPES else attr.type
        default = "" if attr.default is None else f", {write_value(attr.default, attr.type)}"
        lines.append(f"    .{'REQUIRED_ATTR' if attr.required else 'ATTR'}({attr.name}, {kind}{default})")
    return lines + [f"    .{clause}({arguments})" for clause, arguments in definition.extras]
