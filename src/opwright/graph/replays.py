"""Repeated runs on NumPy arrays, which `backends/cpu/replay.py` serves with no Python between the kernels."""

from collections.abc import Callable, Sequence
from typing import Any

from opwright.backends.cpu.replay import Learner
from opwright.core.dispatch import Plan
from opwright.core.handlers import keep_plan, settings
from opwright.graph.engines import Run


class Replays:
    def __init__(self) -> None:
        self.replay: Callable[..., Any] = lambda *_: None
        """Takes None, the arrays, all else that chose the run, and the settings. It gives None for a new call."""
        self._scripts: dict[Any, Any] = {}
        self._learners: dict[Any, Any] = {}

    def learn(self, run: Run, plan: Plan, arrays: Sequence[Any], *choices: Any) -> None:
        """Have `plan(None, arrays)`, which is made of `run`, serve calls like this one. It must have run once."""
        if (learner := self._learners.get(run)) is None:
            keep_plan(self._learners, run, learner := Learner())
        self.replay = learner(self._scripts, plan, (None, arrays), (*choices, settings())) or self.replay

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with none."""
        return Replays, ()
