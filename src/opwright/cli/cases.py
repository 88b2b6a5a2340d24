"""`opwright cases`: write a test table for an operator."""

import traceback
from pathlib import Path
from typing import Annotated

import typer

from opwright.cli.test import stop

_DEFAULT_COUNT = 200


def cases(
    operator: Annotated[str, typer.Argument(metavar="OP", help="One of `opwright ops`, or ATB's ...Operation.")],
    count: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The number of rows: 200, or enough for every dtype.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to write, if not standard output.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="The seed of the shapes and attributes.")] = 0,
    special: Annotated[bool, typer.Option(help="Give some rows NaN, infinities and the integers' limits.")] = True,
    large: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Rows of up to a million elements: one in 16, up to 12.")
    ] = None,
) -> None:
    """Write a test table: every dtype combination, edge sizes, varied attributes, and rows that must be refused."""
    from opwright.cann.changes import create
    from opwright.cann.diagnostics import CannError
    from opwright.core.errors import OpError
    from opwright.tables.errors import RowError

    # All rows are made first, since a table that stops halfway would pass for a whole one.
    try:
        lines = _table(operator, count, seed, special, large)
    except typer.Exit:
        raise
    except (OpError, RowError) as error:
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


def _table(operator: str, count: int | None, seed: int, special: bool, large: int | None) -> list[str]:
    from opwright.tables.generation.family import family_of
    from opwright.tables.generation.generator import generate, large_rows_among, rows_for_all
    from opwright.tables.writer import HEADER, line_of

    family = family_of(operator)
    if not family.combinations:
        stop(f"{operator} declares no case that a table can express")
    rows = count or max(_DEFAULT_COUNT, rows_for_all(family))
    if rows < len(family.combinations):
        note = (
            f"{operator} has {len(family.combinations)} dtype combinations; --count {rows_for_all(family)} covers all"
        )
        typer.echo(f"note: {note}", err=True)
    large = large_rows_among(rows) if large is None else large
    return [HEADER, *(line_of(*named) for named in generate(family, rows, seed, special, large))]


def _described(error: Exception) -> str:
    """With the last line that led to it outside this package, which is most likely in a user's rule."""
    frames = list(traceback.walk_tb(error.__traceback__))
    outside = [each for each in frames if not each[0].f_globals.get("__name__", "").startswith("opwright.")]
    frame, line = (outside or frames)[-1]
    return f"{error!r} at {frame.f_code.co_filename}:{line}"
