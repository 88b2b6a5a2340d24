"""Op-info `.ini` configs. configparser gives no positions, so the lines are matched here."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opwright.cann.formats.cpp_text import Fragment
from opwright.cann.formats.values import evaluate_unquoted, read_default, write_value
from opwright.cann.model import Attribute, Definition, Tensor
from opwright.cann.source import Source, Unreadable, read_presence
from opwright.cann.vocabulary import ATTRIBUTE_TYPES, camel_case, spell_dtype

OPERATOR_KEY = re.compile(r"(?i:(?:in|out)put\d++|opInfo|attr|opFile|opInterface)\.\w++[ \t]*+[=:]")
_OWNED_KEY = re.compile(r"((?:in|out)put\d{1,9}|attr_.+)\.(\w+)")
_LIST_KEYS = {"dtypes": "dtype", "layouts": "format", "unknown_shape_layouts": "unknownshape_format"}

_KNOWN_KEYS = (*_LIST_KEYS.values(), "name", "paramType", "type", "defaultValue")

_Keys = dict[str, Fragment]


class _Section(NamedTuple):
    name: str
    start: int
    lines: list[Fragment]


def read(source: Source) -> Iterator[Definition]:
    sections = [_Section("", 0, [])]
    whole = Fragment(source.text, 0)
    for found in re.finditer(r"[^\r\n]+", source.text):
        line = whole.cut(*found.span())
        if head := re.match(r"\[([^\]]*)\]", line.text):
            sections.append(_Section(head[1].strip(), line.start, []))
        elif line.text and line.text[0] not in ";#":
            sections[-1].lines.append(line)
    for section in sections:
        if any(OPERATOR_KEY.match(line.text) for line in section.lines) or (section.name and not section.lines):
            with source.reading(section.name):
                yield _read_section(source, section)


def _items(value: Fragment) -> list[Fragment]:
    items = (value.cut(*found.span()) for found in re.finditer(r"[^,]+", value.text))
    return [item for item in items if item.text]


def _read_section(source: Source, section: _Section) -> Definition:
    if not section.name:
        raise Unreadable(section.lines[0].start, "these keys need an [OperatorName] line above them")
    owners: dict[str, _Keys] = defaultdict(dict)
    for line in section.lines:
        key, *rest = re.split("[=:]", line.text, maxsplit=1)
        if not rest:
            raise Unreadable(line.start, f"expected key=value, not {line.text[:40]!r}")
        owned = _OWNED_KEY.fullmatch(key.strip())
        keys, name = (owners[owned[1]], owned[2]) if owned else (owners[""], key.strip())
        if owned:
            source.key(name, line.start, _KNOWN_KEYS, key.strip())
        elif prefix := re.match(r"[A-Za-z]++(?=\d++\.|_\w++\.)", name):
            source.key(prefix[0], line.start, ("input", "output", "attr"), name)
        else:
            source.key(name, line.start, ("attr.list",))
        comment = re.search(r"\s[;#]", line.text)
        value = line.cut(len(key) + 1, comment.start() if comment else None)
        if owned and name in _LIST_KEYS.values() and re.search(r"(^|,)\s*+,", value.text):
            source.report(line.start, "warning", "malformed", f"{key.strip()} has an empty item")
        if name in keys:
            same = keys[name].text == value.text
            source.report(line.start, "warning" if same else "error", "duplicate-key", f"{key.strip()} is given twice")
        keys[name] = value
    own = owners.pop("", {})
    listed = _items(own.pop("attr.list", Fragment("", 0)))
    attrs = tuple(_read_attribute(source, name, owners.pop(f"attr_{name.text}", {})) for name in listed)
    sides: dict[str, list[Tensor]] = {"input": [], "output": []}
    for side, tensors in sides.items():
        while (owner := f"{side}{len(tensors)}") in owners:
            tensors.append(_read_tensor(source, owners.pop(owner)))
    for owner, keys in owners.items():
        start = next(iter(keys.values())).start
        if not owner.startswith("attr_"):
            raise Unreadable(start, f"{owner} leaves a gap: tensors are numbered 0, 1, 2 and so on")
        source.report(start, "error", "unlisted-attribute", f"{owner.removeprefix('attr_')} is not in attr.list")
        own |= {f"{owner}.{name}": value for name, value in keys.items()}
    inputs, outputs = map(tuple, sides.values())
    line_number = source.line(section.start)
    return Definition(source.op, "ini", inputs, outputs, attrs, extras=_extras(own), path=source.path, line=line_number)


def _extras(keys: _Keys) -> tuple[tuple[str, str], ...]:
    return tuple((key, value.text) for key, value in keys.items())


def _read_tensor(source: Source, keys: _Keys) -> Tensor:
    line = source.line(keys.get("dtype", next(iter(keys.values()))).start)
    # AI CPU kernels list the dtypes that a tensor takes, not columns.
    free = frozenset({"dtypes"} if "dtype" not in keys and keys.get("type", ("",))[0] else ())
    if free:
        keys["dtype"] = keys.pop("type")
    items = {name: _items(keys.pop(key)) for name, key in _LIST_KEYS.items() if key in keys}
    lists = {
        name: tuple(source.dtype(*word, "ini") if name == "dtypes" else source.layout(*word) for word in words)
        for name, words in items.items()
    }
    written = {name: source.written([word.span for word in words]) for name, words in items.items()}
    name, presence = keys.pop("name", Fragment("", 0)), read_presence(*keys.pop("paramType", Fragment("required", 0)))
    return Tensor(name.text, presence, free=free, extras=_extras(keys), line=line, written=written).with_lists(lists)


def _read_attribute(source: Source, name: Fragment, keys: _Keys) -> Attribute:
    if "type" not in keys:
        return Attribute(name.text, "", required=True, extras=_extras(keys), line=source.line(name.start))
    line = source.line(keys["type"].start)
    kind = source.attribute_type(*keys.pop("type"))
    required = read_presence(*keys.pop("paramType", Fragment("required", 0))) != "optional"
    written, default = keys.pop("defaultValue", None), None
    if written and (written.text or kind == "string"):
        default = read_default(source, written.start, written.text, evaluate_unquoted(written.text, kind), kind)
    return Attribute(name.text, kind, required, default, _extras(keys), line)


def write(definitions: Sequence[Definition]) -> str:
    return "\n".join(
        f"[{definition.op}]\n" + "".join(f"{key}={value}\n" for key, value in _keys(definition))
        for definition in definitions
    )


def _keys(definition: Definition) -> Iterator[tuple[str, str]]:
    for side, tensors in definition.sides.items():
        for index, tensor in enumerate(tensors):
            keys = [("name", tensor.name)] if tensor.name else []
            for name, values in tensor.lists.items():
                if name == "dtypes":
                    values = tuple(spell_dtype(dtype, "proto" if tensor.free else "ini") for dtype in values)
                keys.append(("type" if name in tensor.free else _LIST_KEYS[name], ",".join(values)))
            keys += [("paramType", tensor.presence), *tensor.extras]
            yield from ((f"{side}{index}.{key}", value) for key, value in keys)
    if definition.attrs:
        yield "attr.list", ",".join(attr.name for attr in definition.attrs)
    for attr in definition.attrs:
        yield from ((f"attr_{attr.name}.{key}", value) for key, value in (*_attribute_keys(attr), *attr.extras))
    yield from definition.extras


def _attribute_keys(attr: Attribute) -> Iterator[tuple[str, str]]:
    if not attr.type:
        return
    known = attr.type in ATTRIBUTE_TYPES and "ascend" not in attr.type
    yield "type", attr.type[0] + camel_case(attr.type.replace("string", "str"))[1:] if known else attr.type
    yield "paramType", "required" if attr.required else "optional"
    if attr.default is not None:
        is_text = isinstance(attr.default, str) and attr.type != "type"
        yield "defaultValue", str(attr.default) if is_text else write_value(attr.default, attr.type, "[]")
