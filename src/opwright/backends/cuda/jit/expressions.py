"""Printing scalar expressions as Triton."""

import hashlib
import linecache
from collections.abc import Callable, Sequence
from typing import Any

import triton
import triton.language as tl

from opwright.backends.cuda.jit import numbers
from opwright.core.dtypes import DType
from opwright.scalar.expression import Expr, constant_word, together
from opwright.scalar.functions import expanded
from opwright.scalar.primitives import PRIMITIVES

_TRITON_NAMES = {"bool": "int1", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"}

_scopes: dict[str, dict[str, Any]] = {}


def type_name(dtype: DType) -> str:
    return f"tl.{_TRITON_NAMES.get(dtype.name, dtype.name)}"


def literal(node: Expr) -> str:
    """A number that is compiled in. It goes by its bits, which Triton neither rounds nor widens."""
    return f"numbers.from_word(tl.full((), {constant_word(node)}, tl.int64), {type_name(node.dtype)})"


def printed(values: Sequence[Expr], leaf: Callable[[Expr], str]) -> tuple[list[str], list[str]]:
    """An assignment for each node, and the names of the values. `leaf` prints their leaves, constants included."""
    *nodes, root = expanded(together(values)).walk()
    names = {id(node): f"value{number}" for number, node in enumerate(nodes)}

    def text(node: Expr) -> str:
        if node.operands:
            return _computed(node, *(names[id(operand)] for operand in node.operands))
        return literal(node) if node.kind == "literal" else leaf(node)

    return [f"{names[id(node)]} = {text(node)}" for node in nodes], [names[id(each)] for each in root.operands]


def _computed(node: Expr, *operands: str) -> str:
    dtype = type_name(node.dtype)
    match node.kind:
        case "bitcast":
            return f"{operands[0]}.to({dtype}, bitcast=True)"
        case "rounded":
            return f"numbers.widened(numbers.narrowed({operands[0]}, {type_name(node.payload)}))"
        case "cast" if node.dtype.is_integer and node.operands[0].dtype.kind == "float":
            return "numbers.saturated({}, {}, {}, {})".format(*operands, dtype, *node.dtype.limits)
        case "cast":
            return f"{operands[0]} != 0" if node.dtype.kind == "bool" else f"{operands[0]}.to({dtype})"
        case "where" | "rarely":
            return f"tl.where({', '.join(operands)})"
    return PRIMITIVES[node.kind].triton.format(*operands)


def defined(source: str, **names: Any) -> dict[str, Any]:
    """What printed source defines. It sees `triton`, `tl`, `numbers` and these names, and is run only once."""
    if source not in _scopes:
        # Triton reads a function's text through `inspect`, which looks in this cache.
        digest = hashlib.sha256(source.encode()).hexdigest()[:16]
        name = f"<opwright {digest}>"
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        # Its compiler takes two functions for one if their modules, names and arguments' types are the same.
        scope = {"__name__": f"{__name__}_{digest}", "triton": triton, "tl": tl, "numbers": numbers, **names}
        exec(compile(source, name, "exec"), scope)
        _scopes[source] = scope
    return _scopes[source]
