"""Sorts, quantiles and binary searches, by PyTorch's sort and search of integer keys."""
