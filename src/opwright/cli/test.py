"""`opwright test`: run ATB test tables."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

Repeated = list[str] | None


def test(
    context: typer.Context,
    tables: Annotated[list[Path], typer.Argument(metavar="TABLE", help="Test tables in ATB's CSV format.")],
    case: Annotated[Repeated, typer.Option(metavar="LIST", help="Only these CaseNums, such as 3,10-20.")] = None,
    line: Annotated[Repeated, typer.Option(metavar="LIST", help="Only the rows that start on these lines.")] = None,
    name: Annotated[Repeated, typer.Option(metavar="GLOB", help="Only rows whose CaseName matches.")] = None,
    op: Annotated[Repeated, typer.Option(metavar="GLOB", help="Only rows whose OpName matches.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the generated data.")] = 0,
    json: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JSON report.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a JUnit XML report.")] = None,
) -> None:
    """Run test tables through the kernels and judge every element of every result.

    Exits with 0 if all rows passed, 1 if any did not, and 2 if a table cannot be read.
    """
    from opwright.backends.cpu.threads import get_num_threads
    from opwright.core.errors import OpError
    from opwright.tables import reports
    from opwright.tables.errors import TableError
    from opwright.tables.memory import available_memory
    from opwright.tables.progress import with_progress
    from opwright.tables.reader import read_table
    from opwright.tables.runner import run_record
    from opwright.tables.selection import Selection

    selection = Selection(_ranges("--case", case), _ranges("--line", line), name or [], op or [])
    try:
        get_num_threads()  # A bad setting would refuse calls, and so pass the rows that expect an error.
        records = [record for table in tables for record in read_table(table) if selection.admits(record)]
    except (TableError, OpError) as error:
        _stop(str(error))
    if not records:
        _stop("no row matches the selection")
    _prepare_reports([path for path in (json, junit) if path], tables)

    memory = available_memory()
    outcomes = [run_record(record, seed, memory) for record in with_progress(records)]
    run = reports.Run(outcomes, seed, context.find_root().params.get("modules") or ())
    for text in reports.text_report(run):
        typer.echo(text)
    for path, render in ((json, reports.json_report), (junit, reports.junit_report)):
        if path:
            _write(path, render(run))
    raise typer.Exit(1 if run.failures else 0)


def _ranges(option: str, lists: Repeated) -> list[range]:
    from opwright.tables.selection import parse_ranges

    try:
        return parse_ranges(",".join(lists)) if lists else []
    except ValueError as error:
        _stop(f"{option}: {error}")


def _prepare_reports(paths: list[Path], tables: list[Path]) -> None:
    """Find a bad path before the run, and leave no earlier report to be taken for this run's."""
    try:
        for path in paths:
            # In `--json a.csv b.csv`, a.csv is most likely a table, though not one of this run.
            if path.suffix.lower() in (".csv", ".tsv") or (path.exists() and any(map(path.samefile, tables))):
                _stop(f"{path}: a report there could overwrite a table; give it a name such as report.json")
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            _write(path, "")
        if len(paths) == 2 and paths[0].samefile(paths[1]):
            _stop("--json and --junit name the same file")
    except OSError as error:
        _stop(f"{error.filename}: cannot write the report: {error.strerror}")


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        _stop(f"{path}: cannot write the report: {error.strerror}")


def _stop(message: str) -> NoReturn:
    from opwright.tables.reports import printable

    typer.echo(f"error: {printable(message)}", err=True)
    raise typer.Exit(2)
