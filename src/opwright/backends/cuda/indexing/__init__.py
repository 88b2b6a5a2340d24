"""Copies by index, and checking and sorting indices."""
