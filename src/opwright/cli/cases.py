"""`opwright cases`: write a test table for an operator."""

import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opwright.cli.test import DEFINED, Definitions, GoldenName, Repeated, option, stop
from opwright.core.text import printable

if TYPE_CHECKING:
    from opwright.tables.generation.family import Family

_DEFAULT_COUNT = 200


def cases(
    operator: Annotated[
        str, typer.Argument(metavar="OP", help="One of `opwright ops`, ATB's, or one in --definition.")
    ],
    count: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The number of rows: 200, or enough for every dtype.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write, if not standard output.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The seed of the shapes and attributes.")] = 0,
    special: Annotated[bool, typer.Option(help="Give some rows NaN, infinities and the integers' limits.")] = True,
    large: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Rows of up to a million elements: one in 16, up to 12.")
    ] = None,
    definition: Definitions = None,
    golden: GoldenName = None,
    shape: Annotated[Repeated, option("SHAPES", DEFINED, "The shapes of a valid call, such as '4,64;64'.")] = None,
    attr: Annotated[Repeated, option("NAME=JSON", DEFINED, "A value for an attribute to take.")] = None,
    range_: Annotated[
        Repeated, typer.Option("--range", metavar="NAME=LOW,HIGH", rich_help_panel=DEFINED, help="An input's data.")
    ] = None,
) -> None:
    """Write a test table: every dtype combination, edge sizes, varied attributes, and rows that must be refused."""
    from opwright.cann.changes import create
    from opwright.cann.diagnostics import CannError
    from opwright.core.errors import OpError
    from opwright.tables.errors import RowError, TableError
    from opwright.tables.generation.family import family_of
    from opwright.tables.golden.hints import read_hints
    from opwright.tables.golden.loading import load_golden
    from opwright.tables.golden.samples import family_of_golden
    from opwright.tables.mapping import knowing

    if (shape or attr or range_) and not (definition or golden):
        stop("--shape, --attr and --range are for an operator that --definition and --golden give")
    # All rows are made first, since a table that stops halfway would pass for a whole one.
    try:
        with ExitStack() as stack:
            if definition or golden:
                loaded = load_golden(operator, definition or (), golden)
                hints = read_hints(loaded.golden.definition, shape or (), attr or (), range_ or ())
                stack.enter_context(knowing(loaded.golden))
                family = family_of_golden(loaded, hints, _note)
            else:
                family = family_of(operator)
            lines = _table(operator, family, count, seed, special, large)
    except typer.Exit:
        raise
    except (OpError, RowError, TableError) as error:
        stop(str(error))
    except Exception as error:
        stop(
            f"{operator} raised {_described(error)}; to refuse a call, a rule raises opwright.ShapeError or DTypeError"
        )
    text = "".join(f"{line}\n" for line in lines)
    if out is None:
        typer.echo(text, nl=False)
        return
    try:
        if out.exists() and not out.is_file():
            out.write_text(text, encoding="utf-8")  # A pipe or a device cannot be replaced.
        else:
            create({out: text}, overwrite=True)
    except (CannError, OSError) as error:
        stop(f"{out}: cannot write the table: {getattr(error, 'strerror', error)}")
    typer.echo(f"Wrote {len(lines) - 1} rows to {out}")


def _note(text: str) -> None:
    typer.echo(f"note: {printable(text)}", err=True)


def _table(
    operator: str, family: "Family", count: int | None, seed: int, special: bool, large: int | None
) -> list[str]:
    from opwright.tables.generation.generator import generate, large_rows_among, rows_for_all
    from opwright.tables.writer import HEADER, line_of

    if not family.combinations:
        stop(f"{operator} declares no case that a table can express")
    rows = count or max(_DEFAULT_COUNT, rows_for_all(family))
    if rows < len(family.combinations):
        _note(
            f"{operator} has {len(family.combinations)} dtype combinations; --count {rows_for_all(family)} covers all"
        )
    large = large_rows_among(rows) if large is None else large
    return [HEADER, *(line_of(*named) for named in generate(family, rows, seed, special, large))]


def _described(error: Exception) -> str:
    """With the last line that led to it outside this package, which is most likely in a user's rule."""
    frames = list(traceback.walk_tb(error.__traceback__))
    outside = [each for each in frames if not each[0].f_globals.get("__name__", "").startswith("opwright.")]
    frame, line = (outside or frames)[-1]
    return f"{error!r} at {frame.f_code.co_filename}:{line}"
