"""Timing contenders in turn."""

import statistics
import time
from collections.abc import Callable
from typing import Any

_ROUNDS = 5
_TURN_SECONDS = 0.03
# Thread pools spin for a while after a call, and would slow the next contender.
_PAUSE_SECONDS = 0.04
_OUT_OF_THE_RACE = 2.5


def _turn(call: Callable[[], Any]) -> list[float]:
    """Seconds per call, for as many calls as fit in a turn. The quickest calls are timed in batches."""
    time.sleep(_PAUSE_SECONDS)
    samples: list[float] = []
    batch, start = 1, time.perf_counter()
    while not samples or time.perf_counter() - start < _TURN_SECONDS:
        before = time.perf_counter()
        for _ in range(batch):
            call()
        samples.append((time.perf_counter() - before) / batch)
        batch = 20 if samples[-1] < 2e-5 else 1
    return samples


def median_times(contenders: dict[str, Callable[[], Any]], *, peers: set[str]) -> dict[str, float]:
    """Median seconds per call. After two rounds, peers far behind the fastest peer are timed no further."""
    medians: dict[str, list[float]] = {name: [] for name in contenders}
    racing = dict(contenders)
    for finished in range(1, _ROUNDS + 1):
        for name, call in racing.items():
            medians[name].append(statistics.median(_turn(call)))
        best = min((min(medians[name]) for name in peers), default=0.0)
        limit = best * (_OUT_OF_THE_RACE if finished > 1 else 3 * _OUT_OF_THE_RACE)
        racing = {name: call for name, call in racing.items() if name not in peers or min(medians[name]) <= limit}
    return {name: statistics.median(times) for name, times in medians.items()}
