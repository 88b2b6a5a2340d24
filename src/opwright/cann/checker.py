"""Checks definitions: each by itself here, and against one another in `comparison`."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from opwright.cann.columns import column_lengths, views
from opwright.cann.comparison import compare_all
from opwright.cann.diagnostics import Diagnostic
from opwright.cann.model import Definition, Variant
from opwright.cann.reading import Reading

T = TypeVar("T")

_LIST_WORDS = {"dtypes": "dtypes", "layouts": "formats", "unknown_shape_layouts": "unknown-shape formats"}


def check(reading: Reading) -> list[Diagnostic]:
    """Everything wrong with what was read, in the order of files and lines."""
    found = {*reading.diagnostics, *_redefinitions(reading.definitions), *compare_all(reading.definitions)}
    for definition in reading.definitions:
        found.update(_variant_faults(definition))
        for view in views(definition):
            found.update(_name_faults(view))
            if view.format != "binary":
                found.update(_column_faults(view))
    return sorted(found, key=lambda each: (str(each.path), each.line, each.rule, each.message))


def _repeats(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterator[tuple[T, T]]:
    """Each item whose key an earlier one has, with the first of those."""
    first: dict[Hashable, T] = {}
    for item in items:
        if (earlier := first.setdefault(key(item), item)) is not item:
            yield item, earlier


def _redefinitions(definitions: list[Definition]) -> Iterator[Diagnostic]:
    def scope(definition: Definition) -> tuple[str, str, Path]:
        # One build compiles a folder's C++ together, whereas JSON files are chosen one by one.
        by_folder = definition.format in ("proto", "opdef")
        return definition.op, definition.format, definition.path.parent if by_folder else definition.path

    for again, first in _repeats(definitions, scope):
        yield again.finding(again.line, "warning", "redefinition", f"also defined at {first.place}")


def _name_faults(view: Definition) -> Iterator[Diagnostic]:
    members = [(side, tensor.name, tensor.line) for side, tensors in view.sides.items() for tensor in tensors]
    members += [("attribute", attr.name, attr.line) for attr in view.attrs]
    for (side, name, line), _ in _repeats(members, lambda member: member[:2]):
        if name:
            yield view.finding(line, "error", "duplicate-name", f"two {side}s are called {name}")
    for attr in view.attrs:
        if not attr.type:
            yield view.finding(attr.line, "error", "unknown-attribute-type", f"attribute {attr.name} has no type")
    names = {tensor.name for tensor in view.tensors}
    for tensor in view.tensors:
        if tensor.follows and tensor.follows not in names:
            message = f"{tensor.name} follows {tensor.follows}, which is no tensor"
            yield view.finding(tensor.line, "error", "unknown-symbol", message)


def _column_faults(view: Definition) -> Iterator[Diagnostic]:
    lengths = Counter(column_lengths(view))
    lists = [(tensor, name, values) for tensor in view.tensors for name, values in tensor.columns.items()]
    if len(lengths) > 1:
        usual = lengths.most_common(1)[0][0]
        model = next(f"{t.name} has {usual} {_LIST_WORDS[name]}" for t, name, values in lists if len(values) == usual)
        for tensor, name, values in lists:
            if len(values) != usual:
                message = f"lists differ in length: {tensor.name} has {len(values)} {_LIST_WORDS[name]}, but {model}"
                yield view.finding(tensor.line_of(name), "error", "list-length", message)
    elif any(name == "dtypes" for _, name, _ in lists):
        columns = list(enumerate(zip(*(values for _, _, values in lists), strict=True), 1))
        if repeats := [f"{a[0]} repeats {b[0]}" for a, b in _repeats(columns, lambda column: column[1])]:
            message = f"column {', '.join(repeats[:8])}{', and more do' * (len(repeats) > 8)}"
            yield view.finding(lists[0][0].line_of(lists[0][1]), "warning", "duplicate-column", message)


def _variant_faults(definition: Definition) -> Iterator[Diagnostic]:
    def accepts(variant: Variant) -> Hashable:
        slots = [s and (s.dtype, s.layout, s.shape, s.dtype_match_mode, s.format_match_mode) for s in variant.slots]
        return (*slots, *(setting.value for setting in variant.attrs))

    def signature(variant: Variant) -> str:
        sides = [
            ", ".join((slot or tensor).name for slot, tensor in zip(slots, tensors, strict=False))
            for slots, tensors in ((variant.inputs, definition.inputs), (variant.outputs, definition.outputs))
        ]
        return f"({sides[0]}) -> ({sides[1]}) with attributes ({', '.join(a.name for a in variant.attrs)})"

    variants = definition.variants
    for again, first in _repeats(variants, accepts):
        message = f"variant {again.name} duplicates {first.name} (line {first.line})"
        yield definition.finding(again.line, "error", "duplicate-variant", message)
    for again, first in _repeats((variant for variant in variants if variant.name), lambda variant: variant.name):
        if accepts(again) != accepts(first):
            message = f"duplicate bin_filename {again.name} (line {first.line})"
            yield definition.finding(again.line, "error", "duplicate-variant", message)
    signatures = [signature(variant) for variant in variants]
    for usual, _ in Counter(signatures).most_common(1):
        for variant, own in zip(variants, signatures, strict=True):
            if own != usual:
                message = f"variant {variant.name} is {own}, but others are {usual}"
                yield definition.finding(variant.line, "error", "variant-shape", message)
