"""Scalar expressions and folds as Triton functions, and the arithmetic that they call."""
