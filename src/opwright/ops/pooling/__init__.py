"""Averages and maxima of sliding windows, and their gradients."""
