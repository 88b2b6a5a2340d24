"""A run of many rows under one set of options, as the command and the pytest plugin both make it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from opwright.backends.cpu.runtime.threads import get_num_threads
from opwright.core.errors import OpError
from opwright.tables.errors import Fault, TableError
from opwright.tables.generation.shrinker import can_shrink, shrink
from opwright.tables.golden.loading import load_golden
from opwright.tables.mapping import knowing
from opwright.tables.outcome import Outcome
from opwright.tables.reader import Record
from opwright.tables.reports.text import Run
from opwright.tables.runner import run_record
from opwright.tables.stored import REVISION
from opwright.tables.subjects.folders import Results
from opwright.tables.subjects.isolated import Isolated
from opwright.tables.trial import Settings, Subject

_DEFAULT_TIMEOUT = 60
_LONGEST_TIMEOUT = 1e6


@dataclass(frozen=True)
class Options:
    impl: str | None = None
    results: Path | None = None
    seed: int | None = None
    """By default that of the dump which `results` came from, or else 0."""
    timeout: float = _DEFAULT_TIMEOUT
    ulps: float = 0
    files: Path | None = None
    shrink: int = 3
    """How many failures to shrink."""
    modules: Sequence[str] = ()
    atol: float = 0
    definitions: Sequence[Path] = ()
    golden: str | None = None

    def check(self) -> None:
        if self.impl is not None and self.results:
            raise TableError("--impl and --results are two things to judge; give one")
        if not 0 < self.timeout <= _LONGEST_TIMEOUT:
            raise TableError(f"--timeout is {self.timeout:g}; expected seconds above 0, up to {_LONGEST_TIMEOUT:.0f}")
        if not 0 <= self.ulps < math.inf or not 0 <= self.atol < math.inf or (self.seed or 0) < 0:
            raise TableError("--ulps, --atol and --seed must be finite, and 0 or more")
        if self.files and not self.files.is_dir():
            raise TableError(f"--files: {self.files} is not a folder")

    @property
    def words(self) -> list[str]:
        given = {"impl": self.impl, "results": self.results, "ulps": self.ulps, "atol": self.atol, "files": self.files}
        given["timeout"] = self.timeout != _DEFAULT_TIMEOUT and self.timeout
        pairs = [*given.items(), *(("definition", path) for path in self.definitions), ("golden", self.golden)]
        return [word for name, value in pairs if value for word in (f"--{name}", str(value))]


@dataclass
class Session:
    settings: Settings
    run: Run
    shrinks_left: int

    def judge(self, record: Record) -> Outcome:
        outcome = run_record(record, self.settings)
        if self.shrinks_left and can_shrink(outcome):
            self.shrinks_left -= 1
            outcome.smallest = shrink(outcome, self.settings)
        return outcome


@contextmanager
def opened(options: Options, first: Record) -> Iterator[Session]:
    """Raises TableError if the run cannot start."""
    options.check()
    seed, revision = options.seed, REVISION
    subject: Subject | None = None
    with ExitStack() as stack:
        if options.definitions or options.golden:
            stack.enter_context(knowing(load_golden(first.cells["OpName"], options.definitions, options.golden).golden))
        try:
            get_num_threads()  # A bad setting would refuse calls, and so pass the rows that expect an error.
            if options.impl is not None:
                subject = stack.enter_context(closing(Isolated(options.impl, options.timeout)))
        except (OpError, Fault) as error:
            raise TableError(str(error)) from None
        if options.results:
            subject = results = Results(options.results)
            seed = results.seed_of(first) if seed is None else seed
            revision = results.revision_of(first)
        settings = Settings(
            seed or 0, subject=subject, ulps=options.ulps, atol=options.atol, files=options.files, revision=revision
        )
        # A device elsewhere cannot be asked about other rows.
        yield Session(
            settings, Run(seed or 0, options.modules, options.words), 0 if options.results else options.shrink
        )
