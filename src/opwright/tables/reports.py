"""The outcomes of a run as text, JSON and JUnit XML."""

import itertools
import json
import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any
from xml.etree import ElementTree

from opwright.tables.reader import Record
from opwright.tables.runner import Outcome

_LONGEST_SHOWN = 600


@dataclass(frozen=True)
class Run:
    outcomes: Sequence[Outcome]
    seed: int
    modules: Sequence[str] = ()
    """What `--import` named, which a rerun needs too."""

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.passed]

    def rerun_command(self, record: Record) -> str:
        # By line, since CaseNum may be missing, repeated or unreadable.
        table = f"./{record.table}" if str(record.table).startswith("-") else str(record.table)
        imports = [word for module in self.modules for word in ("--import", module)]
        return shlex.join(["opwright", *imports, "test", table, "--line", str(record.line), "--seed", str(self.seed)])


def printable(text: str) -> str:
    """Text with its control characters spelt out: a terminal would obey them, and XML cannot hold them."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _shown(text: str) -> str:
    return printable(text[:_LONGEST_SHOWN]) + ("..." if len(text) > _LONGEST_SHOWN else "")


def _title(record: Record) -> str:
    return _shown(f"{record.cells['CaseNum']} {record.cells['CaseName']}".strip() or record.cells["OpName"])


def _describe(run: Run, outcome: Outcome) -> str:
    record = outcome.record
    return (
        f"{outcome.status.upper()} {printable(str(record.table))}:{record.line}: {_title(record)}\n"
        f"  {_shown(outcome.message)}\n"
        f"  row:   {_shown(' '.join(record.text.split()))}\n"
        f"  rerun: {printable(run.rerun_command(record))}\n"
    )


def text_report(run: Run) -> Iterator[str]:
    failures = run.failures
    yield from (_describe(run, outcome) for outcome in failures)
    if not_run := Counter(outcome.status for outcome in failures if outcome.status != "failed"):
        yield "Not run, and counted as failed: " + ", ".join(f"{count} {status}" for status, count in not_run.items())
    yield f"{len(run.outcomes) - len(failures)} passed, {len(failures)} failed"


def json_report(run: Run) -> str:
    rows = [
        {
            "table": str(outcome.record.table),
            "line": outcome.record.line,
            "case": outcome.record.cells["CaseNum"],
            "name": outcome.record.cells["CaseName"],
            "operator": outcome.record.cells["OpName"],
            "status": outcome.status,
            "message": outcome.message,
            "mismatch": outcome.mismatch and {k: _json_value(v) for k, v in asdict(outcome.mismatch).items()},
            "seconds": round(outcome.seconds, 6),
            "rerun": run.rerun_command(outcome.record),
        }
        for outcome in run.outcomes
    ]
    failed = len(run.failures)
    return json.dumps({"passed": len(rows) - failed, "failed": failed, "seed": run.seed, "rows": rows}, indent=1) + "\n"


def _json_value(value: Any) -> Any:
    """JSON has no NaN, infinity or complex number."""
    return (
        str(value) if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)) else value
    )


def junit_report(run: Run) -> str:
    root = ElementTree.Element("testsuites", _junit_totals(run.outcomes))
    for table, group in itertools.groupby(run.outcomes, lambda outcome: printable(str(outcome.record.table))):
        outcomes = list(group)
        suite = ElementTree.SubElement(root, "testsuite", _junit_totals(outcomes), name=table)
        for outcome in outcomes:
            record = outcome.record
            where = {"file": table, "line": str(record.line), "time": f"{outcome.seconds:.6f}"}
            names = {"name": _title(record), "classname": _shown(record.cells["OpName"])}
            case = ElementTree.SubElement(suite, "testcase", names | where)
            if not outcome.passed:
                # Never "skipped", which CI systems show as success.
                tag = "failure" if outcome.status == "failed" else "error"
                fault = ElementTree.SubElement(case, tag, type=outcome.status, message=_shown(outcome.message))
                fault.text = _describe(run, outcome)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _junit_totals(outcomes: Sequence[Outcome]) -> dict[str, str]:
    statuses = Counter(outcome.status for outcome in outcomes)
    return {
        "tests": str(len(outcomes)),
        "failures": str(statuses["failed"]),
        "errors": str(len(outcomes) - statuses["passed"] - statuses["failed"]),
        "time": f"{sum(outcome.seconds for outcome in outcomes):.6f}",
    }
