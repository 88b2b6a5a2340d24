"""Tests that follow from a declaration, for built-in operators and for users' own."""

from opwright.testing.checks import check_case, check_operator

__all__ = ["check_case", "check_operator"]
