"""Modelled work and chain at any thread count, for the regimes and for cases that are hard to divide."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opwright.backends.cpu.runtime.model import Cost, modelled
from opwright.bench.interfaces import as_typed
from opwright.bench.workloads import Draw, Problem, Workload, function_for
from opwright.core.parameters import Array

_ELEMENTS = {"tiny": 1 << 12, "mid": 1 << 20, "large": 1 << 24}
_ROUNDS = 3

HEADER = (
    "Modelled, not measured: one thread ran the blocks of {threads} in turn. Ratios are to one thread's time.\n"
    f"{'case':<64}{'1 thread':>11}{'work':>7}{'chain':>9}  longest link"
)


class Scaling(NamedTuple):
    name: str
    one_thread_seconds: float
    modelled_work_seconds: float
    modelled_chain_seconds: float
    longest_link: str

    def line(self) -> str:
        name, alone, work, chain, link = self
        return f"{name:<64}{alone * 1e3:8.2f} ms{work / alone:7.2f}{f'1/{alone / chain:.1f}':>9}  {link}"


def costs(call: Callable[[], object], threads: int) -> list[Cost]:
    """Each link's least, of a few rounds. The first call plans, and touches new memory."""
    with modelled(threads) as model:
        rounds = [model.costs(call) for _ in range(1 + _ROUNDS)]
    return [min(tries, key=lambda link: link.chain) for tries in zip(*rounds[1:], strict=True)]


def scaling(workload: Workload, size: str, seed: int, threads: int) -> Scaling:
    problem = workload.make(Draw(size, seed, workload.name))
    call = as_typed(function_for(workload.operator), list(problem.inputs), problem)
    alone, links = sum(link.work for link in costs(call, 1)), costs(call, threads)
    work, chain = sum(link.work for link in links), sum(link.chain for link in links)
    longest = max(links, key=lambda link: link.chain)
    name = f"{workload.operator}: {workload.name}, {size}"
    return Scaling(name, alone, work, chain, f"{longest.name} {longest.chain / chain:.0%}")


class _Data:
    def __init__(self, draw: Draw) -> None:
        self.draw, self.n = draw, draw.near(_ELEMENTS[draw.size], 4096)

    def values(self, *shape: int, dtype: str = "float32") -> Array:
        return self.draw.values(shape or (self.n,), dtype)

    def distinct(self, *shape: int) -> Array:
        return self.draw.rng.random(shape or self.n, np.float32)

    def ids(self, size: int, count: int = 0, dominant: bool = False) -> Array:
        """A dominant id has nine entries in ten."""
        ids = self.draw.rng.integers(size, size=count or self.n)
        return np.where(self.distinct(ids.size) < 0.9, size // 3, ids) if dominant else ids


def _given(*inputs: Any, **attributes: Any) -> Problem:
    return Problem(inputs, attributes)


def _by_group(data: _Data, length: int, width: int = 0, dominant: bool = False, **attributes: Any) -> Problem:
    """Groups have this length on average."""
    shape = (data.n // width, width) if width else (data.n,)
    size = max(1, shape[0] // length)
    return _given(data.distinct(*shape), data.ids(size, shape[0], dominant), size=size, **attributes)


_HARD: dict[tuple[str, str], Callable[[_Data], Problem]] = {
    ("put_along_axis", "one axis"): lambda d: _given(d.values(), d.ids(d.n), d.values(), axis=0),
    ("index_add", "16 to a slot"): lambda d: _given(d.values(d.n // 16), d.ids(d.n // 16), d.values()),
    ("index_add", "1 to a slot"): lambda d: _given(d.values(), d.ids(d.n), d.values()),
    ("index_add", "sparse halves"): lambda d: _given(
        d.values(d.n // 2, 8, dtype="float16"), d.ids(d.n // 2, d.n // 16), d.values(d.n // 16, 8, dtype="float16")
    ),
    ("group_reduce", "means of 16"): partial(_by_group, length=16, reduce="mean"),
    ("group_reduce", "few groups"): partial(_by_group, length=1 << 14),
    ("group_reduce", "a dominant group"): partial(_by_group, length=16, dominant=True),
    ("group_reduce", "a dominant group of rows"): partial(_by_group, length=16, width=64, dominant=True),
    ("group_order", "groups of 16"): lambda d: _given(d.ids(d.n // 16), size=d.n // 16),
    ("group_quantile", "a dominant group"): partial(_by_group, length=256, dominant=True, q=0.5),
    ("group_cumsum", "groups of 16"): partial(_by_group, length=16),
    ("cumsum", "4 rows"): lambda d: _given(d.values(4, d.n // 4), axis=1),
    ("cumsum", "4096 columns"): lambda d: _given(d.values(d.n // 4096, 4096), axis=0),
    ("softmax", "8 rows"): lambda d: _given(d.values(8, d.n // 128)),
    ("top_k", "a large k"): lambda d: _given(d.distinct(), k=d.n // 16),
    ("factorize", "a dominant key"): lambda d: _given(d.ids(d.n, dominant=True) * 1_000_003),
}


def hard_workloads(operator: str) -> list[Workload]:
    def make(problem: Callable[[_Data], Problem], draw: Draw) -> Problem:
        return problem(_Data(draw))

    return [Workload(op, f"hard, {name}", partial(make, each)) for (op, name), each in _HARD.items() if op == operator]
