"""The job of `examples/climate.py` beside flox, in memory and on Dask."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from opwright.bench.jobs import Program, Step, example

NEEDS = ("xarray", "dask", "flox", "numbagg")
# The values are near 288 in float32, and the peers' sums of them are less exact than ours.
_TOLERANCE = 2e-3


def steps(small: bool, seed: int) -> Iterator[Step]:
    ours = example("climate.py")
    cube, regions = ours.temperatures(*((2, 12) if small else (10, 90)), seed)
    peers = {f"flox, engine {engine}": partial(_with_flox, engine=engine) for engine in ("numbagg", "flox")}

    def step(job: str, name: str, program: Callable[[Any], Program]) -> Step:
        programs = {name: program(peer) for name, peer in peers.items()}
        return Step(job, name, program(ours.analyse), programs, _TOLERANCE)

    yield step("climate", "in memory", lambda analyse: Program(partial(analyse, cube, regions)))
    chunked = cube.chunk(time=365)
    yield step(
        "climate on Dask", "yearly chunks", lambda analyse: Program(partial(_computed, analyse, chunked, regions))
    )


def _computed(analyse: Callable[..., Any], cube: Any, regions: Any) -> Any:
    """The anomalies are as large as the cube, so they are not kept."""
    import dask

    climatology, _, regional = analyse(cube, regions)
    return dask.compute(climatology, regional)


def _with_flox(cube: Any, regions: Any, engine: str) -> tuple[Any, Any, Any]:
    from flox.xarray import xarray_reduce

    month = cube.time.dt.month
    climatology = xarray_reduce(cube, month, func="nanmean", engine=engine)
    anomalies = cube.groupby(month) - climatology
    labels = np.arange(int(regions.max()) + 1)
    regional = xarray_reduce(
        anomalies, regions.rename("region"), func="nanmean", engine=engine, expected_groups=labels, fill_value=np.nan
    )
    return climatology, anomalies, regional
