"""Typed scalar expressions: what a map loop computes for each element."""

from opwright.scalar.expression import Expr, apply, cast, constant, element, position, where

__all__ = ["Expr", "apply", "cast", "constant", "element", "position", "where"]
