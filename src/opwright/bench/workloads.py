"""The regimes that are timed, each at a tiny, a mid (in cache) and a large (past cache) size."""

import pkgutil
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

import opwright
from opwright.arrays.ndarray import spec_of
from opwright.bench import suites
from opwright.core.dtypes import BY_NAME
from opwright.core.function import declaration
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.testing.judge import flatten

SIZES = ("tiny", "mid", "large")
_INPUT_BYTES = {"mid": 4 << 20, "large": 192 << 20}
_TINY_ELEMENTS = 600


@dataclass(frozen=True)
class Problem:
    inputs: tuple[Any, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    in_place: bool = False
    drawn: bool = False
    """Whether it comes from the sweep, where a peer may lack the dtype or the layout, and then sits out."""

    @property
    def arrays(self) -> list[Array]:
        return [x for x in flatten(self.inputs) if isinstance(x, np.ndarray)]

    def ours(self, inputs: list[Any]) -> list[Any]:
        """What our call takes, given the inputs as arrays of its kind. This is not timed."""
        return inputs

    def call(self, function: Callable[..., Any]) -> Call:
        operator = declaration(function)
        return operator.check(dict(zip(operator.inputs, map(spec_of, self.inputs), strict=False)) | self.attributes)


class Draw:
    """Sizes and data for one case. Seed 0 keeps the nominal sizes; any other moves them, odd ones included."""

    def __init__(self, size: str, seed: int, name: str) -> None:
        self.size, self.fresh = size, seed != 0
        self.rng = np.random.default_rng([seed, zlib.crc32(f"{name} {size}".encode())])

    def near(self, nominal: float, multiple: int = 1) -> int:
        factor = self.rng.uniform(0.7, 1.3) if self.fresh else 1
        return max(1, round(nominal * factor / multiple)) * multiple

    def width(self, nominal: int, multiple: int = 1) -> int:
        """The length of a row, which shrinks for a tiny case."""
        return self.near(min(nominal, 32) if self.size == "tiny" else nominal, multiple)

    def rows(self, width: int, dtype: str, large: int | None = None) -> int:
        """How many rows of this width make an input of this case's size."""
        if self.size == "tiny":
            return self.near(_TINY_ELEMENTS / width)
        return self.near(
            large if large and self.size == "large" else _INPUT_BYTES[self.size] / width / BY_NAME[dtype].size
        )

    def values(self, shape: tuple[int, ...], dtype: str) -> Array:
        # A tile of prime length is repeated, since drawing a large input would take longer than timing it.
        tile = self.rng.standard_normal(min(100_003, int(np.prod(shape))))
        row = BY_NAME[dtype]
        return np.resize(
            (tile * 30).astype(np.int64).astype(row.numpy) if row.is_integer else tile.astype(row.numpy), shape
        )


@dataclass(frozen=True)
class Workload:
    operator: str
    name: str
    make: Callable[[Draw], Problem]


def function_for(operator: str) -> Callable[..., Any]:
    """The suite's own function of that name, or else the operator."""
    function: Callable[..., Any] = vars(suite_by_operator()[operator]).get(operator) or getattr(opwright, operator)
    return function


def swept_by(suite: ModuleType) -> dict[str, tuple[Any, ...]]:
    swept: dict[str, tuple[Any, ...]] = import_module(f"{suite.__name__}.swept").SWEPT
    return swept


@cache
def suite_by_operator() -> dict[str, ModuleType]:
    found = (import_module(f"{suites.__name__}.{each.name}") for each in pkgutil.iter_modules(suites.__path__))
    return {operator: suite for suite in found for operator in suite.REGIMES | swept_by(suite)}


def _make(maker: Callable[..., Problem], arguments: list[Any], draw: Draw) -> Problem:
    return maker(draw, *arguments)


def workloads(operator: str) -> Iterator[Workload]:
    for name, (maker, *arguments) in suite_by_operator()[operator].REGIMES.get(operator, {}).items():
        yield Workload(operator, name, partial(_make, maker, arguments))
