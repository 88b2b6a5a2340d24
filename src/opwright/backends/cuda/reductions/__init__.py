"""Reductions, running sums and row-wise loops."""
