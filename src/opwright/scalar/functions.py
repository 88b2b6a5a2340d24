"""Functions: named nodes that compiled targets expand into a formula, and that the reference leaves to NumPy."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, wraps
from typing import Any

from opwright.core.dtypes import DType
from opwright.scalar.expression import Expr, Operand, Row, alike, from_rows


@dataclass(frozen=True)
class Formula:
    """What a function's node holds. It is plain data, so a worker can compile it without its author's module."""

    name: str
    digest: str
    """Of the rows. It goes into a variant's name, so an edited formula never meets the old machine code."""
    rows: tuple[Row, ...] = field(compare=False, repr=False)


REFERENCES: dict[str, Callable[..., Any]] = {}
"""By a formula's name. Each takes arrays, with floats widened to float64, and shares nothing with the formula."""


def function(reference: Callable[..., Any]) -> Callable[[Callable[..., Expr]], Callable[..., Expr]]:
    """Declare a formula whose operands and result have one dtype. The numbers in it are compiled in."""

    def declare(write: Callable[..., Expr]) -> Callable[..., Expr]:
        name = f"{write.__module__}.{write.__qualname__}"
        REFERENCES[name] = reference

        @cache
        def formula(dtype: DType, count: int) -> Formula:
            value = expanded(write(*(Expr("operand", dtype, payload=place) for place in range(count))))
            rows = tuple([("literal", *row[1:]) if row[0] == "constant" else row for row in value.rows()])
            return Formula(name, hashlib.sha256(repr(rows).encode()).hexdigest()[:16], rows)

        @wraps(write)
        def call(*operands: Operand) -> Expr:
            typed = alike(write.__name__, *operands)
            return Expr("function", typed[0].dtype, typed, formula(typed[0].dtype, len(typed)))

        return call

    return declare


def expanded(value: Expr) -> Expr:
    """The expression in primitives alone."""
    return value.rewritten(_expand)


def _expand(call: Expr) -> Expr:
    if call.kind != "function":
        return call
    return from_rows(call.payload.rows).rewritten(lambda x: call.operands[x.payload] if x.kind == "operand" else x)
