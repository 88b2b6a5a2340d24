"""Gives an operator one more dtype in all of its files, by inserting text and nothing else."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from opwright.cann.changes import Change, spliced
from opwright.cann.checker import check
from opwright.cann.columns import column_lengths, views
from opwright.cann.converter import unused_name
from opwright.cann.diagnostics import CannError, errors_in
from opwright.cann.dtype_plan import Plan, plan_dtype
from opwright.cann.model import Definition, Span, Tensor, Variant, WrittenList
from opwright.cann.reading import Reading
from opwright.cann.selector import known_dtype, takes_dtype
from opwright.cann.vocabulary import DTYPES, find_dtype, spell_dtype


class Edit(NamedTuple):
    changes: list[Change]
    notes: list[str]


def add_dtype(reading: Reading, op: str, dtype: str, *, like: str | None = None, tensors: Sequence[str] = ()) -> Edit:
    """The changes that add a dtype, by copying the columns of `like`. Raises CannError if that is not safe."""
    definitions = reading.usable(op)
    plan = plan_dtype(definitions, known_dtype(dtype), like and known_dtype(like), tensors)
    names = ", ".join(plan.model.tensors[position].name for position in plan.positions)
    notes = [f"{plan.dtype} goes to {names}, as a copy of {plan.like}"]
    for path, count in Counter(d.path for d in definitions if d.format in ("proto", "opdef")).items():
        if count > len({d.format for d in definitions if d.path == path}):
            raise CannError(f"{path} defines {op} more than once, as under an #ifdef; edit it by hand")
    insertions: dict[Path, dict[int, str]] = defaultdict(dict)
    for definition in definitions:
        editor = _Editor(plan, reading.texts[definition.path], insertions[definition.path], bool(like or tensors))
        if not editor.edit(definition):
            notes.append(f"{definition.place} needs no change, or has no {plan.like} to copy")
        elif keys := dict.fromkeys(key for variant in definition.variants for key, _ in variant.extras):
            notes.append(f"{definition.place}: the new variants have the {', '.join(keys)} of those they copy")
    changes = [
        Change(path, reading.texts[path], wanted)
        for path, pieces in insertions.items()
        if (wanted := {offset: text for offset, text in pieces.items() if text})
    ]
    _verify(reading, op, changes, list(insertions))
    return Edit(changes, notes)


def _verify(reading: Reading, op: str, changes: list[Change], paths: list[Path]) -> None:
    """Read the result, and refuse it if another operator changed or the files disagree in a new way."""
    before, after = Reading(), Reading()
    new_texts = {change.path: change.new for change in changes}
    for path in paths:
        before.add(path, reading.texts[path])
        after.add(path, new_texts.get(path, reading.texts[path]))
    for old, new in zip(before.definitions, after.definitions, strict=False):
        if old.op != op and old != new:
            raise CannError(f"{old.place}: a list is shared with {old.op}, which would change too")
    known = Counter((error.path, error.rule) for error in errors_in(check(before)))
    for error in errors_in(check(after)):
        known[error.path, error.rule] -= 1
        if known[error.path, error.rule] < 0:
            raise CannError(f"the edit would leave a new fault: {error}")


def _other_column_list(tensor: Tensor) -> str | None:
    """A call or key that the model does not hold, and that looks like one more list of dtypes or formats."""
    columns = len(tensor.dtypes)
    for key, value in tensor.extras:
        is_list = value.startswith("{") or value.count(",") + 1 == columns > 1
        if re.search("type|format", key.lower()) and (is_list or key.endswith("ForBinQuery")):
            return key
    return None


class _Editor:
    def __init__(self, plan: Plan, text: str, insertions: dict[int, str], insist: bool) -> None:
        self.plan, self.text, self.insertions = plan, text, insertions
        # Without a word from the user on what to copy, a tensor that has the dtype already is left alone.
        self.insist = insist
        self.changed = False

    def edit(self, definition: Definition) -> bool:
        if definition.depends_on:
            message = f"the lists of {definition.op} depend on an #ifdef, `{definition.depends_on}`; edit them by hand"
            raise CannError(f"{definition.place}: {message}")
        model = self.plan.model
        for view in views(definition):
            if not any(tensor.dtypes for tensor in view.tensors):
                continue
            if (len(view.inputs), len(view.outputs)) != (len(model.inputs), len(model.outputs)):
                raise CannError(f"{view.place}: the tensors of {view.op} are not those in {model.place}")
            if view.format == "binary":
                self.add_variants(view)
            else:
                self.add_to_lists(view)
        return self.changed

    def add_to_lists(self, view: Definition) -> None:
        plan = self.plan
        if len(set(column_lengths(view))) > 1:
            raise CannError(f"{view.place}: {view.op} has lists of unequal length; fix that first")
        copies = list(self.columns_to_copy(view))
        for position, tensor in enumerate(view.tensors):
            if copies and (key := _other_column_list(tensor)):
                place = f"{view.path}:{tensor.line}: {tensor.name}"
                raise CannError(f"{place} has {key}, which may need an item for each column; edit it by hand")
            for name in tensor.lists.keys() - tensor.copied:
                written = tensor.written[name]
                gets_dtype = name == "dtypes" and position in plan.positions
                new = self.spelling(view, written) if gets_dtype else ""
                if name in tensor.free:
                    # A prototype must admit whatever the other files gain.
                    takes_like = plan.like in tensor.dtypes or view.format == "proto"
                    sources = [-1] if gets_dtype and takes_like and plan.dtype not in tensor.dtypes else []
                else:
                    sources = copies
                place = f"{view.path}:{tensor.line_of(name)}: {tensor.name}"
                if sources and written.obstacle:
                    raise CannError(f"{place} has a list that cannot be added to: {written.obstacle}")
                if not written.obstacle:
                    items = [new or self.text[slice(*written.items[column])] for column in sources]
                    self.append(place, written, items, "," if view.format == "ini" else ", ")

    def columns_to_copy(self, view: Definition) -> Iterator[int]:
        plan = self.plan
        lead = next((t for p, t in enumerate(view.tensors) if p in plan.positions and "dtypes" in t.columns), None)
        if lead is None or (plan.dtype in lead.dtypes and not self.insist):
            return
        lists = [
            (values, name == "dtypes" and position in plan.positions)
            for position, tensor in enumerate(view.tensors)
            for name, values in tensor.columns.items()
        ]
        present = set(zip(*(values for values, _ in lists), strict=True))
        for column, dtype in enumerate(lead.dtypes):
            new = tuple(plan.dtype if gets_dtype else values[column] for values, gets_dtype in lists)
            if dtype == plan.like and new not in present:
                present.add(new)
                yield column

    def spelling(self, view: Definition, written: WrittenList) -> str:
        """The new dtype, in the style of the list's last item."""
        last = self.text[slice(*written.items[-1])]
        if view.format == "msopgen":
            return json.dumps(spell_dtype(self.plan.dtype, "msopgen"))
        if last.startswith(("DT_", "ge::DT_")):
            return spell_dtype(self.plan.dtype, "opdef" if last.startswith("ge::") else "proto")
        return spell_dtype(self.plan.dtype, view.format)

    def append(self, place: str, written: WrittenList, items: list[str], usual_separator: str) -> None:
        """Record what a list gains, even if that is nothing, so that two users of one list must agree."""
        opening, closing = written.brackets if items else ("", "")
        separator = self.separator(written.items, usual_separator)
        added = "".join(separator + item for item in items) + closing
        for offset, text in ((written.items[0].start, opening), (written.items[-1].end, added)):
            if self.insertions.setdefault(offset, text) != text:
                raise CannError(f"{place} shares a list with a tensor or SoC that needs other items")
        self.changed |= bool(items)

    def separator(self, items: Sequence[Span], usual: str) -> str:
        """What goes before a new item: a line break if every item has its own line."""
        before = self.text[max(items[-1].start - 200, 0) : items[-1].start]
        indent = re.search(r"(\r\n|\r|\n)[ \t]*\Z", before)
        gaps = [self.text[left.end : right.start] for left, right in pairwise(items)]
        # A new line would carry off a comment that follows the last item.
        commented = re.match(r"[ \t,]*/", self.text[items[-1].end : items[-1].end + 200])
        if indent and not commented and all(re.fullmatch(r",\s*[\r\n][ \t]*", gap) for gap in gaps):
            return f",{indent[0]}"
        return next((gap for gap in reversed(gaps) if re.fullmatch(r", ?", gap)), usual)

    def add_variants(self, view: Definition) -> None:
        plan, lead = self.plan, self.plan.positions[0]
        if any(len(variant.slots) != len(view.tensors) for variant in view.variants):
            raise CannError(f"{view.place}: the variants of {view.op} differ in their tensors; fix that first")
        if plan.dtype in view.tensors[lead].dtypes and not self.insist:
            return
        led = [(variant, slot) for variant in view.variants if (slot := variant.slots[lead])]
        originals = [variant for variant, slot in led if slot.dtype == plan.like]
        originals = originals or [variant for variant, slot in led if takes_dtype(slot, plan.like)]
        choosers = self.dtype_attributes(view)
        present = {self.signature(variant, choosers, retyped=False) for variant in view.variants}
        taken = {variant.name: 1 for variant in view.variants}
        copies = []
        for variant in originals:
            if (signature := self.signature(variant, choosers, retyped=True)) not in present:
                present.add(signature)
                copies.append(self.copy(variant, choosers, taken))
        last = view.variants[-1].span
        before = self.text[view.variants[-2].span.end if view.variants[1:] else 0 : last.start]
        space = before[len(before.rstrip()) :]
        self.insertions[last.end] = "".join(f",{space}{copy}" for copy in copies)
        self.changed |= bool(copies)

    def dtype_attributes(self, view: Definition) -> set[str]:
        """The attributes whose constant is always the GE number of a tensor that gets the dtype."""
        chooses = {
            (attr.name, position)
            for attr in view.attrs
            for position in self.plan.positions
            if "type" in attr.type + attr.name.lower() or len(view.tensors[position].distinct_dtypes) > 1
        }
        for variant in view.variants:
            values = {setting.name: setting.value for setting in variant.attrs}
            numbers = [slot and DTYPES[slot.dtype].number for slot in variant.slots]
            chooses = {(name, p) for name, p in chooses if type(values.get(name)) is int and values[name] == numbers[p]}
        return {name for name, _ in chooses}

    def signature(self, variant: Variant, choosers: set[str], retyped: bool) -> tuple[object, ...]:
        slots = [
            slot and (self.plan.dtype if retyped and p in self.plan.positions else slot.dtype, slot.layout, slot.shape)
            for p, slot in enumerate(variant.slots)
        ]
        return (*slots, *(setting.value for setting in variant.attrs if setting.name not in choosers))

    def copy(self, variant: Variant, choosers: set[str], taken: dict[str, int]) -> str:
        dtype = self.plan.dtype
        slots = [slot for position in self.plan.positions if (slot := variant.slots[position])]
        words = variant.name.split("_")
        old = next((i for i, word in enumerate(words) if i and find_dtype(word) == slots[0].dtype), len(words))
        words[old : old + 1] = [dtype]
        pieces = [
            (variant.name_span, json.dumps(unused_name("_".join(words), taken))),
            *((slot.dtype_span, json.dumps(spell_dtype(dtype, "binary"))) for slot in slots),
            *((setting.value_span, str(DTYPES[dtype].number)) for setting in variant.attrs if setting.name in choosers),
        ]
        return spliced(self.text[slice(*variant.span)], pieces, variant.span.start)
