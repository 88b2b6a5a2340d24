"""Findings about a file, and the error for a request that cannot be met."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from opwright.core.text import printable

Severity = Literal["error", "warning"]


class CannError(ValueError):
    """A request was refused, and no file was changed."""


@dataclass(frozen=True, order=True)
class Diagnostic:
    path: Path
    line: int
    severity: Severity
    rule: str
    message: str
    op: str = ""

    @property
    def text(self) -> str:
        return f"{self.op}: {self.message}" if self.op else self.message

    def __str__(self) -> str:
        return printable(f"{self.path}:{self.line}: {self.severity}: {self.text} [{self.rule}]")


def errors_in(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]


@lru_cache(maxsize=1024)
def misspelling_of(word: str, known: tuple[str, ...]) -> str | None:
    """The known word that this one is a slip for. A longer or shorter relative, such as `ori_format`, is none."""
    typed = word.lower().replace("_", "")
    for name in () if word in known else known:
        meant = name.lower().replace("_", "")
        if abs(len(typed) - len(meant)) <= 1 and (
            sorted(typed) == sorted(meant) or difflib.SequenceMatcher(None, typed, meant).ratio() >= 0.8
        ):
            return name
    return None


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    by_lower_case = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:80].lower(), by_lower_case, n=1)
    return f"; did you mean {by_lower_case[close[0]]}?" if close else ""
