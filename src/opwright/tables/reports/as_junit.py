"""The JUnit XML report."""

import tempfile
from collections import Counter
from dataclasses import dataclass, field
from html import escape
from itertools import islice
from pathlib import Path
from typing import TextIO

from opwright.core.text import printable
from opwright.tables.outcome import Outcome
from opwright.tables.reports.text import Run, describe, shown, title


@dataclass
class _Suite:
    table: Path
    statuses: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0


class JunitReport:
    """A suite's tag holds its totals, so its cases wait on disk, one to a line, until those are known."""

    def __init__(self, file: TextIO, run: Run) -> None:
        self._file, self._run = file, run
        self._cases = tempfile.TemporaryFile("w+", encoding="utf-8")  # noqa: SIM115 (finish closes it)
        self._suites: list[_Suite] = []

    def add(self, outcome: Outcome) -> None:
        record = outcome.record
        if not self._suites or self._suites[-1].table != record.table:
            self._suites.append(_Suite(record.table))
        self._suites[-1].statuses[outcome.status] += 1
        self._suites[-1].seconds += outcome.seconds
        body = ""
        if not outcome.passed:
            # Never "skipped", which CI systems show as success.
            tag = "failure" if outcome.status == "failed" else "error"
            text = escape(describe(self._run, outcome)).replace("\n", "&#10;")
            body = f"{_start(tag, type=outcome.status, message=shown(outcome.message))}{text}</{tag}>"
        elif timing := outcome.timing:
            figures = {"seconds": timing.seconds, "gigabytes_per_second": timing.gigabytes_per_second}
            items = "".join(
                f"{_start('property', name=name, value=value)}</property>" for name, value in figures.items()
            )
            body = f"<properties>{items}</properties>"
        names = {"name": title(record), "classname": shown(record.cells["OpName"])}
        where = {"file": printable(str(record.table)), "line": record.line, "time": f"{outcome.seconds:.6f}"}
        self._cases.write(f"    {_start('testcase', **names, **where)}{body}</testcase>\n")

    def finish(self) -> None:
        totals = _totals(self._run.statuses, sum(suite.seconds for suite in self._suites))
        self._file.write(f'<?xml version="1.0" encoding="utf-8"?>\n{_start("testsuites", **totals)}\n')
        with self._cases as cases:
            cases.seek(0)
            for suite in self._suites:
                name = printable(str(suite.table))
                self._file.write(f"  {_start('testsuite', name=name, **_totals(suite.statuses, suite.seconds))}\n")
                self._file.writelines(islice(cases, suite.statuses.total()))
                self._file.write("  </testsuite>\n")
        self._file.write("</testsuites>\n")


def _start(tag: str, /, **attributes: object) -> str:
    return f"<{tag}" + "".join(f' {name}="{escape(str(value))}"' for name, value in attributes.items()) + ">"


def _totals(statuses: Counter[str], seconds: float) -> dict[str, object]:
    errors = statuses.total() - statuses["passed"] - statuses["failed"]
    return {"tests": statuses.total(), "failures": statuses["failed"], "errors": errors, "time": f"{seconds:.6f}"}
