"""Repeated runs on arrays and CPU tensors, which `backends/cpu/replay.py` serves with no Python between the kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opwright.arrays.ndarray import Plan
from opwright.backends.cpu.runtime.dlpack import Tensors
from opwright.core import handlers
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

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with none."""
        return Replays, ()
