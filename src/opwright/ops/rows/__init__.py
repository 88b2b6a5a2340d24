"""Composites that work on each row, which is the last axis."""
