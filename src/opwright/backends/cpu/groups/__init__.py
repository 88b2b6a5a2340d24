"""Reductions by group, and scatters."""
