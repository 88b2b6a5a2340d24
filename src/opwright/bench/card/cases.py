"""One worker process's cases: it prepares a few while the others do too, and later times them alone."""

import gc
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest import mock

import torch

from opwright.backends.cuda.runtime import tuning
from opwright.bench import sweep
from opwright.bench.interfaces import on_cuda
from opwright.bench.speed import Measurement, Verified, verified
from opwright.bench.timing import median_times
from opwright.bench.workloads import Draw, Problem, function_for, workloads
from opwright.core.handlers import forget_plans


class Case(NamedTuple):
    operator: str
    name: str
    backward: bool = False

    def __str__(self) -> str:
        return f"{self.operator}: {self.name}{', with backward' * self.backward}"


class Settings(NamedTuple):
    size: str
    seed: int
    compilers: bool
    profile: bool
    tiles: str | None
    """How the names of the tiles begin whose other values are tried."""


@dataclass
class Outcome:
    case: Case
    measurement: Measurement | None = None
    failure: str | None = None
    absent: list[str] = field(default_factory=list)
    """The rivals that could not run."""
    kernels: dict[str, float] = field(default_factory=dict)
    """The seconds that the card spends in each kernel of our call."""
    trials: dict[str, float] = field(default_factory=dict)
    """Our time with "tile=value", over that with the tiles in use."""


_prepared: list[tuple[Outcome, Verified | None, list[tuple[str, int]]]] = []


@contextmanager
def _noting_failure(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except Exception:
        outcome.failure = traceback.format_exc(limit=-4)


@contextmanager
def _with_tile(name: str, value: int) -> Iterator[None]:
    forget_plans()
    with mock.patch.dict(tuning.TILES, {name: (value,)}):
        yield
    forget_plans()


def _other_tiles(call: Callable[[], Any], prefix: str) -> list[tuple[str, int]]:
    """The values to try of each tile that the call's plan asks for."""
    forget_plans()
    choices = tuning.TILES
    with mock.patch.object(tuning, "TILES", mock.MagicMock()) as watched:
        watched.__getitem__.side_effect = choices.__getitem__
        call()
    names = dict.fromkeys(each.args[0] for each in watched.__getitem__.call_args_list)
    return [(name, value) for name in names if name.startswith(prefix) for value in choices[name][1:]]


def cases_of(operator: str, backward: bool = False) -> list[Case]:
    """An operator with no workload gets one of the sweep's cases."""
    return [Case(operator, each.name, backward) for each in workloads(operator)] or [Case(operator, "drawn", backward)]


def _problem(case: Case, settings: Settings) -> Problem:
    for workload in workloads(case.operator):
        if workload.name == case.name:
            return workload.make(Draw(settings.size, settings.seed, case.name))
    drawn = sweep.cases(case.operator, "cuda", settings.seed, 1)
    return next(each for each in drawn if each.size == settings.size).problem()


def _runs(rival: Callable[[], Any]) -> bool:
    """PyTorch lacks some gradients and deterministic forms, and fails to compile some idioms."""
    try:
        rival()
    except RuntimeError:
        return False
    return True


def prepare(case: Case, settings: Settings) -> None:
    outcome, ready, trials = Outcome(case), None, []
    with _noting_failure(outcome):
        problem = _problem(case, settings)
        function, compilers = function_for(case.operator), settings.compilers
        race = on_cuda.race(function, problem, backward=case.backward, compilers=compilers)
        if race:
            rivals = {name: rival for name, rival in race.rivals.items() if _runs(rival.call)}
            outcome.absent, race = sorted(race.rivals.keys() - rivals), race._replace(rivals=rivals)
        ready = verified(case.operator, case.name, settings.size, problem, race)
        if ready and settings.tiles is not None:
            for trial in _other_tiles(ready.race.ours.call, settings.tiles):
                with _with_tile(*trial):
                    ready.race.ours.call()
                trials.append(trial)
    _prepared.append((outcome, ready, trials))
    _release()


def _release() -> None:
    """All workers share the card's memory."""
    gc.collect()
    on_cuda.wait()
    torch.cuda.empty_cache()


def _seconds(call: Callable[[], Any]) -> float:
    on_cuda.wait(call())
    return median_times({"ours": call}, on_cuda.PACE, peers=set())["ours"]


def _kernel_seconds(call: Callable[[], Any]) -> dict[str, float]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        on_cuda.wait(call())
    seconds: Any = Counter()
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            seconds[event.name[:60]] += event.device_time * 1e-6
    return dict(seconds)


def time_prepared(settings: Settings) -> list[Outcome]:
    outcomes = [_timed(*each, settings) for each in _prepared]
    _prepared.clear()
    torch.cuda.empty_cache()
    return outcomes


def _timed(outcome: Outcome, ready: Verified | None, trials: list[tuple[str, int]], settings: Settings) -> Outcome:
    if ready:
        with _noting_failure(outcome):
            ours = ready.race.ours.call
            for contender in (*ready.race.rivals.values(), ready.race.ours):
                on_cuda.wait(contender.call())  # No turn must pay for a plan or a compilation that has been dropped.
            outcome.measurement = ready.timed()
            if settings.profile:
                outcome.kernels = _kernel_seconds(ours)
            for name, value in trials:
                with _with_tile(name, value):
                    outcome.trials[f"{name}={value}"] = _seconds(ours) / outcome.measurement.seconds
    return outcome
