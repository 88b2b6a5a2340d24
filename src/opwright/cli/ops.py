"""`opwright ops`: describe the operators."""

from collections import Counter
from collections.abc import Callable
from difflib import get_close_matches
from typing import Annotated, Any

import typer

# About a second's worth. The whole search can take a minute.
_MOST_PLANS = 4000


def check_settings() -> None:
    from opwright.backends.cpu.runtime.threads import get_num_threads
    from opwright.core.errors import OpError

    try:
        get_num_threads()
    except OpError as error:
        raise typer.BadParameter(str(error)) from None


def all_functions() -> list[Callable[..., Any]]:
    from opwright.core.groups import TWIN_SUFFIX
    from opwright.core.registry import FUNCTIONS
    from opwright.ops import builtin_functions

    builtin_functions()
    return [FUNCTIONS[name] for name in sorted(FUNCTIONS) if not name.endswith(TWIN_SUFFIX) and name[0] != "_"]


def function_named(name: str) -> Callable[..., Any]:
    from opwright.cann.catalog import find_function

    if function := find_function(name):
        return function
    close = get_close_matches(name, [function.__name__ for function in all_functions()], 1)
    hint = f"did you mean {close[0]}?" if close else "`opwright ops` lists them"
    raise typer.BadParameter(f"there is no operator {name!r}; {hint}")


def ops(name: Annotated[str | None, typer.Argument(help="An operator, by our name or CANN's.")] = None) -> None:
    """List the operators, or show one with its dtypes and its commonest kernel variants."""
    from opwright.core.describe import call_form, parameter_rows
    from opwright.core.function import declaration
    from opwright.testing.coverage import variants_of

    if name is None:
        for operator in map(declaration, all_functions()):
            summary = operator.doc.partition("\n")[0]
            typer.echo(f"{call_form(operator)}\n    {summary}")
        return
    operator = declaration(function_named(name))
    typer.echo(f"{call_form(operator)}\n\n{operator.doc}\n")
    for parameter, role, takes in parameter_rows(operator):
        typer.echo(f"  {parameter:<19}{role:<16}{takes}")
    variants = variants_of(operator, operator.dtype_combinations(), _MOST_PLANS)
    cached = Counter(variant.builder for variant in variants if variant.is_cached())
    typer.echo("\nCommon CPU variants")
    for builder, count in sorted(Counter(variant.builder for variant in variants).items()):
        typer.echo(f"  {builder:<46}{count:>4}, of which {cached[builder]} cached")
