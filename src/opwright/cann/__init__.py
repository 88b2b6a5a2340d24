"""Ascend CANN: its names for our operators, and its definition files."""
