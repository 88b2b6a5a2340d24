"""The sweep: every operator through every interface, on random shapes, to find what tuning has missed."""

import multiprocessing
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from opwright.bench.drawn import LAYOUTS, POSITIONS, RandomDraw, laid_out
from opwright.bench.interfaces import interface_named
from opwright.bench.speed import Measurement, measure_problem
from opwright.bench.workloads import SIZES, Problem, suite_by_operator, swept_by
from opwright.core import system

# JAX has no strides, and Dask's chunks and the command's files are copies.
_WITH_STRIDES = ("numpy", "torch", "graph")


class Case(NamedTuple):
    operator: str
    interface: str
    size: str
    seed: int
    number: int
    dtype: str
    position: str
    layout: str
    one_thread: bool

    @property
    def name(self) -> str:
        return f"{self.interface} #{self.number} {self.dtype} {self.position} {self.layout}" + (
            " 1 thread" if self.one_thread else ""
        )

    def problem(self) -> Problem:
        maker, _, *arguments = swept_by(suite_by_operator()[self.operator])[self.operator]
        draw = RandomDraw(self.size, self.seed, f"{self.operator} {self.name}", self.dtype, self.position)
        return laid_out(maker(draw, *arguments), self.layout)


def cases(operator: str, interface: str, seed: int, draws: int) -> Iterator[Case]:
    """`draws` cases of each size. Every factor takes all its values before it repeats one."""
    if not (entry := swept_by(suite_by_operator()[operator]).get(operator)):
        return
    for size in SIZES:
        rng = np.random.default_rng([seed, zlib.crc32(f"{operator} {interface} {size}".encode())])
        layouts = LAYOUTS if interface in _WITH_STRIDES else ("dense",)
        factors = zip(
            *(_shuffled(rng, each) for each in (entry[1], POSITIONS, layouts, (False, False, True))), strict=True
        )
        for number, (dtypes, *rest) in zip(range(draws), factors, strict=False):
            yield Case(operator, interface, size, seed, number, dtypes[rng.integers(len(dtypes))], *rest)


def _shuffled(rng: np.random.Generator, values: Sequence[Any]) -> Iterator[Any]:
    while True:
        yield from (values[place] for place in rng.permutation(len(values)))


def measurements(chosen: Sequence[Case]) -> Iterator[Measurement]:
    """Cases with one thread run in a process that has one CPU, since some peers size their pools by that alone."""
    yield from filter(None, (measure_case(case) for case in chosen if not case.one_thread))
    if confined := [case for case in chosen if case.one_thread]:
        worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            with system.children_on_one_cpu():
                yield from filter(None, worker.map(measure_case, confined))
        finally:
            worker.shutdown(cancel_futures=True)


def measure_case(case: Case) -> Measurement | None:
    return measure_problem(case.operator, case.name, case.size, case.problem(), interface_named(case.interface))
