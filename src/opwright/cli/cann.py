"""The `opwright cann` commands. They avoid `from opwright import cann`, which would load the operators and NumPy."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from opwright.core.text import printable

app = typer.Typer(no_args_is_help=True, help="Read, check, generate and edit CANN's operator definition files.")

Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files or folders.", readable=False)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that exist and differ.")]
Op = Annotated[str | None, typer.Option(metavar="NAME", help="Only this operator.")]
_TENSOR = "[NAME=]DTYPE[:FORMAT][:SHAPE]"
_MISSES_SHOWN = 5
_PARTLY_READ = ("unreadable", "not-read")


def _say(lines: Iterable[object], *, err: bool = False) -> None:
    typer.echo("".join(f"{printable(str(line))}\n" for line in lines), nl=False, err=err)


def _say_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2, default=str))


@contextmanager
def _refusals() -> Iterator[None]:
    from opwright.cann import CannError

    try:
        yield
    except CannError as error:
        _say(f"error: {error}".split("\n"), err=True)
        raise typer.Exit(1) from None


@app.command()
def show(paths: Paths, as_json: Json = False, op: Op = None) -> None:
    """List each definition's tensors and attributes. Exits 1 if one cannot be read, or there is none."""
    from opwright.cann import read, reports
    from opwright.cann.diagnostics import errors_in

    reading = read(*paths)
    definitions = [definition for definition in reading.definitions if op in (None, definition.op)]
    if as_json:
        _say_json(list(map(reports.describe, definitions)))
    else:
        _say(line for definition in definitions for line in reports.outline(definition))
    problems = [each for each in reading.diagnostics if each.severity == "error" or each.rule in _PARTLY_READ]
    _say(problems if definitions or problems else ["error: found no definition"], err=True)
    if not definitions or any(error.rule == "unreadable" for error in errors_in(problems)):
        raise typer.Exit(1)


@app.command()
def check(
    paths: Paths,
    output_format: Annotated[
        Literal["text", "json", "sarif"], typer.Option("--format", help="How to report.")
    ] = "text",
    as_json: Annotated[bool, typer.Option("--json", help="Short for --format json.")] = False,
    sarif: Annotated[bool, typer.Option("--sarif", help="Short for --format sarif.")] = False,
) -> None:
    """Find faults within files, and between the files of one operator. Exits 1 on an error."""
    import opwright.cann as cann
    from opwright.cann import reports
    from opwright.cann.diagnostics import errors_in

    reading = cann.read(*paths)
    findings = cann.check(reading)
    if sarif or output_format == "sarif":
        _say_json(reports.findings_sarif(findings))
    elif as_json or output_format == "json":
        _say_json(reports.findings_json(findings))
    else:
        _say(findings)
    if not reading.definitions and not findings:
        _say(["note: found no definition to check"], err=True)
    if errors_in(findings):
        raise typer.Exit(1)


@app.command()
def export(
    op: Annotated[str, typer.Argument(metavar="OP", help="Our name for the operator, or CANN's.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")],
    soc: Annotated[str, typer.Option(help="The SoC for the OpDef's AddConfig call.")] = "ascend910b",
    force: Force = False,
) -> None:
    """Write an operator's prototype, OpDef class and variant config. They hold no Ascend kernel."""
    import opwright.cann as cann
    from opwright.cann.changes import create

    with _refusals():
        files = {out / name: text for name, text in cann.export(op, soc).items()}
        create(files, overwrite=force)
    _say(files)


@app.command()
def convert(
    paths: Paths,
    to: Annotated[Literal["proto", "opdef", "binary", "ini", "msopgen"], typer.Option(help="The format to write.")],
    op: Op = None,
    soc: Annotated[str, typer.Option(help="The OpDef config to read, or to add.")] = "",
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")] = None,
    force: Force = False,
) -> None:
    """Write definitions in another format, and say what it cannot hold. Exits 1 if one had to be left out."""
    import opwright.cann as cann
    from opwright.cann.changes import create, encode
    from opwright.cann.converter import convert_all

    with _refusals():
        definitions, notes, failures = convert_all(cann.read(*paths), to, op, soc)
        _say(notes, err=True)
        if definitions and not out:
            sys.stdout.buffer.write(encode(cann.write(*definitions)))
            sys.stdout.buffer.flush()
        if failures:
            raise cann.CannError("\n".join(["some definitions could not be converted:", *failures]))
        if out:
            create({out: cann.write(*definitions)}, overwrite=force)


@app.command()
def add_dtype(
    paths: Paths,
    dtype: Annotated[str, typer.Argument(metavar="DTYPE", help="The dtype to add.")],
    op: Annotated[str, typer.Option(metavar="NAME", help="The operator, as its files name it.")],
    like: Annotated[str | None, typer.Option(metavar="DTYPE", help="The dtype whose columns to copy.")] = None,
    tensor: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A tensor that gets it. Repeats.")] = None,
    write: Annotated[bool, typer.Option("--write", help="Apply the diff, to all files or none.")] = False,
) -> None:
    """Give an operator one more dtype in all of its files. Prints a diff."""
    import opwright.cann as cann
    from opwright.cann.changes import encode

    with _refusals():
        changes, notes = cann.add_dtype(cann.read(*paths), op, dtype, like=like, tensors=tensor or ())
        if write:
            cann.apply(changes)
    sys.stdout.buffer.write(encode("".join(change.diff for change in changes)))
    sys.stdout.buffer.flush()
    outcome = f"{'changed' if write else '--write would change'} {len(changes)} file(s)"
    _say((f"note: {note}" for note in [*notes, outcome]), err=True)


@app.command()
def select(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A *_binary.json.", readable=False)],
    inputs: Annotated[list[str] | None, typer.Option("--input", "-i", metavar=_TENSOR, help="Repeats.")] = None,
    outputs: Annotated[list[str] | None, typer.Option("--output", "-o", metavar=_TENSOR, help="Repeats.")] = None,
    attrs: Annotated[list[str] | None, typer.Option("--attr", "-a", metavar="NAME=VALUE", help="Repeats.")] = None,
    op: Op = None,
    as_json: Json = False,
) -> None:
    """Say which variant a call gets, as for `-i float16:ND:8,-1 -a axis=0`, or why the near ones do not match."""
    import opwright.cann as cann
    from opwright.cann.selector import parse_argument

    with _refusals():
        definitions = cann.read(path).usable(op)
        config, *others = [each for each in definitions if each.format == "binary"] or definitions[:1]
        if others:
            raise cann.CannError(f"{path} holds several configs, such as {config.place}; name one file, or use --op")
        if bare := [attr for attr in attrs or [] if "=" not in attr]:
            raise cann.CannError(f"{bare[0]!r} is not NAME=VALUE")
        values = {name: value for name, _, value in (attr.partition("=") for attr in attrs or [])}
        given = (list(map(parse_argument, side or [])) for side in (inputs, outputs))
        selection = cann.select(config, next(given), next(given), values)
    chosen = selection.variant
    nearest = [] if chosen else selection.misses[:_MISSES_SHOWN]
    also = [variant.name for variant in selection.matches[1:]]
    if as_json:
        misses = [{"variant": variant.name, "line": variant.line, "reasons": why} for variant, why in nearest]
        _say_json({"variant": chosen and chosen.name, "line": chosen and chosen.line, "also": also, "near": misses})
    elif chosen:
        _say([f"{config.path}:{chosen.line}: {chosen.name}"])
        open_constants = [a for a in chosen.attrs if a.value is not None and a.name not in values]
        _say((f"note: this assumes {attr.name}={attr.value}" for attr in open_constants), err=True)
        _say([f"note: also matching: {', '.join(also)}"] * bool(also), err=True)
    else:
        _say(["no variant matches", *(f"{config.path}:{v.line}: {v.name}: {'; '.join(why)}" for v, why in nearest)])
    if not chosen:
        raise typer.Exit(1)
