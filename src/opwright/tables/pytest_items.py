"""The pytest plugin's tables and rows."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest

from opwright.tables.errors import TableError
from opwright.tables.reader import Record, read_table, slug
from opwright.tables.reports.text import describe, title
from opwright.tables.session import Options, Session, opened


@dataclass
class _Shared:
    """One worker serves all of a run's tables. It starts with the first row, so that collecting costs nothing."""

    session: Session | None = None


_SHARED = pytest.StashKey[_Shared]()


def _session(config: pytest.Config, first: Record) -> Session:
    shared = config.stash.setdefault(_SHARED, _Shared())
    if shared.session is None:
        names = "impl", "results", "seed", "timeout", "ulps", "atol", "files", "definitions", "golden"
        modules = config.getini("opwright_imports")
        options = Options(**{name: config.getoption(f"opwright_{name}") for name in names}, modules=modules)
        stack = ExitStack()
        config.add_cleanup(stack.close)
        try:
            for module in modules:
                import_module(module)
            shared.session = stack.enter_context(opened(options, first))
        except (TableError, ImportError) as error:
            pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
    return shared.session


class TableFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            for record in read_table(self.path):
                # By line, since the other labels may be missing or repeated.
                name = f"line{record.line}-{slug(record.cells['CaseName'] or record.cells['OpName'])}"
                yield TableRow.from_parent(self, name=name, record=record)
        except TableError as error:
            raise self.CollectError(str(error)) from None


class TableRow(pytest.Item):
    def __init__(self, *, record: Record, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.record = record
        self.extra_keyword_matches.add(slug(record.cells["OpName"]))

    def runtest(self) -> None:
        session = _session(self.config, self.record)
        outcome = session.judge(self.record)
        if timing := outcome.timing:
            self.user_properties += [("seconds", timing.seconds), ("gigabytes_per_second", timing.gigabytes_per_second)]
        if not outcome.passed:
            pytest.fail(describe(session.run, outcome), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.record.line - 1, title(self.record)
