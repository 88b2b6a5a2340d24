"""`*_binary.json` kernel-variant configs."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from opwright.cann.diagnostics import CannError
from opwright.cann.formats import located_json
from opwright.cann.formats.located_json import Array, Object, expect, members
from opwright.cann.model import Attribute, Definition, Setting, Slot, Tensor, Value, Variant
from opwright.cann.source import Source, Unreadable, read_presence
from opwright.cann.vocabulary import ATTRIBUTE_TYPES, spell_dtype

_MODES = ("format_match_mode", "dtype_match_mode")
_KNOWN_MODES = ("", "DtypeByte", "FormatDefault", "FormatAgnostic")


def read(source: Source) -> Iterator[Definition]:
    with source.reading():
        for top in located_json.parse(source).objects():
            source.op = top.take("op_type", str)
            variants = tuple(_read_variant(source, entry) for entry in top.take("op_list", Array).objects())
            inputs, outputs, attrs = summarise(variants)
            extras, line = top.extras(source, ("op_type", "op_list")), source.line(top.offset("op_type"))
            yield Definition(
                source.op, "binary", inputs, outputs, attrs, (), (), variants, extras, path=source.path, line=line
            )


def summarise(variants: Sequence[Variant]) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...], tuple[Attribute, ...]]:
    """The inputs, outputs and attributes that the variants have between them."""

    def tensor(position: Sequence[Slot | None]) -> Tensor:
        slots = [slot for slot in position if slot]
        if not slots:
            return Tensor("", "optional")
        dtypes, layouts = tuple(slot.dtype for slot in slots), tuple(slot.layout for slot in slots)
        return Tensor(slots[0].name, slots[0].presence, dtypes, layouts, line=slots[0].line)

    attrs: dict[str, Attribute] = {}
    for variant in variants:
        for setting in variant.attrs:
            attrs.setdefault(setting.name, Attribute(setting.name, setting.type, line=variant.line))
    inputs = tuple(map(tensor, zip_longest(*(variant.inputs for variant in variants))))
    outputs = tuple(map(tensor, zip_longest(*(variant.outputs for variant in variants))))
    return inputs, outputs, tuple(attrs.values())


def _read_variant(source: Source, entry: Object) -> Variant:
    return Variant(
        entry.take("bin_filename", str),
        tuple(_read_slots(source, entry.array("inputs"))),
        tuple(_read_slots(source, entry.array("outputs"))),
        tuple(_read_setting(source, attr) for attr in entry.array("attrs").objects()),
        entry.extras(source, ("bin_filename", "inputs", "outputs", "attrs")),
        source.line(entry.offset("bin_filename")),
        entry.span,
        entry.spans["bin_filename"],
    )


def _read_slots(source: Source, array: Array) -> Iterator[Slot | None]:
    for position, (item, span) in enumerate(zip(array, array.spans, strict=True)):
        if item is None:
            yield None
            continue
        wrapped = isinstance(item, Array) and len(item) == 1
        tensor = expect(item[0] if wrapped else item, Object, span, "a tensor, alone or in an array of one,")
        name = tensor.take("name", str)
        presence = read_presence(tensor.take("paramType", str, "dynamic" if wrapped else "required"), span.start)
        if wrapped != (presence == "dynamic"):
            message = f"{name} is {presence}, so it must {'not ' * wrapped}stand in an array of its own"
            source.report(span.start, "error", "variant-shape", message)
        if tensor.take("index", int, position) != position:
            message = f"{name} has index {tensor['index']} at position {position}"
            source.report(tensor.offset("index"), "error", "variant-shape", message)
        shape = tuple(tensor.array("shape")) if "shape" in tensor else (-2,)
        if shape != (-2,) and not all(type(size) is int and size >= -1 for size in shape):
            raise Unreadable(tensor.offset("shape"), "a shape must be [-2], or sizes of -1 or more")
        for key in _MODES:
            if (mode := tensor.take(key, str, "")) not in _KNOWN_MODES:
                source.report(tensor.offset(key), "warning", "unknown-mode", f"unknown {key} {mode!r}, taken as exact")
        yield Slot(
            name,
            source.dtype(tensor.take("dtype", str), tensor.offset("dtype"), "binary"),
            source.layout(tensor.take("format", str, "ND"), tensor.offset("format")),
            shape,
            presence,
            tensor.take("dtype_match_mode", str, ""),
            tensor.take("format_match_mode", str, ""),
            tensor.extras(source, ("name", "index", "dtype", "format", "paramType", "shape", *_MODES)),
            source.line(tensor.offset("dtype")),
            tensor.spans["dtype"],
        )


def _read_setting(source: Source, attr: Object) -> Setting:
    def frozen(value: Any) -> Value:
        if isinstance(value, dict):
            raise Unreadable(attr.offset("value"), "an attribute's value cannot be an object")
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    kind = source.attribute_type(attr.take("dtype", str), attr.offset("dtype"))
    extras = attr.extras(source, ("name", "dtype", "value"))
    return Setting(attr.take("name", str), kind, frozen(attr.get("value")), extras, attr.spans.get("value", attr.span))


def write(definitions: Sequence[Definition]) -> str:
    if len(definitions) != 1:
        raise CannError(f"a variant config holds one operator, not {len(definitions)}; choose one with --op")
    (definition,) = definitions
    variants = [_write_variant(variant) for variant in definition.variants]
    return located_json.dump({"op_type": definition.op, "op_list": variants, **members(definition.extras)})


def _write_variant(variant: Variant) -> dict[str, Any]:
    def kind(name: str) -> str:
        return name.replace("string", "str") if name in ATTRIBUTE_TYPES and "ascend" not in name else name

    attrs = [{"name": a.name, "dtype": kind(a.type), "value": a.value, **members(a.extras)} for a in variant.attrs]
    return {
        "bin_filename": variant.name,
        "inputs": [slot and _write_slot(slot, index) for index, slot in enumerate(variant.inputs)],
        "outputs": [slot and _write_slot(slot, index) for index, slot in enumerate(variant.outputs)],
        **({"attrs": attrs} if attrs else {}),
        **members(variant.extras),
    }


def _write_slot(slot: Slot, index: int) -> object:
    tensor = {
        "name": slot.name,
        "index": index,
        "dtype": spell_dtype(slot.dtype, "binary"),
        "format": slot.layout,
        "paramType": slot.presence,
        "shape": slot.shape,
        **{key: getattr(slot, key) for key in _MODES if getattr(slot, key)},
        **members(slot.extras),
    }
    return [tensor] if slot.presence == "dynamic" else tensor
