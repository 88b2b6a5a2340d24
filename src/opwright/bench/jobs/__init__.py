"""Whole jobs: a user's program from its inputs to its answer, beside the same program in other libraries.

A job is a module here. Its `NEEDS` lists the packages without which it cannot run, and `steps(small, seed)` yields what
is timed. Our side is a file of `examples/` or a peer's own code, so that the figures are those of code that users read.
"""

import ctypes
import gc
import pkgutil
import runpy
import statistics
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module, metadata
from itertools import groupby
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import psutil

from opwright.backends.cpu.runtime.memory import forget_blocks
from opwright.bench import timing
from opwright.bench.checks import WrongResultError


class UnavailableError(Exception):
    """A job's data cannot be had."""


class Program(NamedTuple):
    run: Callable[[], Any]
    """What is timed. It starts from its library's own inputs, and returns when the result is ready."""
    answer: Callable[[Any], Sequence[Any]] = tuple
    """That result as arrays, in an order that all the programs share."""


class Step(NamedTuple):
    job: str
    """Steps in a row that share it are added up."""
    name: str
    ours: Program
    peers: dict[str, Program]
    tolerance: float = 1e-9
    """For floats, beside a relative 1e-6. Other answers must be equal."""
    weighed: bool = False
    """Whether peak memory is measured too."""
    least_cosine: float | None = None
    """For answers whose rows are vectors: each must also point this nearly the way that the peer's does."""


@dataclass(frozen=True)
class Timed(timing.BesidePeers):
    job: str
    name: str
    seconds: float
    peers: dict[str, float]
    peak_bytes: dict[str, int] | None = None
    """By peer, and for "ours"."""


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def job_named(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}")


def example(name: str) -> SimpleNamespace:
    """What a file of `examples/` defines. A wheel installs that folder under `share/opwright`."""
    path = Path(__file__).parents[4] / "examples" / name
    if not path.is_file():
        files = metadata.files("opwright") or ()
        path = next(Path(each.locate()) for each in files if each.parts[-2:] == ("examples", name))
    return SimpleNamespace(**runpy.run_path(str(path)))


def verify(step: Step) -> None:
    ours = [np.asarray(each) for each in step.ours.answer(step.ours.run())]
    for name, peer in step.peers.items():
        theirs = [np.asarray(each) for each in peer.answer(peer.run())]
        if len(ours) != len(theirs) or not all(_agree(*pair, step) for pair in zip(ours, theirs, strict=True)):
            raise WrongResultError(f"{step.job}, {step.name}: {name} gives another result")


def _agree(found: Any, expected: Any, step: Step) -> bool:
    if found.dtype.kind != "f" or found.shape != expected.shape:
        return np.array_equal(found, expected)
    if step.least_cosine is not None:
        lengths = np.linalg.norm(found, axis=-1) * np.linalg.norm(expected, axis=-1)
        if not np.all((found * expected).sum(-1) > step.least_cosine * lengths):
            return False
    return np.allclose(found, expected, 1e-6, step.tolerance, equal_nan=True)


def timed(step: Step) -> Timed:
    verify(step)
    programs = {"ours": step.ours} | step.peers
    times = timing.median_times({name: each.run for name, each in programs.items()}, timing.BRISK, peers={*step.peers})
    peaks = {name: peak_bytes(each.run) for name, each in programs.items()} if step.weighed else None
    return Timed(step.job, step.name, times.pop("ours"), times, peaks)


def peak_bytes(run: Callable[[], Any]) -> int:
    """How far the resident memory rises, sampled each millisecond. Python traces no framework's allocations."""
    gc.collect()
    forget_blocks()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    process, done = psutil.Process(), threading.Event()
    samples: list[int] = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.001):
            samples.append(process.memory_info().rss)

    (sampler := threading.Thread(target=sample)).start()
    try:
        run()
    finally:
        done.set()
        sampler.join()
    return max(samples) - samples[0]


def by_job(steps: Sequence[Timed]) -> list[tuple[str, list[Timed]]]:
    return [(job, list(own)) for job, own in groupby(steps, lambda step: step.job)]


def ratio(steps: Sequence[Timed]) -> float:
    """A job's ratio is that of the total times, with the fastest peer at each step."""
    return sum(step.peers[step.fastest_peer] for step in steps) / sum(step.seconds for step in steps)


def summary(steps: Sequence[Timed]) -> Iterator[str]:
    totals = []
    for job, own in by_job(steps):
        totals.append(ratio(own))
        ratios = [step.ratio for step in own]
        spread = f" (geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x)"
        yield f"{job}: {totals[-1]:.2f}x{spread * (len(own) > 1)}"
    mean = statistics.geometric_mean(totals)
    yield f"all: geometric mean {mean:.2f}x, least {min(totals):.2f}x"
    yield f"Target of a 2x geometric mean with no job below 1x: {'met' if mean >= 2 and min(totals) >= 1 else 'missed'}"
