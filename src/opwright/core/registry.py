"""What the upper folders offer to those below them, by name: each operator's function, and what graphs can do."""

from collections.abc import Callable
from typing import Any

FUNCTIONS: dict[str, Callable[..., Any]] = {}
GRAPH_WRITERS: dict[str, Callable[..., None]] = {}
"""By file format. Each takes a graph and a path."""
LOADERS: dict[str, Callable[[], Any]] = {}
_watchers: list[Callable[[Callable[..., Any]], None]] = []


class _Operators:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in FUNCTIONS:
            raise AttributeError(f"no operator {name} is declared")
        return FUNCTIONS[name]


ow = _Operators()
"""The operators, as in `ow.add`, for code that cannot import them. Whatever runs such code loads them first."""


def bodies() -> Any:
    """The module that traces and runs the bodies of composites, `graph/running/composites.py`."""
    return LOADERS["composites"]()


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
