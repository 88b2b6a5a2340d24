from math import nan
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.pairing import unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.loops.sorting import SearchSorted

T = DTypeVar("floats integers bool times", promotes=True)


def _shape(edges: Spec, x: Spec) -> Shape:
    edges.with_rank(1)
    if edges.dtype != x.dtype and (edges.dtype.is_time or x.dtype.is_time):
        raise DTypeError("x", f"has dtype {x.dtype}", f"that of edges, {edges.dtype}; convert either with astype")
    return x.shape


def _draw_edges(edges: Spec, rng: np.random.Generator) -> Array:
    low = 0 if edges.dtype.kind in ("uint", "bool") else -100
    steps = np.sort(rng.integers(low, 100, edges.sizes))
    return (steps / 25 if edges.dtype.kind == "float" else steps).astype(edges.dtype.numpy)


def _oracle(edges: Array, x: Array, side: Any) -> Any:
    return np.searchsorted(edges, x, side)


@operator(
    inputs={"edges": Input(T, draw=_draw_edges, pairing=unpaired), "x": T},
    outputs={"indices": DTypeVar("int64")},
    shape=_shape,
    lower=lambda edges, x, side: SearchSorted(edges, x, right=side == "right"),
    oracle=_oracle,
    batched=["x"],
    cases=[
        example([1, 2, 2, 5], [0, 2, 2.5, nan], gives=[0, 1, 3, 4]),
        example([1, 2, 2, 5], [[0, 2], [5, 9]], side="right", gives=[[0, 3], [4, 4]]),
        case((0,), (3,)),
        case((23,), (5, 7), side="right"),
        refused([[1, 2]], [1], raises=ShapeError),
        refused([1j], [1j], raises=DTypeError),
    ],
)
def searchsorted(
    edges: ArrayLike, x: ArrayLike, *, side: Literal["left", "right"] = "left", out: Array | None = None
) -> Array:
    """For each element of x, how many of the ascending `edges` are less. With `side="right"`, equal ones count too.

    That is the index at which it would be inserted. NaN and NaT count as greater than any number. The dtypes promote
    as in NumPy. Edges that are out of order are not noticed, and give some index from 0 to their number.
    """
