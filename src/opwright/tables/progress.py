"""Showing how far a run has come, on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence

from opwright.tables.reader import Record

_SECONDS_BETWEEN_LOG_LINES = 5


def with_progress(records: Sequence[Record]) -> Iterator[Record]:
    """The records, with a bar on a terminal and an occasional line in a log."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = *Progress.get_default_columns(), MofNCompleteColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            yield from bar.track(records, description="Rows")
        return
    due = 0.0
    for done, record in enumerate(records):
        if time.monotonic() >= due:
            print(f"Running row {done + 1} of {len(records)}", file=sys.stderr)
            due = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
        yield record
