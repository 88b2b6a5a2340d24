"""Repeated calls on NumPy arrays, with no Python between the arguments and the result.

A replayer is a built-in function of `out`, the inputs and the attributes. It reads their signature, looks that up, and
follows the script that a rehearsal of the plan has given. Without one it returns None. Its code is `kernels/replay.py`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu import cpython
from opwright.backends.cpu.rehearsal import Action, Kind, Rehearsal, under_way
from opwright.backends.cpu.variants import CHECKS_BOUNDS, Variant
from opwright.core.function import Plan
from opwright.core.handlers import keep_plan

REPLAY = Variant("replay.replay")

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


def replayer(scripts: dict[object, object] | None) -> Callable[..., Any]:
    """With no scripts, it returns the signature, or None for a call that has none."""
    return cpython.builtin(REPLAY, (_api_words(), scripts))


@cache
def _api_words() -> Any:
    return np.array(cpython.api(), np.int64)


@cache
def _signer() -> Callable[..., bytes | None]:
    return replayer(None)


class Learner:
    """Gives one plan scripts."""

    def __init__(self) -> None:
        self.left = _SIGNATURES_PER_PLAN

    def __call__(
        self, scripts: dict[object, object], plan: Plan, given: Sequence[Any], attributes: Sequence[Any]
    ) -> Callable[..., Any] | None:
        """Add a script for `plan(*given)`, and return a replayer. The first that is given is `out`."""
        if not self.left or under_way or CHECKS_BOUNDS or cpython.api() is None:
            return None
        self.left -= 1
        signature, known = _signer()(*given, *attributes), _known_by_address(given, attributes)
        if signature is None or known is None:
            return None
        header, actions = Script(id(plan), len(given), 0, 0, 0), list[Action]()
        if len(_leaves(given)) <= _MOST_REHEARSED:
            with suppress(Exception):  # It does more than run jobs.
                rehearsal = Rehearsal(plan, given)
                if rehearsal.values <= MOST_VALUES:
                    actions = _with_drops(rehearsal)
                    header = header._replace(actions=len(actions), values=rehearsal.values, result=rehearsal.result)
        words = list(header)
        for kind, target, subject, numbers in actions:
            words += (*Step(kind, target, id(subject), len(numbers)), *numbers)
        keep_plan(scripts, signature, (np.array(words, np.int64), plan, actions, known))
        return replayer(scripts)


def replayed(plan: Plan) -> Plan:
    """A plan of `out` and a list of arrays, for a caller that has chosen it already, with a replayer of its own."""
    scripts: dict[object, object] = {}
    learner, has_run = Learner(), False
    replay: Callable[..., Any] = lambda *_: None  # noqa: E731

    def run(out: Any, arrays: Sequence[Any]) -> Any:
        nonlocal replay, has_run
        if (result := replay(out, arrays)) is None:
            if has_run:
                replay = learner(scripts, plan, (out, arrays), ()) or replay
            result, has_run = plan(out, arrays), True
        return result

    return run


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
