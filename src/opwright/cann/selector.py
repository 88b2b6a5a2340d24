"""Which kernel variant a call gets. The match modes are inferred from their names."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opwright.cann.diagnostics import CannError, suggestion
from opwright.cann.formats.values import evaluate_unquoted, fit, write_value
from opwright.cann.model import Definition, Setting, Slot, Tensor, Value, Variant
from opwright.cann.vocabulary import DTYPE_SPELLINGS, DTYPES, LAYOUT_SPELLINGS, find_dtype, find_layout


@dataclass(frozen=True)
class Argument:
    """A tensor in a call. Without a shape, any will do."""

    dtype: str
    layout: str = "ND"
    shape: tuple[int, ...] | None = None
    name: str = ""
    """Without one, the argument goes to the next tensor, or stays with a dynamic one that is last."""


@dataclass(frozen=True)
class Selection:
    matches: tuple[Variant, ...]
    """Best first: the fewest dtypes that match only by width, then the order in the file."""
    misses: tuple[tuple[Variant, tuple[str, ...]], ...]
    """The other variants, nearest first, each with its reasons."""

    @property
    def variant(self) -> Variant | None:
        return self.matches[0] if self.matches else None


def dtype_class(dtype: str, match_mode: str) -> str | int:
    """A value that is equal for the dtypes that this mode does not tell apart."""
    return (match_mode == "DtypeByte" and dtype in DTYPES and DTYPES[dtype].bits) or dtype


def layout_class(layout: str, match_mode: str) -> str:
    return "" if match_mode == "FormatAgnostic" else layout


def takes_dtype(slot: Slot, dtype: str) -> bool:
    return dtype_class(slot.dtype, slot.dtype_match_mode) == dtype_class(dtype, slot.dtype_match_mode)


def parse_argument(text: str) -> Argument:
    """Read `[NAME=]DTYPE[:FORMAT][:SHAPE]`, as in `x=float16:ND:8,-1`. An empty shape is a scalar's."""
    name, _, rest = text.rpartition("=")
    dtype, *parts = (part.strip() for part in rest.split(":"))
    layout = parts.pop(0) if parts and parts[0][:1].isalpha() else "ND"
    try:
        shapes = [tuple(map(int, part.strip("[]()").replace(",", " ").replace("x", " ").split())) for part in parts]
        (shape,) = shapes or (None,)
    except ValueError:
        raise CannError(f"{text!r} is not [NAME=]DTYPE[:FORMAT][:SHAPE], as in x=float16:ND:8,-1") from None
    return Argument(dtype, layout, shape, name.strip())


def known_dtype(word: str) -> str:
    if (dtype := find_dtype(word)) is None:
        raise CannError(f"unknown dtype {word!r}{suggestion(word, DTYPE_SPELLINGS)}")
    return dtype


def select(
    definition: Definition,
    inputs: Sequence[Argument],
    outputs: Sequence[Argument] = (),
    attrs: Mapping[str, object] | None = None,
) -> Selection:
    """Match a call against a variant config. Outputs and attributes that are left out match anything."""
    if definition.format != "binary":
        raise CannError(f"{definition.place}: this is not a variant config; `convert --to binary` makes one")
    given_inputs = _bind(definition.inputs, inputs, "input")
    given_outputs = _bind(definition.outputs, outputs, "output")
    kinds = {attr.name: attr.type for attr in definition.attrs}
    values = {name: _attribute_value(kinds, name, value) for name, value in (attrs or {}).items()}
    matches, misses = [], []
    for variant in definition.variants:
        pairs = [*zip(variant.inputs, given_inputs, strict=False), *zip(variant.outputs, given_outputs, strict=False)]
        reasons = [
            f"{slot.name} is not given"
            for slot, arguments in pairs[: len(variant.inputs)]
            if slot and not arguments and slot.presence != "optional"
        ]
        reasons += [reason for slot, arguments in pairs for each in arguments for reason in _mismatches(slot, each)]
        reasons += [reason for setting in variant.attrs for reason in _setting_mismatches(setting, values)]
        if reasons:
            misses.append((variant, tuple(dict.fromkeys(reasons))))
        else:
            matches.append((sum(s.dtype != a.dtype for s, given in pairs if s for a in given), variant))
    ranked = (variant for _, variant in sorted(matches, key=lambda match: match[0]))
    return Selection(tuple(ranked), tuple(sorted(misses, key=lambda miss: len(miss[1]))))


def _bind(tensors: Sequence[Tensor], arguments: Sequence[Argument], side: str) -> list[list[Argument]]:
    names = [tensor.name for tensor in tensors]
    bound: list[list[Argument]] = [[] for _ in tensors]
    position = -1
    for argument in arguments:
        if argument.name and argument.name not in names:
            raise CannError(f"no {side} is called {argument.name!r}; they are {', '.join(names)}")
        position = names.index(argument.name) if argument.name else min(position + 1, len(names) - 1)
        if not tensors or (bound[position] and tensors[position].presence != "dynamic"):
            raise CannError(f"too many {side}s; the operator has {', '.join(names) or 'none'}")
        if (layout := find_layout(argument.layout)) is None:
            hint = suggestion(argument.layout, LAYOUT_SPELLINGS.values())
            raise CannError(f"unknown format {argument.layout!r}{hint}")
        if argument.shape and argument.shape != (-2,) and min(argument.shape) < -1:
            raise CannError(f"the shape {list(argument.shape)} must be [-2], or sizes of -1 or more")
        bound[position].append(Argument(known_dtype(argument.dtype), layout, argument.shape, names[position]))
    return bound


def _mismatches(slot: Slot | None, argument: Argument) -> Iterator[str]:
    name, shape = argument.name, argument.shape
    if slot is None:
        yield f"{name} is given, and the variant has none"
        return
    if not takes_dtype(slot, argument.dtype):
        by_width = " or a dtype of its width" * (slot.dtype_match_mode == "DtypeByte")
        yield f"{name} has dtype {argument.dtype}, not {slot.dtype}{by_width}"
    if layout_class(slot.layout, slot.format_match_mode) != layout_class(argument.layout, slot.format_match_mode):
        yield f"{name} has format {argument.layout}, not {slot.layout}"
    if shape is not None and slot.shape != (-2,):
        same_rank = shape != (-2,) and len(shape) == len(slot.shape)
        if not same_rank or any(wanted not in (-1, size) for wanted, size in zip(slot.shape, shape, strict=True)):
            yield f"{name} has shape {list(shape)}, not {list(slot.shape)}"


def _attribute_value(kinds: Mapping[str, str], name: str, value: object) -> Value:
    if name not in kinds:
        raise CannError(f"no attribute is called {name!r}; they are {', '.join(kinds) or 'none'}")
    kind = kinds[name]
    try:
        if isinstance(value, str) and not (kind == "int" and find_dtype(value)):
            listed = kind.startswith("list_") and not value.lstrip().startswith(("[", "{"))
            return fit(evaluate_unquoted(f"[{value}]" if listed else value, kind), kind)
        return fit(value, kind)
    except ValueError:
        raise CannError(f"attribute {name} is of type {kind}, which {value!r} is not") from None


def _setting_mismatches(setting: Setting, values: Mapping[str, Value]) -> Iterator[str]:
    if setting.value is None or setting.name not in values:
        return
    try:
        constant = fit(setting.value, setting.type)
    except ValueError:
        constant = setting.value
    if constant != values[setting.name]:
        given, wanted = (write_value(value, "", "[]") for value in (values[setting.name], constant))
        yield f"{setting.name} is {given}, not {wanted}"
