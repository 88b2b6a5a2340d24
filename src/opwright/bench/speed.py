"""One case of the benchmark: verify, then time beside the peers and a plain copy."""

import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.runtime.memory import forget_blocks
from opwright.bench import timing
from opwright.bench.checks import WrongResultError, checked_rivals
from opwright.bench.interfaces import Race
from opwright.bench.workloads import Draw, Problem, Workload, function_for
from opwright.core.registry import FUNCTIONS
from opwright.ops.layout.unpack import unpack


@dataclass(frozen=True)
class Measurement(timing.BesidePeers):
    operator: str
    name: str
    size: str
    shapes: list[tuple[int, ...]]
    seconds: float
    attributes: dict[str, Any]
    peers: dict[str, float]
    floor_seconds: float | None
    """A tiny case has none."""
    moved_bytes: int
    scratch_bytes: int | None
    """Peak memory beyond the result, where it can be traced."""

    @property
    def over_floor(self) -> float | None:
        return self.floor_seconds and self.seconds / self.floor_seconds


def measure(workload: Workload, size: str, seed: int, interface: ModuleType) -> Measurement | None:
    problem = workload.make(Draw(size, seed, workload.name))
    return measure_problem(workload.operator, workload.name, size, problem, interface)


def measure_problem(operator: str, name: str, size: str, problem: Problem, interface: ModuleType) -> Measurement | None:
    """None if the interface or its peers cannot run the case."""
    if operator not in FUNCTIONS and not getattr(interface, "RUNS_GRAPHS", False):
        return None
    case = verified(operator, name, size, problem, interface.race(function_for(operator), problem))
    return case.timed() if case else None


class Verified(NamedTuple):
    """A case whose contenders have each run once, and whose result is right."""

    operator: str
    name: str
    size: str
    problem: Problem
    race: Race
    result_bytes: int

    def timed(self) -> Measurement:
        operator, name, size, problem, race, result_bytes = self
        rivals = {idiom: rival.call for idiom, rival in race.rivals.items()}
        read = result_bytes if race.backward else _bytes_read(operator, problem)
        moved = read + result_bytes - 2 * _bytes_left_alone(problem)
        copies = {} if size == "tiny" else (race.copies or _copies)(moved)
        pace = race.pace or (timing.BRISK if problem.drawn else timing.CAREFUL)
        with np.errstate(all="ignore"):
            times = timing.median_times({"ours": race.ours.call} | rivals | copies, pace, peers=set(rivals))
        traced, allocated = race.traced and size != "tiny", result_bytes * (not problem.in_place)
        return Measurement(
            *(operator, name, size, [x.shape for x in problem.arrays[:4]], times["ours"]),
            attributes={key: value for key, value in problem.attributes.items() if not callable(value)},
            peers={idiom: times[idiom] for idiom in rivals},
            floor_seconds=min((times[copy] for copy in copies), default=None),
            moved_bytes=moved,
            scratch_bytes=max(0, _peak_bytes(race.ours.call) - allocated) if traced else None,
        )


def verified(operator: str, name: str, size: str, problem: Problem, race: Race | None) -> Verified | None:
    """None if no peer can run the case."""
    if race is None or not race.rivals:
        return None
    with np.errstate(all="ignore"):
        results = race.ours.results()
        try:
            rivals = checked_rivals(operator, problem, race, results)
        except WrongResultError as error:
            raise WrongResultError(f"{operator}, {name}, {size}: {error}") from None
    result_bytes = sum(y.nbytes for y in results)
    return Verified(operator, name, size, problem, race._replace(rivals=rivals), result_bytes) if rivals else None


def _bytes_read(operator: str, problem: Problem) -> int:
    """Of some inputs only the shape is read."""
    read = problem.call(FUNCTIONS[operator]).lower().inputs if operator in FUNCTIONS else problem.arrays
    return sum(x.nbytes for x in read)


def _bytes_left_alone(problem: Problem) -> int:
    """In place, the slices that no index names."""
    if not problem.in_place:
        return 0
    x, indices, _ = problem.inputs
    named = np.bincount(indices, minlength=x.shape[problem.attributes["axis"]]) > 0
    return int(x.nbytes * (1 - named.mean()))


def _copies(moved: int) -> dict[str, Callable[[], Any]]:
    """Ways to stream this many bytes, half in and half out. The faster one sets the floor."""
    source = np.ones((1, moved // 2), np.uint8)
    target = source.copy()
    return {"copy on one thread": lambda: np.copyto(target, source), "copy on all threads": lambda: unpack(source)}


def _peak_bytes(call: Callable[[], Any]) -> int:
    """Kernels allocate nothing themselves, so NumPy's tracing sees all of it."""
    forget_blocks()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        forget_blocks()
