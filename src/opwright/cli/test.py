"""`opwright test`: run ATB test tables."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from opwright.core.text import printable

if TYPE_CHECKING:
    from opwright.tables.outcome import Outcome
    from opwright.tables.reader import Record
    from opwright.tables.reports.text import Report, Run

Repeated = list[str] | None
Place = Path | None
_ROWS, _KERNELS, _REPORTS = "Which rows", "Whose kernels", "Reports"


def option(metavar: str, panel: str | None, text: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, rich_help_panel=panel, help=text, **limits)


DEFINED = "An operator that is not declared"
Definitions = Annotated[list[Path] | None, option("FILE", DEFINED, "Its CANN definition, or its cases for msopst.")]
GoldenName = Annotated[str | None, option("FILE.py:FUNCTION", DEFINED, "Its answers: function(*inputs, **attributes).")]


def test(
    context: typer.Context,
    tables: Annotated[list[Path], typer.Argument(metavar="TABLE", help="Test tables in ATB's CSV format.")],
    seed: Annotated[int | None, option("N", None, "The seed of the generated data: 0, or the dump's.", min=0)] = None,
    ulps: Annotated[float, option("N", None, "Allow computed floats this many more units in the last place.")] = 0,
    atol: Annotated[float, option("X", None, "Allow computed floats, and integers, this much absolute error.")] = 0,
    files: Annotated[Place, option("DIR", None, "The folder of the tensor files, if not the table's.")] = None,
    shrink: Annotated[int, option("N", None, "Find the smallest failing row for this many failures.", min=0)] = 3,
    case: Annotated[Repeated, option("LIST", _ROWS, "Only these CaseNums, such as 3,10-20.")] = None,
    line: Annotated[Repeated, option("LIST", _ROWS, "Only the rows that start on these lines.")] = None,
    name: Annotated[Repeated, option("GLOB", _ROWS, "Only rows whose CaseName matches.")] = None,
    op: Annotated[Repeated, option("GLOB", _ROWS, "Only rows whose OpName matches.")] = None,
    impl: Annotated[str | None, option("MODULE:FUNCTION", _KERNELS, "Judge function(op, params, inputs).")] = None,
    timeout: Annotated[float, option("SECONDS", _KERNELS, "The longest that one call of it may take.")] = 60,
    dump: Annotated[Place, option("DIR", _KERNELS, "Run nothing: write the inputs and expected outputs.")] = None,
    results: Annotated[Place, option("DIR", _KERNELS, "Judge the outputs that a device made of a dump.")] = None,
    definition: Definitions = None,
    golden: GoldenName = None,
    json: Annotated[Place, option("FILE", _REPORTS, "Write a JSON report.")] = None,
    junit: Annotated[Place, option("FILE", _REPORTS, "Write a JUnit XML report.")] = None,
    html: Annotated[Place, option("FILE", _REPORTS, "Write an HTML page.")] = None,
    smallest: Annotated[Place, option("FILE", _REPORTS, "Write the smallest failing rows as a table.")] = None,
) -> None:
    """Run test tables through our kernels or yours, and judge every element of every result.

    Exits with 0 if all rows passed, 1 if any did not, and 2 if the run cannot be made.
    """
    from opwright.tables.errors import TableError
    from opwright.tables.reports.text import totals
    from opwright.tables.runner import with_trial
    from opwright.tables.selection import Selection, selected_records
    from opwright.tables.session import Options, opened
    from opwright.tables.subjects.folders import dumping, require_distinct_folders

    selection = Selection(_ranges("--case", case), _ranges("--line", line), name or [], op or [])
    modules = context.find_root().params.get("modules") or ()
    wanted = {"json": json, "junit": junit, "html": html, "smallest": smallest}
    paths = {kind: path for kind, path in wanted.items() if path}
    if dump and (impl or results or paths):
        stop("--dump judges nothing, so it takes no --impl, --results or report")
    if golden and not (impl or results or dump):
        stop("--golden only gives the answers; say whose kernels to judge with --impl, --results or --dump")
    try:
        with ExitStack() as stack:
            if dump or results:
                require_distinct_folders(tables)
            count, records = stack.enter_context(selected_records(tables, selection))
            if not count:
                stop("no row matches the selection")
            _check_reports(paths, tables)
            first = next(records)
            options = Options(
                impl, results, seed, timeout, ulps, files, shrink, modules, atol, definition or (), golden
            )
            session = stack.enter_context(opened(options, first))
            handle: Callable[[Record], Outcome] = session.judge
            if dump:
                handle = partial(with_trial, settings=session.settings, use=stack.enter_context(dumping(dump)).add)
            reports = _open_reports(stack, paths, session.run)
            _report(map(handle, itertools.chain([first], records)), count, session.run, reports)
    except TableError as error:
        stop(str(error))
    except BrokenPipeError:
        raise
    except OSError as error:
        stop(f"cannot write {error.filename or 'a report'}: {error.strerror}")
    typer.echo(totals(session.run, "dumped" if dump else "passed"))
    raise typer.Exit(1 if session.run.failed else 0)


def _report(outcomes: Iterator["Outcome"], count: int, run: "Run", reports: list["Report"]) -> None:
    from opwright.tables.progress import progress
    from opwright.tables.reports.text import describe

    with progress(count, typer.echo) as advance:
        for outcome in outcomes:
            if outcome.cause == "unwritten":
                stop(outcome.message)
            run.statuses[outcome.status] += 1
            for report in reports:
                report.add(outcome)
            advance(describe(run, outcome))
    for report in reports:
        report.finish()


def _ranges(flag: str, lists: Repeated) -> list[range]:
    from opwright.tables.selection import parse_ranges

    try:
        return parse_ranges(",".join(lists)) if lists else []
    except ValueError as error:
        stop(f"{flag}: {error}")


def _check_reports(paths: dict[str, Path], tables: list[Path]) -> None:
    """Find a bad path before the run, and leave no earlier report to be taken for this run's."""
    for kind, path in paths.items():
        # In `--json a.csv b.csv`, a.csv is most likely a table, though not one of this run.
        looks_like_table = path.suffix.lower() in (".csv", ".tsv") and (kind != "smallest" or _has_other_rows(path))
        if looks_like_table or (path.exists() and any(map(path.samefile, tables))):
            stop(f"{path}: --{kind} there could overwrite a table; give it another name")
    for path in paths.values():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("")
    for (one, a), (other, b) in itertools.combinations(paths.items(), 2):
        if a.samefile(b):
            stop(f"--{one} and --{other} name the same file")


def _has_other_rows(path: Path) -> bool:
    """Whether a file has rows that an earlier --smallest did not write."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return any(b"smallest|" not in line for line in itertools.islice(file, 1, None))


def _open_reports(stack: ExitStack, paths: dict[str, Path], run: "Run") -> list["Report"]:
    from opwright.tables.reports.as_html import HtmlReport
    from opwright.tables.reports.as_json import JsonReport
    from opwright.tables.reports.as_junit import JunitReport
    from opwright.tables.reports.as_table import SmallestRows

    kinds: dict[str, Callable[..., Report]]
    kinds = {"json": JsonReport, "junit": JunitReport, "html": HtmlReport, "smallest": SmallestRows}
    return [kinds[kind](stack.enter_context(path.open("w", encoding="utf-8")), run) for kind, path in paths.items()]


def stop(message: str) -> NoReturn:
    typer.echo(f"error: {printable(message)}", err=True)
    raise typer.Exit(2)
