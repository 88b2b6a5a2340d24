"""Every declared operator's function, by name."""

from collections.abc import Callable
from typing import Any

FUNCTIONS: dict[str, Callable[..., Any]] = {}
_watchers: list[Callable[[Callable[..., Any]], None]] = []


def watch(watcher: Callable[[Callable[..., Any]], None]) -> None:
    """Call `watcher` with each operator's function: now for those declared so far, and then as they come."""
    _watchers.append(watcher)
    for function in list(FUNCTIONS.values()):
        watcher(function)


def register(function: Callable[..., Any]) -> None:
    # The same module may declare a name again: that is a reload, or a notebook cell run twice.
    earlier = FUNCTIONS.get(function.__name__, function)
    if earlier.__module__ != function.__module__:
        raise ValueError(f"operator {function.__name__} is already declared in {earlier.__module__}")
    FUNCTIONS[function.__name__] = function
    for watcher in _watchers:
        watcher(function)
