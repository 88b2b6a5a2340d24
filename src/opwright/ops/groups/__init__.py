"""Reductions into the groups or slots that ids name."""
