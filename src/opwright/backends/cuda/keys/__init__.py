"""Distinct keys, by PyTorch's stable sort."""
