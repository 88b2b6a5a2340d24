"""Selections by a condition, runs, and repeats."""
