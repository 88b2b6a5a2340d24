"""`opwright compile`: fill the kernel cache ahead of time."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from opwright.backends.cpu.jit.variants import Variant

Item = TypeVar("Item")


def compile_variants(
    operators: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OP]...", help="Operators, or CANN *_binary.json files. By default, all."),
    ] = None,
    dtype: Annotated[
        list[str] | None, typer.Option(help="Only for a first input of this dtype; may be repeated.")
    ] = None,
) -> None:
    """Compile the CPU kernel variants that the operators' calls need, so that few calls have to.

    They are found by planning thousands of calls with varied sizes, attributes and layouts. A variant that only rare
    calls get may be missed, and so are those for mixed dtypes, fused graphs, and most small pooling windows.
    """
    from opwright.backends.cpu import SHARED_VARIANTS
    from opwright.backends.cpu.jit import cache
    from opwright.cli.ops import check_settings

    check_settings()
    variants = list(dict.fromkeys([*_wanted(operators or [], dtype or []), *SHARED_VARIANTS]))
    missing = [variant for variant in variants if not variant.is_cached()]
    # One goes first, so that a cache which cannot be written shows at once.
    for batch in (missing[:1], missing[1:]):
        _compile(batch)
        if not all(variant.is_cached() for variant in batch):
            typer.echo(f"error: cannot write to {cache.directory()}; set OPWRIGHT_CACHE_DIR", err=True)
            raise typer.Exit(1)
    typer.echo(f"{len(missing)} variants compiled, {len(variants) - len(missing)} already in {cache.directory()}")


def _wanted(names: list[str], dtypes: list[str]) -> list["Variant"]:
    from opwright.cann import CannError, variants_to_compile
    from opwright.cli.ops import all_functions, function_named
    from opwright.core.dtypes import parse_dtypes
    from opwright.core.function import declaration
    from opwright.testing.coverage import variants_of

    try:
        allowed = parse_dtypes(" ".join(dtypes) or "all")
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--dtype") from None
    files = [name for name in names if not name.isidentifier()]
    functions = [function_named(name) for name in names if name not in files] if names else all_functions()
    targets = {function: list(declaration(function).dtype_combinations()) for function in functions}
    try:
        for function, combinations in (target for file in files for target in variants_to_compile(file)):
            targets.setdefault(function, []).extend(combinations)
    except CannError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(2) from None
    variants = []
    for function, combinations in _tracked(targets.items(), "Planning", len(targets)):
        first = next(iter(declaration(function).tensors))
        variants += variants_of(declaration(function), (each for each in combinations if each[first] in allowed))
    if not variants:
        raise typer.BadParameter("no variant is left to compile")
    return variants


def _compile(variants: list["Variant"]) -> None:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    from opwright.backends.cpu.jit.variants import Variant
    from opwright.backends.cpu.runtime.threads import get_num_threads

    # Starting a process takes as long as several variants do.
    workers = min(get_num_threads(), len(variants) // 8)
    pool = ProcessPoolExecutor(max(workers, 1), get_context("spawn"))
    try:
        done = (pool.map if workers > 1 else map)(Variant.machine_code, variants)
        for _ in _tracked(done, "Compiling", len(variants)):
            pass
    finally:
        pool.shutdown(cancel_futures=True)


def _tracked(items: Iterable[Item], label: str, count: int) -> Iterable[Item]:
    """With a progress bar on a terminal."""
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, label, count, console=console, transient=True, disable=not console.is_terminal)
