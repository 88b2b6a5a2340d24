"""Reductions by group and scatters, both as folds of sorted segments."""
