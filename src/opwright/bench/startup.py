"""Start-up times, each in a new process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import NamedTuple

from opwright.bench.workloads import workloads

_RUNS = 3

# Prints the seconds spent on the import and the first call, without those spent on making the data.
_FIRST_CALL = """
import sys, time
start = time.perf_counter()
import opwright
opwright.declaration
imported = time.perf_counter() - start
from opwright.bench.workloads import Draw, function_for, workloads
workload = next(w for w in workloads(sys.argv[1]) if w.name == sys.argv[2])
function, problem = function_for(sys.argv[1]), workload.make(Draw("mid", 0, ""))
start = time.perf_counter()
function(*problem.inputs, **problem.attributes)
print(imported + time.perf_counter() - start)
"""


class Startup(NamedTuple):
    name: str
    seconds: float
    target: float


def _python(*arguments: str, cache: str = "") -> str:
    environment = os.environ | {"OPWRIGHT_CACHE_DIR": cache}
    return subprocess.run(
        [sys.executable, *arguments], env=environment, check=True, capture_output=True, text=True
    ).stdout


def _whole_process(*arguments: str) -> float:
    start = time.perf_counter()
    _python(*arguments)
    return time.perf_counter() - start


def measure_startup(operators: list[str]) -> Iterator[Startup]:
    for name, arguments in (
        ("import opwright", ("-c", "import opwright")),
        ("opwright --help", ("-m", "opwright", "--help")),
    ):
        yield Startup(name, statistics.median(_whole_process(*arguments) for _ in range(_RUNS)), 0.3)
    for operator in operators:
        runs = []
        for workload in workloads(operator):
            with tempfile.TemporaryDirectory() as cache:
                runs.append([float(_python("-c", _FIRST_CALL, operator, workload.name, cache=cache)) for _ in range(2)])
        cold, warm = map(max, zip(*runs, strict=True))
        yield Startup(f"{operator}: slowest first call, empty cache", cold, 2.0)
        yield Startup(f"{operator}: slowest first call, warm cache", warm, 1.0)
