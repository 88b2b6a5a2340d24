"""Watching the native path, and going without it."""

from contextlib import contextmanager
from unittest import mock

from opwright.backends.cpu.runtime import rehearsal, replay


def planned_afresh():
    """As under OPWRIGHT_REPLAY=0, for the graphs and fused functions that are first run meanwhile."""
    return mock.patch.object(replay.Replayer, "run", lambda _, function, *arguments: function(*arguments))


@contextmanager
def rehearsals():
    """Gives a list of the functions that are rehearsed."""
    found, script = [], rehearsal.Rehearsal.script

    def counted(self, function, arguments):
        found.append(function)
        return script(self, function, arguments)

    with mock.patch.object(rehearsal.Rehearsal, "script", counted):
        yield found
