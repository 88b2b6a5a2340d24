"""`--impl`: a Python function in a worker process, which is started again after a crash or a hang."""

import math
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from opwright.core import system
from opwright.core.parameters import Array
from opwright.tables.errors import Fault
from opwright.tables.subjects.wire import receive, send
from opwright.tables.trial import Answer, Trial

# Importing a framework and opening a device can take far longer than any one call.
_SECONDS_TO_START = 300
_SECONDS_TO_EXIT = 2
_STANDARD_ERROR = 2

Meanwhile = Callable[[], None] | None


class Isolated:
    def __init__(self, target: str, timeout: float) -> None:
        """Raises Fault if the function cannot be loaded."""
        if not all(target.rpartition(":")):
            raise Fault("unloadable", f"{target!r} is not module:function or file.py:function")
        self._target, self._timeout, self._folder = target, timeout, Path.cwd()
        self._start()

    def answer(self, trial: Trial) -> Answer:
        request = {"operator": trial.row.operator, "parameters": trial.row.parameters, "timed": False}
        reply, outputs = self._call(request, trial.inputs, self._timeout, trial.think_ahead)
        if "refusal" in reply:
            return Answer(refusal=reply["refusal"])
        if trial.misfit:
            # The function is given no outputs to check, so the check is made for it.
            return Answer(refusal=str(trial.misfit))
        if not trial.row.timed or trial.row.expected_error:
            return Answer(outputs)
        reply, _ = self._call(request | {"timed": True}, trial.inputs, self._timeout + 1)
        return Answer(outputs, seconds=reply["seconds"])

    def close(self) -> None:
        """Let the worker end by itself, so that it can release its device."""
        self._stop(_SECONDS_TO_EXIT)

    def _start(self) -> None:
        # What the function prints stays out of the report.
        arguments = ["-m", "opwright.tables.subjects.worker", self._target]
        self._process, self._link = system.start_worker(arguments, cwd=self._folder, stdout=_STANDARD_ERROR)
        self._swept = False
        try:
            self._exchange(None, [], _SECONDS_TO_START)
        except Fault as fault:
            self._stop(_SECONDS_TO_EXIT)
            raise Fault("unloadable", f"cannot load {self._target}: {fault}") from None

    def _call(
        self, request: dict[str, Any], inputs: list[Array], timeout: float, meanwhile: Meanwhile = None
    ) -> tuple[dict[str, Any], list[Array]]:
        if self._process.poll() is not None:
            self._stop(0)
            self._start()
        return self._exchange(request | {"alarm": math.ceil(timeout) + 5}, inputs, timeout, meanwhile)

    def _exchange(
        self, request: dict[str, Any] | None, inputs: list[Array], timeout: float, meanwhile: Meanwhile = None
    ) -> tuple[dict[str, Any], list[Array]]:
        try:
            if request:
                self._link.settimeout(timeout)
                send(self._link, request, inputs)
            if meanwhile:
                meanwhile()
            reply, outputs = receive(self._link, time.monotonic() + timeout)
        except TimeoutError:
            # A child of the worker can hold the socket open after the worker has died.
            if self._process.poll() is not None:
                raise Fault("crashed", self._stop(0)) from None
            self._stop(0)
            raise Fault("hung", f"gave no answer within {timeout:g} s, and was stopped") from None
        except (EOFError, OSError, ValueError, KeyError):
            raise Fault("crashed", self._stop(_SECONDS_TO_EXIT)) from None
        except BaseException:
            self._stop(0)  # The rest of this reply would be taken for the next.
            raise
        if "fault" in reply:
            raise Fault("misshapen", reply["fault"])
        return reply, outputs

    def _stop(self, patience: float) -> str:
        """End the worker and its children, and say how it ended."""
        self._link.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        if not self._swept:  # Once only: the number may later be another process's.
            system.kill_worker(self._process)
        self._swept = True
        return system.described_exit(self._process.wait())
