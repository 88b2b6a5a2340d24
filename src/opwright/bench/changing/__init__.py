"""Calls whose sizes change every time. Times are means, so a rehearsal or a compilation counts."""

import statistics
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opwright.bench import timing
from opwright.bench.checks import WrongResultError

Job = Callable[..., Any]

_SPREAD = 0.4
_WARMING_CALLS = 4
FEWEST_TURNS, LEAST_SECONDS = 5, 1.0
# A turn's inputs are made beforehand. They should be in the cache if a program's would be.
_TURN_BYTES, _MOST_IN_A_TURN = 12 << 20, 100


class Case(NamedTuple):
    name: str
    typical: int
    draw: Callable[[int], Sequence[Any]]
    """The arguments of a call of this size."""
    ours: Job
    peers: dict[str, Job]


@dataclass(frozen=True)
class Timed(timing.BesidePeers):
    name: str
    calls: int
    seconds: float
    peers: dict[str, float]


def typical(seed: int, name: str, nominal: int, low: int, high: int) -> int:
    """Seed 0 keeps the nominal size. Any other draws one from the range, evenly in its logarithm."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return round(low * (high / low) ** rng.random()) if seed else nominal


def _sizes(around: int, seed: int) -> Iterator[int]:
    """None comes again until all have."""
    rng, reach = np.random.default_rng(seed), int(_SPREAD * around)
    while True:
        yield from (rng.permutation(2 * reach + 1) + around - reach).tolist()


def _leaves(result: Any) -> list[Any]:
    results = result if isinstance(result, tuple) else (result,)
    return [
        np.asarray(each.detach().cpu() if hasattr(each, "detach") else each) for each in results if each is not None
    ]


def _check(case: Case, arguments: Sequence[Any]) -> None:
    ours = _leaves(case.ours(*arguments))
    for name, peer in case.peers.items():
        for found, expected in zip(ours, _leaves(peer(*arguments)), strict=True):
            scale = float(np.abs(expected).max(initial=0))
            if found.shape != expected.shape or not np.allclose(found, expected, 0, 1e-4 * scale, equal_nan=True):
                raise WrongResultError(f"{case.name}: {name} gives another result")


def timed(case: Case, seed: int, wait: Callable[[], object] = lambda: None) -> Timed:
    """Each contender gets the same inputs, and the first turn in rotation. `wait` returns when a device is idle."""
    sizes, contenders = _sizes(case.typical, seed), {"ours": case.ours} | case.peers
    for _ in range(_WARMING_CALLS):
        _check(case, arguments := case.draw(next(sizes)))
    input_bytes = sum(getattr(each, "nbytes", 0) for each in arguments)
    in_a_turn = max(2, min(_TURN_BYTES // input_bytes, _MOST_IN_A_TURN))
    totals, calls = dict.fromkeys(contenders, 0.0), 0
    start, order = time.perf_counter(), list(contenders)
    while calls < FEWEST_TURNS * in_a_turn or time.perf_counter() - start < LEAST_SECONDS:
        batches = [case.draw(next(sizes)) for _ in range(in_a_turn)]
        for name in (order := [*order[1:], order[0]]):
            job = contenders[name]
            wait()
            before = time.perf_counter()
            for batch in batches:
                job(*batch)
            wait()
            totals[name] += time.perf_counter() - before
        calls += in_a_turn
    means = {name: total / calls for name, total in totals.items()}
    return Timed(case.name, calls, means.pop("ours"), means)


def summary(cases: Sequence[Timed]) -> Iterator[str]:
    regimes: dict[str, list[float]] = {}
    for case in cases:
        regimes.setdefault(case.name.partition(":")[0], []).append(case.ratio)
    everything = [case.ratio for case in cases]
    for name, ratios in (regimes | {"all": everything}).items():
        mean = statistics.geometric_mean(ratios)
        yield f"{name}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x, {len(ratios)} cases"
    met = statistics.geometric_mean(everything) >= 2.2 and min(everything) >= 1
    yield f"Target of a 2.2x geometric mean with no case below 1x: {'met' if met else 'missed'}"
