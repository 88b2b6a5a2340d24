from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import example
from opwright.core.function import Function
from opwright.core.parameters import Array
from opwright.ops.elementwise.declaring import REAL, elementwise
from opwright.ops.gradients import flat
from opwright.scalar import apply


def _rounding(primitive: str, oracle: Callable[[Array], Array], gives: list[float]) -> Callable[[Function], Function]:
    return elementwise(
        REAL,
        lambda x: apply(primitive, x) if x.dtype.kind == "float" else x,
        lambda x: oracle(x) if x.dtype.kind == "f" else x,
        flat("x"),
        cases=[example([-1.5, 0.5, 2.7], gives=gives)],
    )


@_rounding("floor", np.floor, [-2, 0, 2])
def floor(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The nearest whole number that is not greater, in x's dtype."""


@_rounding("ceil", np.ceil, [-1, 1, 3])
def ceil(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The nearest whole number that is not less, in x's dtype."""


@_rounding("trunc", np.trunc, [-1, 0, 2])
def trunc(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The nearest whole number toward zero, in x's dtype."""


@_rounding("rint", np.round, [-2, 0, 3])
def round(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The nearest whole number, ties to even, in x's dtype."""
