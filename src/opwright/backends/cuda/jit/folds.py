"""A fold's expressions as Triton functions. A state is a tuple of tensors."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from opwright.backends.cuda.jit.expressions import defined, literal, printed
from opwright.core.dtypes import DType
from opwright.scalar import Expr, constant
from opwright.scalar.folds import Fold, bindings, share_of


class Functions(NamedTuple):
    start: Any
    step: Any
    merge: Any
    finish: Any
    wide_start: Any
    wide_merge: Any
    """For any number of states: float32 sums are carried in float64."""


def _leaf(node: Expr) -> str:
    if node.kind == "constant":
        return literal(node)
    name: str = node.payload
    return f"{name[0]}[{name[1:]}]" if name[1:].isdigit() else name


def function_of(parameters: str, values: Sequence[Expr]) -> Any:
    """A function that returns the values as a tuple."""
    lines, names = printed(values, _leaf)
    return defined(_source(f"fields({parameters})", lines, f"({', '.join(names)},)"))["fields"]


def _source(signature: str, lines: Sequence[str], result: str) -> str:
    body = "\n    ".join([*lines, f"return {result}"])
    return f"@triton.jit\ndef {signature}:\n    {body}\n"


def _widened(fold: Fold) -> Fold:
    return fold.wide if fold.drifts else fold


@cache
def functions_of(fold: Fold) -> Functions:
    return Functions(
        function_of("", fold.start),
        function_of("a, value, position", fold.stepped),
        function_of("a, b", fold.merged),
        function_of("a, count, fill, ddof", fold.finished),
        function_of("", _widened(fold).start),
        function_of("a, b", _widened(fold).merged),
    )


@cache
def scatter_functions(fold: Fold) -> Functions:
    """Adding -0.0 changes nothing, whereas 0.0 would change a -0.0."""
    start, wide_start = (function_of("", [constant(-0.0, each.dtype)]) for each in (fold, _widened(fold)))
    return functions_of(fold)._replace(start=start, wide_start=wide_start)


@cache
def share_function(dtype: DType) -> Any:
    return function_of("a, value", [share_of(dtype)])


@cache
def single_function(fold: Fold) -> Any:
    return function_of("value", fold.single)


@cache
def result_function(fold: Fold) -> Any:
    return function_of("a, count, ddof", fold.results)


@cache
def running_function(fold: Fold) -> Any:
    """Scans a state along its rows. Triton wants a merge with a parameter for each field, and no tuples of one."""
    lines, names = printed(fold.merged, lambda node: literal(node) if node.kind == "constant" else node.payload)
    merge = _source(f"merge({', '.join(bindings(fold.start, fold.start))})", lines, ", ".join(names))
    scan = "tl.associative_scan(a, 1, merge)" if names[1:] else "(tl.associative_scan(a[0], 1, merge),)"
    return defined(merge + _source("running(a)", [], scan))["running"]
