"""CANN's definition files for one of our own declarations. They describe it, and hold no kernel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opwright.cann.catalog import Entry, cann_name, entry, require_function
from opwright.cann.converter import convert, with_variants
from opwright.cann.diagnostics import CannError
from opwright.cann.formats.values import fit
from opwright.cann.model import Attribute, Config, Definition, Setting, Slot, Tensor, Variant
from opwright.cann.vocabulary import DTYPES
from opwright.cann.writing import write
from opwright.core import attributes
from opwright.core.dtypes import DType
from opwright.core.function import declaration
from opwright.core.operator import Operator

# An attribute that chooses a dtype holds its GE number.
_ATTRIBUTE_TYPES = {"str": "string", "ints": "list_int", "floats": "list_float", "dtype": "int"}


def export(op: str | Callable[..., Any], soc: str = "ascend910b") -> dict[str, str]:
    """By file name, the text of an operator's prototype, OpDef class and variant config."""
    operator = declaration(require_function(op) if isinstance(op, str) else op)
    limits = entry(operator.name)
    rows = _cann_combinations(operator, limits)

    def tensor(name: str) -> Tensor:
        dtypes, layouts = tuple(row[name].name for row in rows), ("ND",) * len(rows)
        return Tensor(limits.tensor_names.get(name, name), operator.tensors[name].presence, dtypes, layouts, layouts)

    names = operator.attributes if limits.attributes is None else limits.attributes.split()
    attrs = [_attribute(operator.attributes[name], name in limits.required.split()) for name in names]
    attrs += [Attribute(name, type(default).__name__, default=default) for name, (default, _) in limits.foreign.items()]
    opdef = Definition(
        cann_name(operator.name),
        "opdef",
        tuple(map(tensor, operator.inputs)),
        tuple(map(tensor, operator.outputs)),
        tuple(attrs),
        configs=(Config(soc),) if soc else (),
        doc=operator.doc.partition("\n\n")[0],
    )
    binary = convert(opdef, "binary").definition
    variants = [_refined(variant, row, limits) for variant, row in zip(binary.variants, rows, strict=True)]
    return {
        f"{operator.name}_proto.h": write(convert(opdef, "proto").definition),
        f"{operator.name}_def.cpp": write(opdef),
        f"{operator.name}_binary.json": write(with_variants(binary, variants)),
    }


def _cann_combinations(operator: Operator, limits: Entry) -> list[dict[str, DType]]:
    allowed = {name: words.split() for name, words in limits.dtypes.items()}
    rows = [
        row
        for row in operator.dtype_combinations()
        if all(dtype.name in allowed.get(name, DTYPES) for name, dtype in row.items())
    ]
    if not rows:
        raise CannError(f"CANN has none of the dtypes of {operator.name}")
    return sorted(rows, key=lambda row: [order.index(row[name].name) for name, order in allowed.items()])


def _attribute(attribute: attributes.Attribute, required: bool) -> Attribute:
    kind = _ATTRIBUTE_TYPES.get(attribute.kind, attribute.kind)
    # CANN has no None, so the caller must say what it would have stood for.
    if required or attribute.required or attribute.default is None:
        return Attribute(attribute.name, kind, required=True)
    default = attribute.normalise(attribute.default)
    try:
        return Attribute(attribute.name, kind, default=fit(getattr(default, "name", default), kind))
    except ValueError:
        raise CannError(f"CANN's files cannot hold the default of {attribute.name}, {default!r}") from None


def _refined(variant: Variant, row: dict[str, DType], limits: Entry) -> Variant:
    def slot(each: Slot | None) -> Slot | None:
        if each and limits.moves_bits:
            return replace(each, dtype_match_mode="DtypeByte", format_match_mode="FormatDefault")
        return each

    def setting(each: Setting) -> Setting:
        if (foreign := limits.foreign.get(each.name)) and foreign.serves == "default":
            return replace(each, value=foreign.default)
        return replace(each, value=DTYPES[row[each.name].name].number if each.name in row else None)

    inputs, outputs = tuple(map(slot, variant.inputs)), tuple(map(slot, variant.outputs))
    return replace(variant, inputs=inputs, outputs=outputs, attrs=tuple(map(setting, variant.attrs)))
