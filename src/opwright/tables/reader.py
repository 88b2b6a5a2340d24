"""Splitting a table's file into records of named cells."""

import csv
import difflib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TextIO

from opwright.tables.errors import TableError

COLUMNS = (
    *("CaseNum", "CaseName", "OpName", "OpParam", "InNum", "InDType", "InFormat", "InShape"),
    *("OutNum", "OutDType", "OutFormat", "OutShape", "DataGenType", "DataGenRange", "InTensorFile", "OutTensorFile"),
    *("TestType", "TestLevel", "FromModel", "SocVersion", "ExpectedError"),
)
_REQUIRED = ("OpName", "InDType", "InShape")
_BY_KEY = {name.lower(): name for name in COLUMNS}
_SEPARATORS = "|\t,;"

_LONGEST_LINE = 1 << 20
_MOST_LINES_TO_HEADER = 100
_MOST_LINES_IN_RECORD = 20


@dataclass(frozen=True)
class Record:
    table: Path
    line: int
    text: str
    cells: dict[str, str]
    """Trimmed, by the names in COLUMNS. A column that the table lacks is blank."""
    fault: tuple[str, str] | None = None
    """The column and the problem, if the cells do not line up with the header."""

    @property
    def number(self) -> int | None:
        return whole_number(self.cells["CaseNum"])


def whole_number(cell: str) -> int | None:
    # pandas writes 4.0 in a column of integers that has a blank in it.
    match = re.fullmatch(r"(\d{1,18})(\.0+)?", cell)
    return int(match[1]) if match else None


@lru_cache(maxsize=256)
def name_key(name: str) -> str:
    """A name without the differences of case and spacing that people and programs bring in."""
    return re.sub(r"[\W_]", "", name).lower()


def slug(text: str) -> str:
    """As much of a name as is safe in a path, a command line and a spreadsheet."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text[:60]).strip("_")


def read_table(path: Path) -> Iterator[Record]:
    """The records, one at a time, so that a table may be of any length."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            records = _records(path, _lines(path, file))
            if (first := next(records, None)) is None:
                raise TableError(f"{path}: has no rows below its header")
            yield first
            yield from records
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise TableError(f"{path}: is not UTF-8 text; save it as CSV in UTF-8") from None


def _lines(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE + 1), ""), 1):
        if len(line) > _LONGEST_LINE:
            raise TableError(f"{path}:{number}: the line is over {_LONGEST_LINE} characters long")
        yield line.removesuffix("\n")


def _records(path: Path, lines: Iterator[str]) -> Iterator[Record]:
    ahead = list(islice(lines, _MOST_LINES_TO_HEADER))
    place, separator, header = _find_header(path, ahead)
    # Where lists hold the separator, a spare cell means that one was not quoted, even if the cell is blank.
    widest = len(header) if separator in ",;" else math.inf
    while not header[-1]:
        header.pop()
    names = [_BY_KEY.get(name_key(title)) for title in header]
    _check_header(f"{path}:{place + 1}", header, names)
    for above, line in enumerate(ahead[:place], 1):
        filled = [name for name, cell in zip(names, _parse([line], separator)[0], strict=False) if cell]
        if all(name in filled for name in _REQUIRED):
            raise TableError(f"{path}:{above}: is a row above the header; move line {place + 1} to the top")
    place += 1
    del ahead[:place]
    while ahead := [*ahead, *islice(lines, max(0, _MOST_LINES_IN_RECORD - len(ahead)))]:
        cells, used = _split(ahead[:_MOST_LINES_IN_RECORD], separator, len(header))
        if _is_header(cells):  # Joined tables repeat it.
            if [_BY_KEY.get(name_key(title)) for title in cells[: len(header)]] != names:
                raise TableError(f"{path}:{place + 1}: is a header with other columns; give each table its own file")
        elif any(cells):
            named = dict.fromkeys(COLUMNS, "") | {name: cell for name, cell in zip(names, cells, strict=False) if name}
            yield Record(path, place + 1, "\n".join(ahead[:used]), named, _fault(cells, header, widest))
        place += used
        del ahead[:used]


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's place, separator and titles. Lines above it are a title or notes."""
    for place, line in enumerate(lines):
        for separator in _SEPARATORS:
            titles, _ = _parse([line], separator)
            if sum(name_key(title) in _BY_KEY for title in titles) >= len(_REQUIRED) - 1:
                return place, separator, titles
    raise TableError(f"{path}: has no header; expected a line that names the columns, such as {'|'.join(_REQUIRED)}")


def _is_header(cells: list[str]) -> bool:
    # Most rows are spared the keys.
    return any(cell[-5:].lower() == "shape" for cell in cells) and {*map(name_key, _REQUIRED)} <= {
        *map(name_key, cells)
    }


def _check_header(where: str, header: list[str], names: list[str | None]) -> None:
    absent = [key for key, name in _BY_KEY.items() if name not in names]
    for title, name in zip(header, names, strict=True):
        if name and names.count(name) > 1:
            raise TableError(f"{where}: the header names {name} twice")
        # Ignoring a misspelt column would silently change what its rows test.
        if not name and (close := difflib.get_close_matches(name_key(title), absent, 1, 0.88)):
            raise TableError(f"{where}: the header has {title!r}; did you mean {_BY_KEY[close[0]]}?")
    if missing := [name for name in _REQUIRED if name not in names]:
        raise TableError(f"{where}: the header lacks {', '.join(missing)}")


def _split(lines: list[str], separator: str, width: int) -> tuple[list[str], int]:
    """The cells of the record that starts these lines, and how many lines it takes.

    A spreadsheet quotes cells, while to ATB a quote is plain text. The reading that fits the header wins,
    so a stray quote never swallows the rows after it.
    """
    cells, used = _parse(lines, separator, strict=True)
    if used == 1 and _fits(cells, width):
        return cells, 1
    plain = [[cell.strip() for cell in line.split(separator)] for line in lines[:used]]
    if _fits(cells, width) and sum(_fits(each, width) for each in plain) <= 1:
        return cells, used
    # Padding after a closing quote is not strict CSV.
    cells, _ = _parse(lines[:1], separator)
    return cells if cells and (_fits(cells, width) or not _fits(plain[0], width)) else plain[0], 1


def _parse(lines: list[str], separator: str, strict: bool = False) -> tuple[list[str], int]:
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        return [cell.strip() for cell in next(reader)], reader.line_num
    except csv.Error:
        return [], 1


def _fits(cells: list[str], width: int) -> bool:
    return len(cells) >= width and not any(cells[width:])


def _fault(cells: list[str], header: list[str], widest: float) -> tuple[str, str] | None:
    if _fits(cells, len(header)) and len(cells) <= widest:
        return None
    counts = f"the row has {len(cells)} cells and the header {len(header)}"
    if len(cells) < len(header):
        return header[len(cells)], f"is missing: {counts}"
    return header[-1], f"is not the last cell: {counts}; quote a cell that holds the separator"
