from math import nan

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.loops.selection import FindRuns
from opwright.ops.elementwise.adjacent_difference import draw_runs

T = DTypeVar("integers floats bool times")


def _shape() -> tuple[Shape, Shape]:
    return (None,), (None,)


def _lower(x: Spec) -> FindRuns:
    return FindRuns(x)


def _oracle(x: Array) -> tuple[Array, Array]:
    flat = x.ravel()
    changes = flat != np.roll(flat, 1)
    changes[:1] = True
    return flat[changes], np.bincount(changes.cumsum() - 1)


@operator(
    inputs={"x": Input(T, draw=draw_runs, categorical=True)},
    outputs={"values": T, "lengths": DTypeVar("int64")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    cases=[
        example([[7, 7, 2], [2, 2, 7]], gives=([7, 2, 7], [2, 3, 1])),
        example([nan, nan, 0.0, -0.0], gives=([nan, nan, 0.0], [1, 1, 2])),
        case(()),
        case((0, 3)),
        case((3, 67)),
        refused([1j], raises=DTypeError),
    ],
)
def run_length_encode(x: ArrayLike) -> tuple[Array, Array]:
    """Find the runs of equal elements, in C order over the whole tensor. Returns 1-D (values, lengths).

    Each value is the first element of its run. As in `adjacent_difference`, NaN differs from NaN, and 0.0
    equals -0.0. NaT is like NaN. The size of the results depends on the data. There is no gradient, since
    the least change to an element splits its run.
    """
