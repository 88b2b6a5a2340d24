"""Outcomes in words, for the terminal and for the other reports."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from opwright.core.text import printable
from opwright.tables.outcome import Outcome, Region, Timing
from opwright.tables.reader import Record

_LONGEST_SHOWN = 600


@dataclass
class Run:
    seed: int = 0
    modules: Sequence[str] = ()
    """What `--import` named, which a rerun needs too."""
    options: Sequence[str] = ()
    """The other words of the command that decide an outcome."""
    statuses: Counter[str] = field(default_factory=Counter)

    @property
    def passed(self) -> int:
        return self.statuses["passed"]

    @property
    def failed(self) -> int:
        return self.statuses.total() - self.passed

    def rerun_command(self, record: Record) -> str:
        # By line, since CaseNum may be missing, repeated or unreadable.
        table = f"./{record.table}" if str(record.table).startswith("-") else str(record.table)
        imports = [word for module in self.modules for word in ("--import", module)]
        choice = "--line", str(record.line), "--seed", str(self.seed)
        return shlex.join(["opwright", *imports, "test", table, *choice, *self.options])


class Report(Protocol):
    def add(self, outcome: Outcome) -> None: ...

    def finish(self) -> None: ...


def shown(text: str) -> str:
    return printable(text[:_LONGEST_SHOWN]) + ("..." if len(text) > _LONGEST_SHOWN else "")


def title(record: Record) -> str:
    return shown(f"{record.cells['CaseNum']} {record.cells['CaseName']}".strip() or record.cells["OpName"])


def location(record: Record) -> str:
    return f"{printable(str(record.table))}:{record.line}"


def region_text(region: Region) -> str:
    spans = ", ".join(str(first) if first == last else f"{first}:{last + 1}" for first, last in region.spans)
    return f"within [{spans}] of shape {region.shape}"


def timing_text(timing: Timing) -> str:
    return f"{timing.seconds * 1e6:.1f} us, {timing.gigabytes_per_second:.3g} GB/s"


def details(run: Run, outcome: Outcome) -> dict[str, str]:
    """What there is to say of a row that did not pass, beside its message."""
    found = {"where": region_text(outcome.region)} if outcome.region else {}
    found["row"] = shown(" ".join(outcome.record.text.split()))
    if outcome.smallest:
        found |= {"smallest": shown(outcome.smallest.record.text), "gives": shown(outcome.smallest.message)}
    return found | {"rerun": printable(run.rerun_command(outcome.record))}


def describe(run: Run, outcome: Outcome) -> str:
    """Nothing for a row that passed, unless it was timed."""
    record = outcome.record
    if outcome.passed:
        return f"TIMED {location(record)}: {title(record)}: {timing_text(outcome.timing)}" if outcome.timing else ""
    lines = "".join(f"  {label + ':':<6} {text}\n" for label, text in details(run, outcome).items())
    return f"{outcome.status.upper()} {location(record)}: {title(record)}\n  {shown(outcome.message)}\n{lines}"


def totals(run: Run, verb: str = "passed") -> str:
    others = [f"{count} {status}" for status, count in run.statuses.items() if status not in ("passed", "failed")]
    not_run = f"Not run, and counted as failed: {', '.join(others)}\n" if others else ""
    return f"{not_run}{run.passed} {verb}, {run.failed} failed"
