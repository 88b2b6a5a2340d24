"""A file's text, and what its reader finds wrong with it."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import cast, get_args

from opwright.cann import vocabulary
from opwright.cann.diagnostics import Diagnostic, Severity, misspelling_of, suggestion
from opwright.cann.model import Format, Presence, Span, WrittenList

MAX_NESTING = 64
# Finding a close spelling is slow, and past this many findings nobody reads it.
_MOST_SUGGESTIONS = 200


class Unreadable(Exception):
    """A definition cannot be understood. The rest of its file may still be."""

    def __init__(self, offset: int, message: str) -> None:
        super().__init__(message)
        self.offset = offset


def too_deep(offset: int) -> Unreadable:
    return Unreadable(offset, f"nested more than {MAX_NESTING} deep, which is the limit")


class Source:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        # Offsets must hold for the original text, so a byte-order mark is blanked, not removed.
        self.text = text.replace("\ufeff", " ", 1) if text.startswith("\ufeff") else text
        self.diagnostics: dict[Diagnostic, None] = {}
        self.op = ""
        self._hints = 0

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(r"\r\n?|\n", self.text))]

    def line(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def written(self, items: list[Span], obstacle: str = "") -> WrittenList:
        return WrittenList(tuple(items), obstacle, line=self.line(items[0].start) if items else 0)

    def report(self, offset: int, severity: Severity, rule: str, message: str) -> None:
        self.diagnostics[Diagnostic(self.path, self.line(offset), severity, rule, message, self.op)] = None

    @contextmanager
    def reading(self, op: str = "") -> Iterator[None]:
        """Name the operator in what is reported, and carry on after the block if it is unreadable."""
        self.op = op
        try:
            yield
        except Unreadable as error:
            self.report(error.offset, "error", "unreadable", str(error))
        self.op = ""

    def _hint(self, word: str, known: Iterable[str]) -> str:
        self._hints += 1
        return suggestion(word, known) if self._hints <= _MOST_SUGGESTIONS else ""

    def key(self, word: str, offset: int, known: tuple[str, ...], written: str = "") -> None:
        """Unknown keys and methods are kept, so a misspelt one would silently drop what it says."""
        if meant := misspelling_of(word, known):
            self.report(offset, "error", "unknown-key", f"unknown key {written or word!r}; did you mean {meant}?")

    def dtype(self, word: str, offset: int, file_format: Format) -> str:
        name = vocabulary.find_dtype(word)
        if name is None:
            known = [vocabulary.spell_dtype(each, file_format) for each in vocabulary.DTYPES]
            if file_format == "proto":
                known += vocabulary.PROTO_TYPE_SETS
            self.report(offset, "error", "unknown-dtype", f"unknown dtype {word!r}{self._hint(word, known)}")
            return word
        constant = vocabulary.DTYPES[name].constant
        if file_format in ("proto", "opdef") and word.rpartition("::")[2] != constant:
            # The compiler never evaluates a prototype's types, so there an alias builds.
            severity: Severity = "warning" if file_format == "proto" else "error"
            self.report(offset, severity, "dtype-alias", f"{word} is not in GE's DataType enum; write {constant}")
        return name

    def layout(self, word: str, offset: int) -> str:
        name = vocabulary.find_layout(word)
        if name is None:
            hint = self._hint(word.rpartition("FORMAT_")[2], vocabulary.LAYOUT_SPELLINGS.values())
            self.report(offset, "error", "unknown-format", f"unknown format {word!r}{hint}")
        return name or word

    def attribute_type(self, word: str, offset: int) -> str:
        name = vocabulary.find_attribute_type(word)
        if name is None:
            hint = self._hint(word, vocabulary.ATTRIBUTE_TYPES)
            self.report(offset, "error", "unknown-attribute-type", f"unknown attribute type {word!r}{hint}")
        return name or word


def read_presence(word: str, offset: int) -> Presence:
    name = word.rpartition("::")[2].lower()
    if name not in get_args(Presence):
        raise Unreadable(offset, f"{word!r} is not required, optional or dynamic")
    return cast(Presence, name)
