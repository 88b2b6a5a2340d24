"""Problems whose shapes are drawn at random, for the sweep."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opwright.bench.workloads import Draw, Problem
from opwright.core.dtypes import BY_NAME
from opwright.core.parameters import Array

POSITIONS = ("first", "middle", "last")
LAYOUTS = ("dense", "sliced", "dense", "stepped", "dense", "transposed")

# A suite says which of these an operator is swept over: a choice of dtypes for each element width.
FLOATS = (("float16", "bfloat16"), ("float32",), ("float64",))
INTEGERS = (("int8", "uint8"), ("int16",), ("int32",), ("int64",))
NUMBERS = (("int8", "uint8"), ("float16", "bfloat16", "int16"), ("float32", "int32"), ("float64", "int64"))
FLAGS = (("bool",),)
BYTES = (("uint8",),)

_BYTES = {"mid": (2 << 20, 6 << 20), "large": (64 << 20, 96 << 20)}
_TINY_ELEMENTS = (100, 900)


class RandomDraw(Draw):
    """The caller sets the size, the dtype and the position of the axis. All else is left to chance."""

    def __init__(self, size: str, seed: int, name: str, dtype: str, position: str) -> None:
        super().__init__(size, seed, name)
        self.dtype, self.position = dtype, position
        self.axis = 0 if position == "first" else 1

    def between(self, least: float, most: float) -> int:
        """Each order of magnitude is as likely as another."""
        return max(1, int(math.exp(self.rng.uniform(math.log(least), math.log(max(least, most) + 1)))))

    def one_of(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def elements(self, bytes_each: float = 0) -> int:
        """How many the largest tensor has, if each takes this many bytes and not its dtype's."""
        if self.size == "tiny":
            return self.between(*_TINY_ELEMENTS)
        return int(self.between(*_BYTES[self.size]) / (bytes_each or BY_NAME[self.dtype].size))

    def sizes(self, rank: int, elements: float) -> tuple[int, ...]:
        """Sizes of 2 or more, with about this product."""
        shares = self.rng.dirichlet(np.ones(rank))
        sizes = [round(2 * max(1, elements / 2**rank) ** share) for share in shares]
        longest = sizes.index(max(sizes))
        sizes[longest] = max(2, round(elements * sizes[longest] / math.prod(sizes)))
        return tuple(sizes)

    def shape(self, length: int | None = None, bytes_each: float = 0) -> tuple[int, ...]:
        """A shape in which `axis` has the position asked for, and any `length` given."""
        rank, elements = 3 if self.position == "middle" else 2, self.elements(bytes_each)
        if length is None:
            return self.sizes(rank, elements)
        others = self.sizes(rank - 1, elements / length)
        return *others[: self.axis], length, *others[self.axis :]

    def along(self, shape: tuple[int, ...], length: int) -> tuple[int, ...]:
        return *shape[: self.axis], length, *shape[self.axis + 1 :]

    def data(self, shape: tuple[int, ...]) -> Array:
        return self.values(shape, "float32") > 0 if self.dtype == "bool" else self.values(shape, self.dtype)

    def few(self, most: int) -> int:
        """A count of parts, taps or the like."""
        return self.between(2, min(most, 8) if self.size == "tiny" else most)


def laid_out(problem: Problem, layout: str) -> Problem:
    """The problem with the same values, and this layout in the largest inputs that have the first one's dtype."""
    arrays = problem.arrays
    most = max(x.size for x in arrays if x.dtype == arrays[0].dtype)

    def changed(x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple(map(changed, x))
        is_data = isinstance(x, np.ndarray) and x.dtype == arrays[0].dtype and 2 * x.size > most
        return _view(x, layout) if is_data and layout != "dense" else x

    return replace(problem, inputs=changed(problem.inputs), drawn=True)


def _view(x: Array, layout: str) -> Array:
    *outer, length = x.shape
    if layout == "stepped" or x.ndim == 1:
        view = np.empty((*outer, 2 * length), x.dtype)[..., ::2]
    elif layout == "sliced":
        view = np.empty((*outer, length + 1 + length // 4), x.dtype)[..., 1 : 1 + length]
    else:
        # A transposed matrix, or a batch with its channels last.
        axis = min(1, x.ndim - 2)
        view = np.moveaxis(np.empty(np.moveaxis(x, axis, -1).shape, x.dtype), -1, axis)
    view[...] = x
    return view
