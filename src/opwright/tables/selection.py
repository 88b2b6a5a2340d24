"""Choosing which records to run."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from opwright.tables.reader import Record


def parse_ranges(text: str) -> list[range]:
    """The numbers in a list such as "3,10-20"."""
    ranges = []
    for item in text.split(","):
        match = re.fullmatch(r" *([0-9]{1,18})(?:-([0-9]{1,18}))? *", item)
        numbers = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not numbers:
            raise ValueError(f"{item!r} is not a number or a rising range; expected a list such as 3,10-20")
        ranges.append(numbers)
    return ranges


@dataclass(frozen=True)
class Selection:
    """A record must meet every criterion that is given, and any one entry of each."""

    cases: list[range]
    lines: list[range]
    names: list[str]
    operators: list[str]

    def admits(self, record: Record) -> bool:
        return (
            _within(record.number, self.cases)
            and _within(record.line, self.lines)
            and _matches(record.cells["CaseName"], self.names)
            and _matches(record.cells["OpName"], self.operators)
        )


def _within(number: int | None, ranges: list[range]) -> bool:
    return not ranges or (number is not None and any(number in each for each in ranges))


def _matches(text: str, patterns: list[str]) -> bool:
    text = text.lower()
    return not patterns or any(text == each or fnmatchcase(text, each) for each in map(str.lower, patterns))
