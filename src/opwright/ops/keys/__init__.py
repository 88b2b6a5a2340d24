"""Distinct keys, and the ids that the group operators take."""
