"""Typed scalar expressions: what a map loop computes for each element."""

from opwright.scalar.expression import (
    Expr,
    apply,
    bitcast,
    cast,
    constant,
    element,
    position,
    rarely,
    stored,
    substitute,
    where,
)
from opwright.scalar.functions import function

__all__ = [
    "Expr",
    "apply",
    "bitcast",
    "cast",
    "constant",
    "element",
    "function",
    "position",
    "rarely",
    "stored",
    "substitute",
    "where",
]
