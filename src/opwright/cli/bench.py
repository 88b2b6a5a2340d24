"""`opwright bench`: time the operators beside their peers."""

import json
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from fnmatch import fnmatch
from importlib.util import find_spec
from itertools import chain, product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from opwright.bench.speed import Measurement
    from opwright.bench.sweep import Case
    from opwright.bench.workloads import Workload

Named = TypeVar("Named", "Workload", "Case")


class Size(StrEnum):
    tiny = "tiny"
    mid = "mid"
    large = "large"


class Interface(StrEnum):
    numpy = "numpy"
    torch = "torch"
    jax = "jax"
    dask = "dask"
    graph = "graph"
    command = "command"
    cuda = "cuda"


def bench(
    operators: Annotated[list[str] | None, typer.Argument(metavar="[OP]...", help="By default, all.")] = None,
    size: Annotated[list[Size] | None, typer.Option(help="Only cases of this size; may be repeated.")] = None,
    name: Annotated[str, typer.Option(metavar="GLOB", help="Only cases whose name matches.")] = "*",
    interface: Annotated[
        list[Interface] | None,
        typer.Option(
            help="How to call the operators. By default numpy, or in a sweep all on the CPU. May be repeated."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="0 times the nominal shapes; any other draws fresh ones.")] = 0,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Draw shapes, dtypes, axes, layouts and threads at random; rank the worst.")
    ] = False,
    draws: Annotated[int, typer.Option(min=1, help="A sweep's cases for each operator, interface and size.")] = 1,
    changing: Annotated[
        bool, typer.Option("--changing", help="Time calls whose sizes change every time instead; choose with --name.")
    ] = False,
    jobs: Annotated[
        bool, typer.Option("--jobs", help="Time whole jobs instead; name them in place of OP, and steps with --name.")
    ] = False,
    startup: Annotated[bool, typer.Option("--startup", help="Time imports and first calls instead.")] = False,
    overhead: Annotated[
        bool, typer.Option("--overhead", help="Time what the PyTorch adaptor adds to a call instead.")
    ] = False,
    model: Annotated[
        bool, typer.Option("--model", help="Model the work and the longest chain on --threads threads instead.")
    ] = False,
    threads: Annotated[
        int | None, typer.Option(min=1, max=1024, metavar="N", help="The threads to model; by default 64.")
    ] = None,
    json_path: Annotated[Path | None, typer.Option("--json", dir_okay=False, help="Write every figure here.")] = None,
    chart: Annotated[Path | None, typer.Option(dir_okay=False, help="Draw the ratios, as .svg or .png.")] = None,
) -> None:
    """Time operators beside whichever of NumPy, PyTorch, JAX and ONNX Runtime are installed."""
    from opwright.bench import report
    from opwright.bench.checks import WrongResultError
    from opwright.bench.workloads import SIZES
    from opwright.cli.ops import check_settings

    check_settings()
    if sweep + changing + jobs + startup + overhead + model > 1:
        raise typer.BadParameter("give only one of --sweep, --changing, --jobs, --startup, --overhead and --model")
    if threads and not model:
        raise typer.BadParameter(
            "it goes with --model; to time on fewer threads, set OPWRIGHT_NUM_THREADS", param_hint="--threads"
        )
    if model:
        if interface:
            raise typer.BadParameter("it takes no --interface", param_hint="--model")
        _check_outputs(json_path, chart, charted=False)
        _model(_operators(operators, sweep=True), name, size or [Size.large], seed, threads or 64, json_path)
        return
    if jobs:
        if interface or size not in (None, [], [Size.tiny], [Size.large]):
            raise typer.BadParameter("it takes no --interface, and one --size: tiny or large", param_hint="--jobs")
        _check_outputs(json_path, chart, charted=True)
        _time_jobs(operators, name, size == [Size.tiny], seed, json_path, chart)
        return
    if changing and (operators or size or interface):
        raise typer.BadParameter("choose its cases with --name, such as --name 'molecules*'", param_hint="--changing")
    chosen = _operators(operators, sweep=sweep)
    _check_outputs(json_path, chart, charted=not (changing or startup or overhead) and size != [Size.tiny])
    if changing:
        _time_changing(name, seed, json_path)
        return
    if startup:
        _time_startup(chosen, json_path)
        return
    if overhead:
        _time_overhead(_workloads(chosen, name), seed, json_path)
        return
    interfaces, versions = _interfaces(interface, sweep=sweep)
    sizes = list(map(str, size or SIZES))
    measurements = (
        _swept(chosen, name, interfaces, sizes, seed, draws)
        if sweep
        else _regimes(_workloads(chosen, name), interfaces, sizes, seed)
    )
    typer.echo(f"Peers: {', '.join(f'{peer} {version}' for peer, version in versions.items())}\n{report.HEADER}")
    cases = []
    try:
        for case in measurements:
            cases.append(case)
            typer.echo(report.line(case))
    except WrongResultError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
    finally:
        # A sweep can take an hour, so one that is cut short keeps its figures.
        _write_json(json_path, report.as_json(cases, seed, interfaces, versions))
    typer.echo("\n".join(["", *report.summary(cases), *(report.ranking(cases) if sweep else ())]))
    if chart:
        report.draw_cases(cases, chart)


def _operators(asked: list[str] | None, *, sweep: bool) -> list[str]:
    from opwright.bench.workloads import suite_by_operator, swept_by
    from opwright.cli.ops import function_named

    suites = suite_by_operator()
    timed = [each for each, suite in suites.items() if each in (swept_by(suite) if sweep else suite.REGIMES)]
    chosen = [each if each in suites else function_named(each).__name__ for each in asked or timed]
    for each in chosen:
        if each not in timed:
            raise typer.BadParameter(f"{each} " + ("is timed only by --sweep" if each in suites else "has no peers"))
    return chosen


def _interfaces(asked: list[Interface] | None, *, sweep: bool) -> tuple[list[str], dict[str, str]]:
    """Their names, and the peers' versions. Unless it was asked for, one that is not installed is left out."""
    from opwright.bench.interfaces import interface_named

    names, versions = [], dict[str, str]()
    for each in asked or (list(Interface)[:-1] if sweep else [Interface.numpy]):
        try:
            versions |= interface_named(each).versions()
            names.append(str(each))
        except ImportError as error:
            needs = f'{error}; it needs the extra "{"onnx" if each is Interface.command else each}"'
            if asked:
                raise typer.BadParameter(needs, param_hint="--interface") from None
            typer.echo(f"Leaving out {each}: {needs}")
    return names, versions


def _named(cases: list[Named], name: str) -> list[Named]:
    if not (selected := [case for case in cases if fnmatch(case.name, name)]):
        raise typer.BadParameter(f"no case is named {name!r}", param_hint="--name")
    return selected


def _workloads(operators: list[str], name: str) -> list["Workload"]:
    from opwright.bench.workloads import workloads

    return _named([each for operator in operators for each in workloads(operator)], name)


def _regimes(selected: list["Workload"], interfaces: list[str], sizes: list[str], seed: int) -> Iterator["Measurement"]:
    from opwright.bench.interfaces import interface_named
    from opwright.bench.speed import measure

    for interface, workload, size in product(interfaces, selected, sizes):
        if case := measure(workload, size, seed, interface_named(interface)):
            yield replace(case, name=f"{interface} {case.name}") if len(interfaces) > 1 else case


def _swept(
    operators: list[str], name: str, interfaces: list[str], sizes: list[str], seed: int, draws: int
) -> Iterator["Measurement"]:
    from opwright.bench import sweep

    drawn = (
        case for each, operator in product(interfaces, operators) for case in sweep.cases(operator, each, seed, draws)
    )
    return sweep.measurements(_named([case for case in drawn if case.size in sizes], name))


def _time_changing(name: str, seed: int, json_path: Path | None) -> None:
    from opwright.bench import changing, report
    from opwright.bench.changing import arrays
    from opwright.bench.checks import WrongResultError

    cases = arrays.cases(seed)
    if find_spec("torch"):
        from opwright.bench.changing import tensors

        cases = chain(tensors.cases(seed), cases)
    else:
        typer.echo('Leaving out graphs and tokens: they need the extra "torch"')
    timed = []
    try:
        for case in (case for case in cases if fnmatch(case.name, name)):
            timed.append(changing.timed(case, seed))
            typer.echo(report.changing_line(timed[-1]))
    except WrongResultError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
    if not timed:
        raise typer.BadParameter(f"no case is named {name!r}", param_hint="--name")
    typer.echo("\n".join(["", *changing.summary(timed)]))
    _write_json(json_path, report.timed_json(timed, seed))


def _time_jobs(
    asked: list[str] | None, name: str, small: bool, seed: int, json_path: Path | None, chart: Path | None
) -> None:
    from opwright.bench import jobs, report
    from opwright.bench.checks import WrongResultError

    if unknown := [each for each in asked or () if each not in jobs.names()]:
        raise typer.BadParameter(f"no job is named {unknown[0]!r}; there are {', '.join(jobs.names())}")
    timed = []
    try:
        for each in asked or jobs.names():
            job = jobs.job_named(each)
            if missing := [package for package in job.NEEDS if not find_spec(package)]:
                typer.echo(f'Leaving out {each}: it needs {", ".join(missing)}, from the extras "bench" and "dask"')
                continue
            try:
                for step in (step for step in job.steps(small, seed) if fnmatch(step.name, name)):
                    timed.append(jobs.timed(step))
                    typer.echo(report.job_line(timed[-1]))
            except jobs.UnavailableError as error:
                typer.echo(f"Leaving out {each}: {error}")
    except WrongResultError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
    if not timed:
        raise typer.BadParameter(f"no step of a job that can run is named {name!r}")
    typer.echo("\n".join(["", *jobs.summary(timed)]))
    _write_json(json_path, report.timed_json(timed, seed))
    if chart:
        report.draw_jobs(timed, chart)


def _model(operators: list[str], name: str, sizes: list[Size], seed: int, threads: int, json_path: Path | None) -> None:
    from opwright.bench import scaling
    from opwright.bench.workloads import workloads

    selected = _named([each for op in operators for each in (*workloads(op), *scaling.hard_workloads(op))], name)
    typer.echo(scaling.HEADER.format(threads=threads))
    rows = []
    for workload, size in product(selected, sizes):
        rows.append(scaling.scaling(workload, str(size), seed, threads))
        typer.echo(rows[-1].line())
    _write_json(json_path, {"seed": seed, "modelled_threads": threads, "cases": [each._asdict() for each in rows]})


def _time_startup(operators: list[str], json_path: Path | None) -> None:
    from opwright.bench.startup import measure_startup

    rows = []
    for row in measure_startup(operators):
        typer.echo(f"{row.name:<60}{row.seconds:6.2f} s  (target {row.target} s)")
        rows.append(row._asdict())
    _write_json(json_path, {"startup": rows})


def _time_overhead(selected: list["Workload"], seed: int, json_path: Path | None) -> None:
    _interfaces([Interface.torch], sweep=False)
    from opwright.bench.interfaces.on_torch import added_seconds
    from opwright.bench.workloads import Draw, function_for

    added = {}
    for workload in selected:
        label, problem = f"{workload.operator}: {workload.name}", workload.make(Draw("tiny", seed, workload.name))
        added[label] = added_seconds(function_for(workload.operator), problem)
        typer.echo(f"{label:<60}{added[label] * 1e6:6.1f} us  (target 10 us)")
    _write_json(json_path, {"added_seconds": added})


def _check_outputs(json_path: Path | None, chart: Path | None, *, charted: bool) -> None:
    """Before minutes of timing, not after."""
    for path in filter(None, (json_path, chart)):
        if not path.parent.is_dir():
            raise typer.BadParameter(f"there is no folder {path.parent}")
    if chart and (chart.suffix.lower() not in (".svg", ".png") or not charted):
        raise typer.BadParameter(
            "a chart is an .svg or .png file of whole jobs, or of mid and large cases", param_hint="--chart"
        )
    if chart and not find_spec("matplotlib"):
        raise typer.BadParameter("a chart needs matplotlib: pip install matplotlib", param_hint="--chart")


def _write_json(path: Path | None, content: object) -> None:
    if path:
        path.write_text(json.dumps(content, indent=1) + "\n")
