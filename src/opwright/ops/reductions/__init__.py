"""Reductions along axes, running sums and softmax."""
