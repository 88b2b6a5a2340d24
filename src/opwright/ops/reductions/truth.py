"""`any` and `all`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import Case, case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import Function, operator
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Spec
from opwright.loops.reductions import Combine, Reduce
from opwright.ops.reductions.shared import REAL, axes_of, reduced_shape


def _half_zeros(rng: np.random.Generator, x: Spec) -> Array:
    return np.asarray(rng.integers(0, 2, x.sizes) * rng.integers(1, 100, x.sizes)).astype(x.dtype.numpy)


def _truth(combine: Combine, oracle: Callable[..., Any], *cases: Case) -> Callable[[Function], Function]:
    return operator(
        inputs={"x": Input(REAL, draw=_half_zeros)},
        outputs={"y": DTypeVar("bool")},
        shape=reduced_shape,
        lower=lambda x, y, axis: Reduce(x, y, axes_of(x, axis), combine),
        oracle=lambda x, axis, keepdims: oracle(x, axis, keepdims=keepdims),
        batched=["x"],
        cases=[*cases, case((19, 3), axis=1), refused([1, 2], axis=1, raises=ShapeError)],
    )


@_truth("maximum", np.any, example([[0.0, -0.0], [0.0, np.nan]], axis=1, gives=[False, True]), example([], gives=False))
def any(
    x: ArrayLike, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, out: Array | None = None
) -> Array:
    """Whether some element of x is not zero, over `axis`: one axis, several, or all of them by default."""


@_truth("minimum", np.all, example([[1, 2], [0, 3]], axis=1, gives=[True, False]), example([], gives=True))
def all(
    x: ArrayLike, *, axis: int | tuple[int, ...] | None = None, keepdims: bool = False, out: Array | None = None
) -> Array:
    """Whether no element of x is zero, over `axis`: one axis, several, or all of them by default."""
