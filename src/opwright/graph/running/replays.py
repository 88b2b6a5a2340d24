"""Repeated runs on arrays and CPU tensors, which `backends/cpu/replay.py` serves with no Python between the kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opwright.backends.cpu.runtime.dlpack import Tensors
from opwright.backends.cpu.runtime.replay import Learner
from opwright.core import handlers
from opwright.core.dispatch import Plan
from opwright.graph.running.engines import Run


class Replays:
    def __init__(self, tensors: Tensors | None = None, settings: Callable[[], object] = handlers.settings) -> None:
        """With `tensors`, a replay only finds the plan, which autograd must see run."""
        self.settings, self._tensors = settings, tensors
        self.array_types = (np.ndarray, *(tensors.types if tensors else ()))
        self.replay: Callable[..., Any] = lambda *_: None
        """Takes None, the arrays, all else that chose the run, and the settings. It gives None for a new call."""
        self._scripts: dict[Any, Any] = {}
        self._learners: dict[Any, Any] = {}

    def learn(self, run: Run, plan: Plan, arrays: Sequence[Any], *choices: Any) -> None:
        """Have `plan(None, arrays)`, which is made of `run`, serve calls like this one. It must have run once."""
        if (learner := self._learners.get(run)) is None:
            handlers.keep_plan(self._learners, run, learner := Learner(self._tensors, rehearses=not self._tensors))
        self.replay = learner(self._scripts, plan, (None, arrays), (*choices, self.settings())) or self.replay

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with none."""
        return Replays, ()
