"""Finds definitions in files and folders by their content."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from opwright.cann.diagnostics import CannError, Diagnostic, Severity, errors_in, suggestion
from opwright.cann.formats import binary, ini, msopgen, msopst, opdef_reader, proto
from opwright.cann.missing_lists import missing_lists
from opwright.cann.model import Definition
from opwright.cann.source import Source

MAX_FILE_BYTES = 16 << 20

StrPath = str | os.PathLike[str]
_Reader = Callable[[Source], Iterator[Definition]]

# Prose, scripts and backups quote definitions without being any. They are read only when named.
_QUOTING = re.compile(r"(\.(md|rst|html?|ipynb|py|sh|cmake|log|patch|diff|orig|rej|bak|sarif)|~)$", re.IGNORECASE)
_SOURCE_SUFFIXES = (".h", ".hpp", ".cc", ".cpp", ".json", ".ini")
_INI_KEY = re.compile(rf"(?:^|[\r\n])[ \t]*+{ini.OPERATOR_KEY.pattern}")
_INI_START = re.compile(r"(?:\s++|[;#][^\r\n]*+)*+\[[^\]{\"]")
_MARKERS: dict[_Reader, tuple[str, ...]] = {
    proto.read: ("REG_OP", ".OP_END_FACTORY_REG"),
    opdef_reader.read: ("OpDef", "OP_ADD"),
}


@dataclass
class Reading:
    definitions: list[Definition] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    texts: dict[Path, str] = field(default_factory=dict, repr=False)
    """The exact text of each file that holds a definition."""

    def add(self, path: Path, text: str) -> None:
        source = Source(path, text)
        for reader in _readers(source):
            found = list(reader(source))
            self.definitions += found
            self.texts[path] = text
            misspelt = {each.op for each in source.diagnostics if each.rule == "unknown-key"}
            findings = (finding for each in found if each.op not in misspelt for finding in missing_lists(each))
            source.diagnostics.update(dict.fromkeys(findings))
        self.diagnostics += source.diagnostics

    def errors(self, op: str | None = None) -> list[Diagnostic]:
        """The errors, or those that may concern one operator."""
        return [
            error
            for error in errors_in(self.diagnostics)
            if op is None or op == error.op or (not error.op and op in self.texts.get(error.path, op))
        ]

    def usable(self, op: str | None = None) -> list[Definition]:
        """The definitions, or those of one operator. Raises CannError unless they were all read without an error."""
        found = [definition for definition in self.definitions if op in (None, definition.op)]
        if errors := self.errors(op):
            raise CannError("\n".join(["these errors must be fixed first:", *map(str, errors)]))
        if not found:
            hint = f" of {op}{suggestion(op, (each.op for each in self.definitions))}" if op else ""
            raise CannError(f"found no definition{hint}")
        return found


def _readers(source: Source) -> list[_Reader]:
    text, suffix = source.text, source.path.suffix.lower()
    if suffix == ".json" or re.match(r'\s*+(\[\s*+)?\{\s*+"', text):
        has_variants = '"op_list"' in text or ('"op_type"' in text and '"bin_filename"' in text)
        # The name counts as well, so that a config which is cut short is not passed over.
        if has_variants or source.path.name.endswith("_binary.json"):
            return [binary.read]
        describes = not msopst.holds_cases(source.path, text)
        return [msopgen.read] if describes and ('"input_desc"' in text or '"output_desc"' in text) else []
    if (suffix == ".ini" or _INI_START.match(text)) and _INI_KEY.search(text):
        return [ini.read]
    return [reader for reader, markers in _MARKERS.items() if any(marker in text for marker in markers)]


def read_text(text: str, path: StrPath = "<text>") -> Reading:
    """The definitions in some text."""
    reading = Reading()
    reading.add(Path(path), text)
    return reading


def read(*paths: StrPath) -> Reading:
    """The definitions in these files and folders, and what was wrong with them. Bad input never raises."""
    reading = Reading()

    def report(path: StrPath, message: str, severity: Severity = "error") -> None:
        reading.diagnostics.append(Diagnostic(Path(path), 1, severity, "unreadable", message))

    seen = set()
    for named in map(Path, paths):
        for path in _files(named, lambda error: report(error.filename, str(error.strerror))):
            if (real := os.path.realpath(path)) in seen:
                continue
            seen.add(real)
            try:
                with path.open("rb") as file:
                    data = file.read(MAX_FILE_BYTES + 1)
            except OSError as error:
                report(path, str(error.strerror))
                continue
            expected = path is named or path.suffix in _SOURCE_SUFFIXES
            if b"\0" in data:
                if expected:
                    report(
                        path, "the file is not UTF-8 text; save it as UTF-8", "error" if path is named else "warning"
                    )
            elif len(data) <= MAX_FILE_BYTES:
                # Bytes that are not UTF-8, as in a GBK comment, survive an edit this way.
                reading.add(path, data.decode("utf-8", "surrogateescape"))
            elif expected:
                message = f"the file is larger than {MAX_FILE_BYTES >> 20} MiB, which is the limit"
                report(path, message, "error" if path is named or path.suffix != ".json" else "warning")
    return reading


def _files(path: Path, on_error: Callable[[OSError], None]) -> Iterable[Path]:
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        yield path
        return
    for folder, folders, names in os.walk(path, onerror=on_error):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(folder, name) for name in sorted(names) if not (name.startswith(".") or _QUOTING.search(name)))
        yield from filter(os.path.isfile, files)
