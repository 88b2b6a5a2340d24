"""Copies by index, and the checking and sorting of indices."""
