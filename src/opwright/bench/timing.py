"""Timing contenders in turn."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

_OUT_OF_THE_RACE = 2.5
# Another thread's time is counted only at the scheduler's ticks, which may be this far apart.
_GLANCE_SECONDS = 0.011


class BesidePeers:
    """For a record of our time and the peers'."""

    seconds: float
    peers: dict[str, float]

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest_peer] / self.seconds


class Pace(NamedTuple):
    rounds: int
    turn_seconds: float
    longest_pause: float
    clear_lead: float | None = None
    """If the first contender is this many times as fast as every peer, two rounds will do."""
    wait: Callable[[Any], object] | None = None
    """Where calls only queue their work, this waits for the last result of a batch."""


CAREFUL = Pace(5, 0.03, 0.5)
BRISK = Pace(5, 0.01, 0.5, clear_lead=1.2)


def _pause(longest: float) -> None:
    """Until the process is idle. Thread pools spin after a call, some for 50 ms, and would slow the next contender."""
    deadline = time.perf_counter() + longest
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(_GLANCE_SECONDS)
        if time.process_time() - used < _GLANCE_SECONDS / 10:
            return


def _turn(call: Callable[[], Any], pace: Pace) -> list[float]:
    """Seconds per call, for as many calls as fit in a turn. The quickest calls are timed in batches."""
    _pause(pace.longest_pause)
    samples: list[float] = []
    batch, start = 1, time.perf_counter()
    while not samples or time.perf_counter() - start < pace.turn_seconds:
        before = time.perf_counter()
        if pace.wait:
            pace.wait(_last_of(batch, call))
        else:
            for _ in range(batch):
                call()
        samples.append((time.perf_counter() - before) / batch)
        batch = 20 if samples[-1] < (pace.turn_seconds / 4 if pace.wait else 2e-5) else 1
    # The first call had an empty queue, so the device waited for it.
    return samples[1:] if pace.wait and len(samples) > 1 else samples


def _last_of(batch: int, call: Callable[[], Any]) -> Any:
    for _ in range(batch - 1):
        call()
    return call()


def median_times(contenders: dict[str, Callable[[], Any]], pace: Pace, *, peers: set[str]) -> dict[str, float]:
    """Median seconds per call. After two rounds, peers far behind the fastest peer are timed no further."""
    medians: dict[str, list[float]] = {name: [] for name in contenders}
    racing, first = dict(contenders), next(iter(medians.values()))
    for finished in range(1, pace.rounds + 1):
        for name, call in racing.items():
            medians[name].append(statistics.median(_turn(call, pace)))
        best = min((min(medians[name]) for name in peers), default=0.0)
        if pace.clear_lead and finished > 1 and max(first) * pace.clear_lead < best:
            break
        limit = best * (_OUT_OF_THE_RACE if finished > 1 else 3 * _OUT_OF_THE_RACE)
        racing = {name: call for name, call in racing.items() if name not in peers or min(medians[name]) <= limit}
    return {name: statistics.median(times) for name, times in medians.items()}
