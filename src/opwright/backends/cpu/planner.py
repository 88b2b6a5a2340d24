"""For each loop family: which kernel variant suits a shape, and how its work divides into blocks.

A module's `LOOPS` has a `Planner` for each kind of loop that it serves.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from opwright.backends import Step
from opwright.loops import Loop


class Reordering(NamedTuple):
    """A loop and its inputs, which give the result with its axes in this order."""

    loop: Loop
    inputs: list[Any]
    order: tuple[int, ...]


class Planner(NamedTuple):
    prepare: Callable[..., Step]
    """Takes the loop, its inputs and `out`."""
    reorder: Callable[..., Reordering | None] | None = None
    """Takes the loop, its inputs, and the arrays whose order in memory the result should have."""
    with_constants: Callable[..., tuple[Loop, dict[int, Any]] | None] | None = None
    """Takes the loop, and each input that a graph holds constant, or None. It may give a quicker loop, and by their
    places, the arrays that stand for some of those."""
