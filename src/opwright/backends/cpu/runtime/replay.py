"""Repeated calls on arrays and CPU tensors, with no Python between the arguments and the result.

A replayer is a built-in function of `out`, the inputs and the attributes. It reads their signature, looks that up, and
follows the script that a rehearsal of the plan has given. Without one it returns None. Its code is `kernels/replay.py`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.jit.variants import CHECKS_BOUNDS, Variant
from opwright.backends.cpu.runtime import cpython
from opwright.backends.cpu.runtime.dlpack import Reading, Tensors
from opwright.backends.cpu.runtime.rehearsal import Action, Kind, Rehearsal, StandIn, under_way
from opwright.core.dispatch import Plan
from opwright.core.handlers import keep_plan
from opwright.core.parameters import Array

REPLAY = Variant("runtime.replay_kernel.replay")

# What a replayer has room for on its stack.
MOST_VALUES = 1024
SIGNATURE_WORDS = 4096

# Signatures know dtypes and text by their addresses, so a program may give one plan any number of them.
_SIGNATURES_PER_PLAN = 4
# A rehearsal of a plan with more arrays would cost more than all its replays save.
_MOST_REHEARSED = 64


class Script(NamedTuple):
    """After these come the actions: each has the words of a `Step`, and then its numbers."""

    plan: int
    arguments: int
    """How many of the arguments the plan takes."""
    actions: int
    """With none, the plan itself is called."""
    values: int
    result: int


class Step(NamedTuple):
    kind: int
    target: int
    subject: int
    numbers: int


@cache
def _words_for_numpy_alone() -> Array:
    return np.array([*(cpython.api() or ()), *Reading()], np.int64)


class Learner:
    """Gives one plan scripts. Unless it `rehearses`, they only call the plan."""

    def __init__(self, tensors: Tensors | None = None, *, rehearses: bool = True) -> None:
        self.tensors, self.rehearses, self.left = tensors, rehearses, _SIGNATURES_PER_PLAN

    def _replayer(self, scripts: dict[object, object] | None) -> Callable[..., Any]:
        """With no scripts, it returns the signature, or None for a call that has none."""
        words = self.tensors.words if self.tensors else _words_for_numpy_alone()
        return cpython.builtin(REPLAY, (words, scripts), self.tensors)

    def _as_array(self, value: Any) -> Any:
        """From here on, only which arguments are arrays matters."""
        if type(value) in (list, tuple):
            return [self._as_array(each) if type(each) not in (list, tuple) else each for each in value]
        return np.empty(0) if self.tensors and type(value) in self.tensors.types else value

    def __call__(
        self, scripts: dict[object, object], plan: Plan, given: Sequence[Any], attributes: Sequence[Any]
    ) -> Callable[..., Any] | None:
        """Add a script for `plan(*given)`, and return a replayer. The first that is given is `out`."""
        if not self.left or under_way or CHECKS_BOUNDS or cpython.api() is None:
            return None
        self.left -= 1
        signature = self._replayer(None)(*given, *attributes)
        given, attributes = [*map(self._as_array, given)], [*map(self._as_array, attributes)]
        if signature is None or (known := _known_by_address(given, attributes)) is None:
            return None
        header, actions = Script(id(plan), len(given), 0, 0, 0), list[Action]()
        if self.rehearses and len(_leaves(given)) <= _MOST_REHEARSED:
            with suppress(Exception):  # It does more than run jobs.
                rehearsal = Rehearsal(plan, given)
                if rehearsal.values <= MOST_VALUES:
                    actions = _with_drops(rehearsal)
                    header = header._replace(actions=len(actions), values=rehearsal.values, result=rehearsal.result)
        words = list(header)
        for kind, target, subject, numbers in actions:
            words += (*Step(kind, target, id(subject), len(numbers)), *numbers)
        keep_plan(scripts, signature, (np.array(words, np.int64), plan, actions, known))
        return self._replayer(scripts)


def replayed(plan: Plan, learner: Learner) -> Plan:
    """A plan of `out` and a list of arrays, for a caller that has chosen it already, with a replayer of its own."""
    scripts: dict[object, object] = {}
    has_run = False
    replay: Callable[..., Any] = lambda *_: None  # noqa: E731

    def run(out: Any, arrays: Sequence[Any]) -> Any:
        nonlocal replay, has_run
        if (result := replay(out, arrays)) is None:
            if has_run:
                replay = learner(scripts, plan, (out, arrays), ()) or replay
            result, has_run = plan(out, arrays), True
        return result

    return run


def noted(function: Callable[[Any], Any], stand_in: StandIn) -> Any:
    """In a rehearsal, what a function of one value will give."""
    return stand_in.rehearsal.note(Kind.CALL, function, [stand_in.number])


def _leaves(arguments: Sequence[Any]) -> list[Any]:
    return [leaf for each in arguments for leaf in (each if type(each) in (list, tuple) else (each,))]


def _known_by_address(given: Sequence[Any], attributes: Sequence[Any]) -> list[object] | None:
    """What must stay alive for a signature to keep its meaning; or None if contents that it misses could change."""
    known = [each.dtype if type(each) is np.ndarray else each for each in _leaves(given)] + _leaves(attributes)
    return None if any(isinstance(each, list | tuple | dict | np.ndarray) for each in known) else known


def _with_drops(rehearsal: Rehearsal) -> list[Action]:
    """Memory that may be large goes back to the allocator after its last use, for the next action to have."""
    large = {each.target for each in rehearsal.actions if each.kind == Kind.CALL} - {rehearsal.result}
    backwards: list[Action] = []
    for action in reversed(rehearsal.actions):
        read = action.numbers[: {Kind.CALL: None, Kind.JOB: None, Kind.COUNT: 1}.get(action.kind, 0)]
        backwards += [Action(Kind.DROP, number) for number in large.intersection(read)]
        large.difference_update(read)
        backwards.append(action)
    return backwards[::-1]
