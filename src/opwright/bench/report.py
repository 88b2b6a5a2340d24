"""The benchmark's results as text, as JSON and as a chart."""

import platform
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import opwright
from opwright.backends.cpu.jit.target import cpu
from opwright.backends.cpu.runtime.threads import get_num_threads
from opwright.bench import chart, jobs
from opwright.bench.changing import Timed
from opwright.bench.speed import Measurement

HEADER = f"{'case':<72}{'ours':>10}{'peer':>10}{'ratio':>7}{'/floor':>7}{'scratch':>9}  fastest peer"


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def line(case: Measurement) -> str:
    times = f"{_duration(case.seconds):>10}{_duration(case.peers[case.fastest_peer]):>10}{case.ratio:>7.2f}"
    floor = f"{case.over_floor:.2f}" if case.over_floor else ""
    scratch = "" if case.scratch_bytes is None else f"{case.scratch_bytes / 1e6:.1f} MB"
    return f"{f'{case.operator}: {case.name} ({case.size})':<72}{times}{floor:>7}{scratch:>9}  {case.fastest_peer}"


def changing_line(case: Timed) -> str:
    times = f"{_duration(case.seconds):>10}{_duration(case.peers[case.fastest_peer]):>10}{case.ratio:>7.2f}"
    return f"{case.name:<52}{times}{case.calls:>7} calls  {case.fastest_peer}"


def job_line(step: jobs.Timed) -> str:
    times = f"{_duration(step.seconds):>11}{_duration(step.peers[step.fastest_peer]):>11}{step.ratio:>7.2f}"
    line = f"{f'{step.job}: {step.name}':<52}{times}  {step.fastest_peer}"
    if peaks := step.peak_bytes:
        line += f"; peak memory {peaks['ours'] / 1e6:,.0f} MB against {peaks[step.fastest_peer] / 1e6:,.0f} MB"
    return line


def _ratios(cases: Sequence[Measurement]) -> dict[str, list[float]]:
    """The ratios of the mid and large cases, by operator."""
    ratios: dict[str, list[float]] = {}
    for case in cases:
        if case.size != "tiny":
            ratios.setdefault(case.operator, []).append(case.ratio)
    return ratios


def summary(cases: Sequence[Measurement]) -> Iterator[str]:
    ratios = _ratios(cases)
    everything = [ratio for each in ratios.values() for ratio in each]
    for name, each in (ratios | {"mid and large": everything} if ratios else {}).items():
        mean = statistics.geometric_mean(each)
        yield f"{name}: geometric mean {mean:.2f}x, least {min(each):.2f}x, {len(each)} cases"
    if everything:
        met = statistics.geometric_mean(everything) >= 3 and min(everything) >= 1
        yield f"Target of a 3x geometric mean with no case below 1x: {'met' if met else 'missed'}"
        floors = [case.over_floor for case in cases if case.size != "tiny" and case.ratio < 2 and case.over_floor]
        if floors:
            yield f"Of {len(floors)} cases under 2x, {sum(each <= 1.3 for each in floors)} are within 1.3x of the floor"
    if traced := [case for case in cases if case.size == "large" and case.scratch_bytes is not None]:
        share, name = max(
            ((case.scratch_bytes or 0) / case.moved_bytes, f"{case.operator}: {case.name}") for case in traced
        )
        yield f"large: memory beyond the result is at most {share:.0%} of the bytes read and written ({name})"
    if tiny := [1 / case.ratio for case in cases if case.size == "tiny"]:
        within = sum(share <= 1.5 for share in tiny)
        yield f"tiny: {within} of {len(tiny)} cases take at most 1.5x the fastest peer's time; worst {max(tiny):.2f}x"


def ranking(cases: Sequence[Measurement], count: int = 10) -> Iterator[str]:
    """The worst cases, each with its shapes and attributes."""
    tiny, others = ([case for case in cases if (case.size == "tiny") == wanted] for wanted in (True, False))
    for title, ranked in (
        ("Mid and large, by ratio", sorted(others, key=lambda case: case.ratio)),
        ("Mid and large, by distance from the floor", sorted(others, key=lambda case: -(case.over_floor or 0))),
        ("Tiny, by ratio", sorted(tiny, key=lambda case: case.ratio)),
    ):
        if ranked:
            yield f"\n{title}"
        for case in ranked[:count]:
            yield f"{line(case)}\n    {' '.join(map(str, case.shapes))} {case.attributes or ''}"


def machine() -> dict[str, Any]:
    return {"cpu": cpu()[0], "threads": get_num_threads(), "python": platform.python_version()}


def timed_json(cases: Sequence[Timed] | Sequence[jobs.Timed], seed: int) -> dict[str, Any]:
    return {"machine": machine(), "seed": seed, "cases": [asdict(each) | {"ratio": each.ratio} for each in cases]}


def as_json(cases: Sequence[Measurement], seed: int, interfaces: list[str], versions: dict[str, str]) -> dict[str, Any]:
    return {
        "machine": machine(),
        "versions": {"Opwright": opwright.__version__} | versions,
        "interfaces": interfaces,
        "seed": seed,
        "cases": [asdict(case) | {"fastest_peer": case.fastest_peer, "ratio": case.ratio} for case in cases],
    }


def draw_cases(cases: Sequence[Measurement], path: Path) -> None:
    bars = [chart.Bar(name, statistics.geometric_mean(each), each) for name, each in _ratios(cases).items()]
    chart.draw(bars, "dots: mid and large cases; bars: geometric mean", path)


def draw_jobs(steps: Sequence[jobs.Timed], path: Path) -> None:
    bars = [chart.Bar(job, jobs.ratio(own), [step.ratio for step in own]) for job, own in jobs.by_job(steps)]
    chart.draw(sorted(bars, key=lambda bar: -bar.ratio), "dots: steps or models; bars: their total time", path)
