"""What `--definition` and `--golden` name."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opwright.cann.columns import combinations, views
from opwright.cann.diagnostics import CannError, suggestion
from opwright.cann.formats import msopst
from opwright.cann.model import FULLEST_FIRST, Definition
from opwright.cann.reading import MAX_FILE_BYTES, read
from opwright.core.dtypes import BY_NAME
from opwright.tables.errors import TableError
from opwright.tables.golden.operator import Column, Golden
from opwright.tables.reader import name_key
from opwright.tables.subjects.worker import load

PLAIN_LAYOUTS = ("ND", "NCHW", "NHWC", "HWCN", "NCDHW", "NDHWC", "DHWCN", "NCL")
"""The others are tiled: their sizes are not free, and a NumPy function would have to undo the tiles."""


@dataclass(frozen=True)
class Loaded:
    golden: Golden
    cases: Sequence[msopst.Case]
    lists_all_dtypes: bool
    """Cases show only some of them."""
    notes: Sequence[str]


def load_golden(name: str, paths: Sequence[Path], target: str | None) -> Loaded:
    """Raises TableError."""
    if not paths or not target:
        raise TableError("--definition and --golden go together; give both")
    try:
        definitions, cases, notes = _read(name, paths)
        forms = [view for each in definitions for view in views(each)] or [msopst.definition_of(cases)]
        columns = _columns(forms, notes)
    except CannError as error:
        raise TableError(str(error).replace(":\n", ": ").replace("\n", "; ")) from None
    return Loaded(Golden(forms[0], columns, _function(target, forms[0])), cases, bool(definitions), notes)


def _read(name: str, paths: Sequence[Path]) -> tuple[list[Definition], list[msopst.Case], list[str]]:
    """The operator's definitions in the format that says the most, and its cases."""
    cases, notes, others = list[msopst.Case](), list[str](), []
    for path in paths:
        if msopst.holds_cases(path, text := _text_of(path)):
            found, remarks = msopst.read_cases(path, text)
            cases, notes = cases + found, notes + remarks
        else:
            others.append(path)
    reading = read(*others)
    known = [*(each.op for each in reading.definitions), *(case.op for case in cases)]
    op = next((each for each in known if name_key(each) == name_key(name)), name)
    cases = [case for case in cases if case.op == op]
    if not reading.errors(op) and not any(each.op == op for each in reading.definitions):
        if not cases:
            places = ", ".join(map(str, paths))
            raise CannError("\n".join([*notes, f"{places}: found no definition of {name}{suggestion(name, known)}"]))
        return [], cases, notes
    found_all = reading.usable(op)
    fullest = min((each.format for each in found_all), key=FULLEST_FIRST.index)
    return [each for each in found_all if each.format == fullest], cases, notes


def _text_of(path: Path) -> str:
    """Nothing for a folder or an unreadable file, which are for `read` to deal with."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            return path.read_text(encoding="utf-8", errors="surrogateescape")
    return ""


def _columns(forms: Sequence[Definition], notes: list[str]) -> list[Column]:
    """A column for each combination of dtypes, in ND if it has that."""
    first = forms[0]
    place, count = f"{first.place}: {first.op}", len(first.inputs)
    if not first.inputs or not first.outputs:
        raise CannError(f"{place} has no {'outputs' if first.inputs else 'inputs'}, so a table cannot call it")
    if len({tensor.name for tensor in first.inputs}) < count:
        raise CannError(f"{place} has two inputs of one name")
    columns, left_out = dict[Any, Column](), dict[str, None]()
    for form in forms:
        if (len(form.inputs), len(form.outputs)) != (count, len(first.outputs)):
            raise CannError(f"{place} has other tensors at {form.place}; name the one file that you mean")
        for picks in combinations(form):
            layouts = tuple(pick.layout or "ND" for pick in picks)
            needed = [pick for pick, tensor in zip(picks, form.tensors, strict=True) if tensor.presence != "optional"]
            obstacles = [pick.dtype or "no dtype" for pick in needed if pick.dtype not in BY_NAME]
            obstacles += [layout for layout in layouts if layout not in PLAIN_LAYOUTS]
            left_out |= dict.fromkeys(obstacles)
            dtypes = tuple(BY_NAME.get(pick.dtype) for pick in picks)
            if not obstacles and (dtypes not in columns or set(layouts) == {"ND"}):
                columns[dtypes] = Column(dtypes[:count], dtypes[count:], layouts)
    if not columns:
        raise CannError(f"{place} has only combinations that a table cannot hold: {', '.join(left_out)}")
    if left_out:
        notes.append(f"combinations with {', '.join(left_out)} are left out")
    return list(columns.values())


def _function(target: str, definition: Definition) -> Callable[..., Any]:
    if not all(target.rpartition(":")):
        raise TableError(f"--golden: {target!r} is not file.py:function or module:function")
    sys.path.append(str(Path.cwd()))
    try:
        with redirect_stdout(sys.stderr):
            function = load(target)
    except (Exception, SystemExit) as error:
        raise TableError(f"cannot load {target}: {type(error).__name__}: {error}") from None
    inputs, attributes = [each.name for each in definition.inputs], [each.name for each in definition.attrs]
    try:
        with suppress(ValueError):  # Some of NumPy's own functions have no signature.
            inspect.signature(function).bind(*inputs, **dict.fromkeys(attributes))
    except TypeError as error:
        wanted = ", ".join([*inputs, *["*"] * bool(attributes), *attributes])
        raise TableError(f"{target} cannot be called as {definition.op}({wanted}): {error}") from None
    return function
