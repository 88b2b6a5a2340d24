"""The `opwright` command."""

from importlib import import_module
from typing import Annotated

import typer

import opwright
from opwright.cli import cann
from opwright.cli.bench import bench
from opwright.cli.cases import cases
from opwright.cli.compile import compile_variants
from opwright.cli.models import inspect, run
from opwright.cli.ops import ops
from opwright.cli.test import test
from opwright.core import system

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(test)
app.command()(cases)
app.command()(run)
app.command()(inspect)
app.command()(ops)
app.command("compile")(compile_variants)
app.command()(bench)
app.add_typer(cann.app, name="cann")


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(opwright.__version__)
        raise typer.Exit


@app.callback()
def main(
    modules: Annotated[
        list[str] | None,
        typer.Option("--import", metavar="MODULE", help="Import a module that declares operators of your own."),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Fast, repeatable tensor operators, and tools for their tests and definitions."""
    system.print_utf8()
    for module in modules or []:
        if not all(part.isidentifier() for part in module.split(".")):
            raise typer.BadParameter(f"{module!r} is not a module's name", param_hint="--import")
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            message = f"{error}; install it, or add its folder to PYTHONPATH"
            raise typer.BadParameter(message, param_hint="--import") from None
