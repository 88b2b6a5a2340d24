"""Reductions, scans and softmax along axes."""
