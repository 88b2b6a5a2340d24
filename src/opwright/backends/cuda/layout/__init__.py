"""Copies of boxes, and stacking."""
