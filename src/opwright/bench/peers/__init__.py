"""The libraries that we are timed against.

Each has a module here, whose `to_numpy` converts its results. A suite's module of the same name has a function
for each operator that the library can do, named like ours. Given a problem, that yields (idiom, call) pairs. A call
works on the library's own arrays, made beforehand, and returns when the result is ready.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from opwright.bench.workloads import Problem, suite_by_operator

Idioms = Iterator[tuple[str, Callable[[], Any]]]

_PACKAGES = {
    "NumPy": ("numpy",),
    "PyTorch": ("torch",),
    "JAX": ("jax",),
    "ONNX Runtime": ("onnxruntime", "onnx"),
    "SciPy": ("scipy",),
    "faiss": ("faiss",),
    "numbagg": ("numbagg",),
    "numexpr": ("numexpr",),
    "pandas": ("pandas",),
    "polars": ("polars",),
    "DuckDB": ("duckdb", "pyarrow"),
    "flox": ("flox",),
    "numpy_groupies": ("numpy_groupies",),
}


def installed_peers() -> dict[str, str]:
    """Their packages, by name."""
    return {name: needs[0] for name, needs in _PACKAGES.items() if all(find_spec(package) for package in needs)}


def peer(package: str) -> ModuleType:
    return import_module(f"{__name__}.with_{package}")


def idioms_for(package: str, operator: str, problem: Problem) -> Idioms:
    """None at all if the library has no counterpart of the operator."""
    module = f"{suite_by_operator()[operator].__name__}.with_{package}"
    if find_spec(module) and (idioms := getattr(import_module(module), operator, None)):
        with sitting_out(problem):
            yield from idioms(problem)


def sitting_out(problem: Problem) -> AbstractContextManager[None]:
    """Peers refuse a dtype or a layout with errors of every kind."""
    return suppress(Exception) if problem.drawn else nullcontext()
