"""Recasts a definition in another format, and says what that loses or assumes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from opwright.cann.columns import Pick, combinations, views
from opwright.cann.diagnostics import CannError
from opwright.cann.formats.binary import summarise
from opwright.cann.model import (
    FULLEST_FIRST,
    Attribute,
    Config,
    Definition,
    Expression,
    Format,
    Setting,
    Slot,
    Tensor,
    Value,
    Variant,
)
from opwright.cann.reading import Reading
from opwright.cann.vocabulary import DTYPES

_ZEROS: dict[str, Value] = {"int": 0, "float": 0.0, "bool": False, "string": ""}
_DTYPE_ATTRIBUTE = re.compile(r"dtype$|(dst|out|output)_type$")


class Conversion(NamedTuple):
    definition: Definition
    notes: list[str]


def convert(definition: Definition, target: Format, soc: str = "") -> Conversion:
    """The definition in the target format. `soc` chooses among an OpDef's configs, or is added to a new OpDef."""
    if definition.format == target:
        return Conversion(definition, [])
    view = _one_view(definition, soc)
    notes = [f"{target} cannot hold {loss}" for loss in _losses(definition, view, target, soc)]
    attrs = tuple(_attribute(attr, view.format, target, notes) for attr in view.attrs)
    result = Definition(view.op, target, attrs=attrs, doc=view.doc, path=view.path, line=view.line)
    tensors = [
        Tensor(tensor.name or f"{side}{position}", tensor.presence, tensor.dtypes)
        for side, members in view.sides.items()
        for position, tensor in enumerate(members)
    ]
    if not tensors and view.soc == "aicpu":
        raise CannError(f"{view.place}: {view.op}: this AI CPU config names no tensors to convert")
    if untyped := [tensor.name for tensor in tensors if not tensor.dtypes]:
        raise CannError(f"{view.place}: {view.op}: no dtypes are given for {', '.join(untyped)}")
    split = len(view.inputs)
    if target == "proto":
        tensors = [replace(t, dtypes=t.distinct_dtypes, free=frozenset({"dtypes"})) for t in tensors]
        tensors[split:] = [replace(t, presence="required") if t.presence == "optional" else t for t in tensors[split:]]
        return Conversion(replace(result, inputs=tuple(tensors[:split]), outputs=tuple(tensors[split:])), notes)
    rows = list(combinations(view))
    if view.format == "proto":
        notes.append("a prototype has no formats, so all are ND")
        if _varying(view) > 1:
            notes.append("a prototype has no columns, so tensors that list the same dtypes are taken to agree")
    if target == "binary":
        variants = _with_dtype_constants(_variants(result, tensors, split, rows), attrs, notes)
        return Conversion(with_variants(result, variants), notes)
    tensors = [_with_columns(tensor, [row[i] for row in rows], target) for i, tensor in enumerate(tensors)]
    result = replace(result, inputs=tuple(tensors[:split]), outputs=tuple(tensors[split:]))
    return Conversion(_with_target_keys(result, soc or view.soc, notes), notes)


def convert_all(
    reading: Reading, target: Format, op: str | None = None, soc: str = ""
) -> tuple[list[Definition], list[str], list[str]]:
    """Each operator from the format that says the most about it; then the notes; then why any was left out."""
    errors = reading.errors(op)
    if not errors:
        reading.usable(op)
    ranked = sorted(reading.definitions, key=lambda each: FULLEST_FIRST.index(each.format), reverse=True)
    fullest = {definition.op: definition.format for definition in ranked}
    faulty = {(error.path, error.op) for error in errors}
    converted, notes, failures = [], [], list(map(str, errors))
    for definition in reading.definitions:
        # Its own format keeps a misspelt word as it stands, whereas another would pass it off as sound.
        is_sound = definition.format == target or (definition.path, definition.op) not in faulty
        if op in (None, definition.op) and definition.format == fullest[definition.op] and is_sound:
            try:
                result, remarks = convert(definition, target, soc)
            except CannError as error:
                failures.append(str(error))
                continue
            converted.append(result)
            notes += [f"{definition.place}: note: {definition.op}: {remark}" for remark in remarks]
    return converted, notes, failures


def with_variants(definition: Definition, variants: Sequence[Variant]) -> Definition:
    inputs, outputs, attrs = summarise(variants)
    return replace(definition, inputs=inputs, outputs=outputs, attrs=attrs, variants=tuple(variants))


def unused_name(name: str, taken: dict[str, int]) -> str:
    """The name, or the name with a number. `taken` counts the requests for each name."""
    result = name
    while result in taken:
        taken[name] += 1
        result = f"{name}_{taken[name]}"
    taken[result] = 1
    return result


def _one_view(definition: Definition, soc: str) -> Definition:
    found = views(definition if soc else replace(definition, builds=()), soc)
    if not found or (len(set(found)) > 1 and not soc):
        socs = ", ".join(dict.fromkeys(config.soc for config in definition.configs))
        fault = "the tensors differ by SoC" if found else f"there is no config for {soc}"
        raise CannError(f"{definition.place}: {definition.op}: {fault}; choose among {socs} with --soc")
    return found[0]


def _varying(view: Definition) -> int:
    return sum(len(tensor.distinct_dtypes) > 1 for tensor in view.tensors)


def _losses(definition: Definition, view: Definition, target: Format, soc: str) -> Iterator[str]:
    slots = [slot for variant in view.variants for slot in variant.slots if slot]
    settings = [setting for variant in view.variants for setting in variant.attrs]
    configs = [config for config in definition.configs if soc.lower() in ("", config.soc.lower())]
    holders: Iterable[Definition | Tensor | Attribute | Config | Variant | Slot | Setting] = chain(
        [view], view.tensors, view.attrs, configs, view.variants, slots, settings
    )
    other_layouts = [t.name for t in view.tensors if t.unknown_shape_layouts not in ((), t.layouts)]
    lost = {
        "the builds under": [condition for condition, _ in definition.builds],
        "the SoCs": [config.soc for config in definition.configs],
        "the settings": [key for holder in holders for key, _ in holder.extras or ()],
        "the DATATYPE symbols": [symbol.name for symbol in view.symbols],
        "the variants' names, such as": [variant.name for variant in view.variants[:1]],
        "the match modes": [mode for slot in slots for mode in (slot.dtype_match_mode, slot.format_match_mode) if mode],
        "the shapes of": [slot.name for slot in slots if slot.shape != (-2,)],
        "the constant values of": [setting.name for setting in settings if setting.value is not None],
        "the tensors left out by": [variant.name for variant in view.variants if None in variant.slots],
        "the unknown-shape formats of": other_layouts if target not in ("opdef", "ini") else [],
    }
    if target == "proto":
        lost["the formats"] = [layout for tensor in view.tensors for layout in tensor.layouts]
        lost["that outputs are optional:"] = [tensor.name for tensor in view.outputs if tensor.presence == "optional"]
        if _varying(view) > 1:
            yield "which dtypes go together"
    if target == "binary":
        lost["the defaults, or the need, of attributes"] = [attr.name for attr in view.attrs]
    yield from (f"{what} {', '.join(dict.fromkeys(names))}" for what, names in lost.items() if names)


def _attribute(attr: Attribute, source: Format, target: Format, notes: list[str]) -> Attribute:
    required, default = attr.required, attr.default
    if target == "binary":
        return Attribute(attr.name, attr.type)
    if source == "binary":
        notes.append(f"a variant config gives no default for {attr.name}, so it is required")
        return Attribute(attr.name, attr.type, required=True)
    if default is not None and (
        (target == "proto" and required) or (isinstance(default, Expression) and target in ("ini", "msopgen"))
    ):
        notes.append(f"{target} cannot hold the default of {attr.name}, {default}")
        default = None
    if target == "proto" and not required and default is None:
        default = () if attr.type.startswith("list_") else _ZEROS.get(attr.type)
        required = default is None
        notes.append(f"{attr.name} has no default, so it {'is required' if required else f'gets {default!r}'}")
    return Attribute(attr.name, attr.type, required, default)


def _with_columns(tensor: Tensor, picks: list[Pick], target: Format) -> Tensor:
    layouts = tuple(pick.layout or "ND" for pick in picks)
    unknown = tuple(pick.unknown_shape_layout or pick.layout or "ND" for pick in picks)
    keeps_unknown = target == "opdef" or (target == "ini" and unknown != layouts)
    return Tensor(
        tensor.name,
        tensor.presence,
        tuple(pick.dtype for pick in picks),
        layouts,
        unknown if keeps_unknown else (),
        extras=(("shape", "all"),) if target == "ini" else (),
    )


def _with_target_keys(result: Definition, soc: str, notes: list[str]) -> Definition:
    if result.format == "ini":
        return replace(result, attrs=tuple(replace(attr, extras=(("value", "all"),)) for attr in result.attrs))
    if result.format == "opdef":
        if soc not in ("", "aicpu"):
            return replace(result, configs=(Config(soc),))
        notes.append("the class has no AddConfig call; name a SoC with --soc")
    return result


def _with_dtype_constants(variants: list[Variant], attrs: Sequence[Attribute], notes: list[str]) -> list[Variant]:
    """Where the inputs leave an output's dtype open, only the attribute that chooses it can tell variants apart."""
    choosers = [a.name for a in attrs if a.type == "type" or (a.type == "int" and _DTYPE_ATTRIBUTE.search(a.name))]
    by_output = [[slot.dtype for slot in slots if slot] for slots in zip(*(v.outputs for v in variants), strict=True)]
    inputs = [variant.inputs for variant in variants]
    undecided = [dtypes for dtypes in by_output if len({*zip(inputs, dtypes, strict=True)}) > len({*inputs})]
    if len(choosers) != 1 or len({*map(tuple, undecided)}) != 1 or not DTYPES.keys() >= {*undecided[0]}:
        return variants
    notes.append(f"{choosers[0]} is taken to choose the output's dtype, so each variant holds its number")
    return [
        replace(v, attrs=tuple(replace(a, value=DTYPES[dtype].number) if a.name in choosers else a for a in v.attrs))
        for v, dtype in zip(variants, undecided[0], strict=True)
    ]


def _variants(result: Definition, tensors: list[Tensor], split: int, rows: list[tuple[Pick, ...]]) -> list[Variant]:
    settings = tuple(Setting(attr.name, attr.type) for attr in result.attrs)
    distinct = dict.fromkeys(
        tuple(Slot(t.name, p.dtype, p.layout or "ND", presence=t.presence) for t, p in zip(tensors, row, strict=True))
        for row in rows
    )
    variants = []
    taken: dict[str, int] = {}
    for slots in distinct:
        words = [result.op, *(slot.dtype for slot in slots), *(slot.layout for slot in slots if slot.layout != "ND")]
        name = unused_name("_".join(dict.fromkeys(words)), taken)
        variants.append(Variant(name, slots[:split], slots[split:], settings))
    return variants
