"""Attribute values: C++ and INI literals, and their fit to an attribute's type."""

import ast
import json
import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from opwright.cann.formats.cpp_text import NAME, STRING
from opwright.cann.model import Expression, Value
from opwright.cann.source import MAX_NESTING, Source
from opwright.cann.vocabulary import DTYPES, DTYPES_BY_NUMBER, find_dtype

Lookup = Callable[[str], str | None]

_MAX_TOKENS = 10_000
_TOKEN = re.compile(
    rf"(?P<string>{STRING})|(?P<number>0[xX][0-9a-fA-F]++|(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?)[fFuUlL]*+"
    rf"|(?P<name>{NAME})|\S"
)
_NAMED = {"true": "True", "false": "False", "unknown_rank": "[-2]", "unknown_shape": "[-1]"}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: int(Fraction(a, b)) if isinstance(a + b, int) else a / b,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def _as_python(text: str, lookup: Lookup) -> str:
    """The same literal in Python's spelling, with named constants put in."""
    pending: list[re.Match[str] | str] = [*reversed([*_TOKEN.finditer(text)])]
    words: list[str] = []
    while pending:
        token = pending.pop()
        if len(words) + len(pending) > _MAX_TOKENS:
            raise ValueError(text)
        if isinstance(token, str):
            words.append(token)
        elif token["string"]:
            words.append(repr(json.loads(token[0], strict=False)))
        elif number := token["number"]:
            words.append(str(int(number, 8)) if re.fullmatch(r"0\d+", number) else number)
        elif not token["name"]:
            words.append({"{": "[", "}": "]"}.get(token[0], token[0]))
        elif named := _NAMED.get(token[0].rpartition("::")[2].lower()):
            words.append(named)
        elif "DT_" in token[0] and (dtype := find_dtype(token[0])):
            words.append(str(DTYPES[dtype].number))
        elif (constant := lookup(token[0])) is not None:
            words.append("(")
            pending += [")", *[*_TOKEN.finditer(constant)][::-1]]
        else:
            raise ValueError(token[0])
    return " ".join(words)


def _evaluate(node: ast.expr, depth: int = 0) -> Any:
    def number(operand: ast.expr) -> float:
        value = _evaluate(operand, depth + 1)
        if not isinstance(value, int | float):
            raise ValueError(value)
        return value

    if depth > MAX_NESTING:
        raise ValueError(depth)
    match node:
        case ast.Constant(value):
            return value
        case ast.List(items):
            return [_evaluate(item, depth + 1) for item in items]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](number(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](number(left), number(right))
    raise ValueError(node)


def evaluate(text: str, lookup: Lookup = lambda name: None) -> Any:
    """The value of literals and arithmetic on them, or an Expression. Nothing is run."""
    try:
        return _evaluate(ast.parse(_as_python(text, lookup), mode="eval").body)
    except (ValueError, SyntaxError, ArithmeticError, RecursionError, MemoryError):
        return Expression(text)


def fit(value: Any, kind: str) -> Value:
    """The value as an attribute of this type holds it. Raises ValueError if it is of another type."""
    match kind, value:
        case _, list() | tuple() if kind.startswith("list_"):
            return tuple(fit(item, kind.removeprefix("list_")) for item in value)
        case _, [only]:
            return fit(only, kind)
        case "bool", int():
            return bool(value)
        case "int", int() | float() if abs(value) < 2**64 and value == int(value):
            return int(value)
        case "float", int() | float() if abs(value) < 2**1023 or (isinstance(value, float) and math.isfinite(value)):
            return float(value)
        case "string" | "ascend_string", str():
            return str(value)
        case "type", int() if value in DTYPES_BY_NUMBER:
            return DTYPES_BY_NUMBER[value].name
        case "type" | "int", str() if dtype := find_dtype(value):
            return dtype if kind == "type" else DTYPES[dtype].number
    raise ValueError(value)


def read_default(source: Source, offset: int, text: str, value: Any, kind: str) -> Value:
    """The default that `text` gives, once evaluated to `value`."""
    try:
        return value if isinstance(value, Expression) else fit(value, kind)
    except ValueError:
        source.report(offset, "warning", "bad-default", f"the default {text} is not of type {kind}")
        return Expression(text)


def evaluate_unquoted(text: str, kind: str) -> Any:
    """As `evaluate`, where strings and dtypes are written without quotes."""
    if kind in ("string", "ascend_string") or (kind == "type" and find_dtype(text)):
        return text
    return evaluate(text)


def write_value(value: Value, kind: str, brackets: str = "{}", namespace: str = "") -> str:
    if isinstance(value, tuple):
        items = (write_value(item, kind.removeprefix("list_"), brackets, namespace) for item in value)
        return f"{brackets[0]}{', '.join(items)}{brackets[1]}"
    if isinstance(value, Expression):
        return value.text
    if kind == "type" and isinstance(value, str):
        return namespace + DTYPES[value].constant
    return json.dumps(value, ensure_ascii=False)
