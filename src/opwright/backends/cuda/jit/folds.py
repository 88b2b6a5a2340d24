"""A fold's expressions as Triton functions. A state is a tuple of tensors."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from opwright.backends.cuda.jit.expressions import defined, literal, printed
from opwright.core.dtypes import DType
from opwright.scalar import Expr, constant, products
from opwright.scalar.folds import Fold, share_of, variable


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
    body = "\n    ".join([*lines, f"return ({', '.join(names)},)"])
    return defined(f"@triton.jit\ndef fields({parameters}):\n    {body}\n")["fields"]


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
def product_functions(dtype: DType) -> tuple[Any, Any]:
    """From a float to its significand and its power of 2, and back."""
    split = products.split(variable("x", dtype))
    joined = products.joined(variable("x", dtype), variable("power", split[1].dtype))
    return function_of("x", split), function_of("x, power", [joined])
