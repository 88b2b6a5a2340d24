"""Changes to files: shown as a diff, and saved all together or not at all."""

import os
import re
import shutil
import tempfile
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from opwright.cann.diagnostics import CannError
from opwright.cann.model import Span

_CONTEXT = 3


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def spliced(text: str, pieces: Iterable[tuple[Span, str]], origin: int = 0) -> str:
    """Text that starts at offset `origin`, with each span replaced."""
    parts, done = [], 0
    for (start, end), piece in sorted(pieces):
        parts += [text[done : start - origin], piece]
        done = end - origin
    return "".join(parts) + text[done:]


def _lines(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


@dataclass(frozen=True)
class Change:
    """Text to insert into a file. Nothing is ever removed, so every other byte stays."""

    path: Path
    old: str
    insertions: Mapping[int, str]

    @property
    def new(self) -> str:
        return spliced(self.old, ((Span(offset, offset), text) for offset, text in self.insertions.items()))

    @property
    def diff(self) -> str:
        # The changed lines are known, and difflib would take quadratic time to find them in repetitive JSON.
        lines = _lines(self.old)
        starts = [0, *accumulate(map(len, lines[:-1]))]
        by_line = defaultdict(list)
        for offset, text in sorted(self.insertions.items()):
            by_line[bisect_right(starts, offset) - 1].append((Span(offset, offset), text))
        hunks: list[list[int]] = []
        for number in by_line:
            if not hunks or number - hunks[-1][-1] > 2 * _CONTEXT:
                hunks.append([])
            hunks[-1].append(number)
        output, growth = [f"--- {self.path}\n+++ {self.path}\n"], 0
        for hunk in hunks:
            shown = range(max(hunk[0] - _CONTEXT, 0), min(hunk[-1] + _CONTEXT + 1, len(lines)))
            body = [row for n in shown for row in _rows(lines[n], spliced(lines[n], by_line.get(n, []), starts[n]))]
            count = sum(row[0] != "-" for row in body)
            output.append(f"@@ -{shown[0] + 1},{len(shown)} +{shown[0] + 1 + growth},{count} @@\n")
            output += [row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n" for row in body]
            growth += count - len(shown)
        return "".join(output)


def _rows(old: str, new: str) -> Iterator[str]:
    *added, last = _lines(new)
    if last != old:
        yield f"-{old}"
    yield from (f"+{line}" for line in added)
    yield f"{' ' if last == old else '+'}{last}"


def apply(changes: Iterable[Change]) -> None:
    """Save the changes. Raises CannError, with every file as it was, if any cannot be saved."""
    changes = list(changes)
    _save({change.path: change.new for change in changes}, {change.path: change.old for change in changes})


def create(files: Mapping[Path, str], *, overwrite: bool = False) -> None:
    """Save new files. One that exists with other content is refused, unless `overwrite` is set."""
    _save(files, None if overwrite else files)


def _save(files: Mapping[Path, str], expected: Mapping[Path, str] | None) -> None:
    before: dict[Path, bytes | None] = {}
    staged: dict[Path, Path] = {}
    replaced = []
    try:
        for path, text in files.items():
            target = Path(os.path.realpath(path))
            if target.exists() and not (target.is_file() and target.stat().st_mode & 0o222):
                raise CannError(f"{path} is read-only or not a plain file")
            before[target] = target.read_bytes() if target.exists() else None
            if expected is not None and before[target] not in (None, encode(expected[path])):
                fault = "exists and differs; --force replaces it" if expected is files else "changed since it was read"
                raise CannError(f"{path} {fault}")
            staged[target] = _stage(target, encode(text))
        for target, temporary in staged.items():
            temporary.replace(target)
            replaced.append(target)
    except BaseException as error:
        for done in replaced:
            if (content := before[done]) is None:
                done.unlink()
            else:
                done.write_bytes(content)
        if isinstance(error, OSError):
            raise CannError(f"cannot write {target}: {error.strerror}") from None
        raise
    finally:
        for temporary in staged.values():
            shutil.rmtree(temporary.parent)


def _stage(target: Path, content: bytes) -> Path:
    """A file beside the target, ready to take its place. A folder of its own lets it have the usual mode."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = Path(tempfile.mkdtemp(prefix=".opwright-", dir=target.parent), target.name)
    try:
        temporary.write_bytes(content)
        if target.exists():
            shutil.copymode(target, temporary)
    except OSError:
        shutil.rmtree(temporary.parent)
        raise
    return temporary
