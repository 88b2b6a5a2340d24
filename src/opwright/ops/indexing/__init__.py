"""Copies by index."""
