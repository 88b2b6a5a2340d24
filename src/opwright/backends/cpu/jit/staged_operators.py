"""Python's operators in a staged function, which refuse operands that would give them another meaning."""

import ast
import operator
from collections.abc import Callable, MutableMapping, MutableSequence, MutableSet
from typing import Any

from opwright.backends.cpu.jit.values import Pointer, Vector
from opwright.core.dtypes import bool_

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}


def applied(op: ast.AST, *operands: Any) -> Any:
    """Without these checks a fraction would be cut off, and pointers compared as Python objects."""
    if any(isinstance(each, Vector) and each.dtype.kind != "float" for each in operands):
        if any(isinstance(each, float) and not each.is_integer() for each in operands):
            raise TypeError("an integer that is known only at run time cannot meet a fraction")
    elif isinstance(op, ast.Eq | ast.NotEq) and any(isinstance(each, Pointer) for each in operands):
        raise TypeError("pointers are compared by address_of")
    return _OPERATORS[type(op)](*operands)


def unchanging(owner: Any) -> Any:
    """A change to a Python object would happen once, however often its line runs."""
    if isinstance(owner, MutableSequence | MutableMapping | MutableSet):
        raise TypeError(f"a staged function cannot change a {type(owner).__name__} or call its methods; use a tuple")
    return owner


def truth(value: Any) -> Any:
    if isinstance(value, Pointer) or (isinstance(value, Vector) and value.lanes):
        raise TypeError("only a word or a single truth value can be tested")
    if isinstance(value, Vector):
        return value if value.dtype == bool_ else value != 0
    return bool(value)
