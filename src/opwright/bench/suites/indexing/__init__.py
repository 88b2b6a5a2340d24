"""Copies by index, sorting ids, and dot products of gathered rows. They are timed only by the sweep."""

from typing import Any

REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {}
