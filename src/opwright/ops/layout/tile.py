import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.spec import Shape, Spec
from opwright.loops.layout import NOWHERE, Copy, Line, Track
from opwright.ops.layout.shared import one_box, possible
from opwright.ops.reductions.sum_to import sum_to

T = DTypeVar("all")


def _paired(sizes: Sequence[Any], reps: tuple[int, ...]) -> list[tuple[int, Any]]:
    """For each axis of the result, how often what length is repeated."""
    return list(itertools.zip_longest(reversed(reps), reversed(sizes), fillvalue=1))[::-1]


def _shape(x: Spec, reps: tuple[int, ...]) -> Shape:
    if x.shape is None:
        return None
    return possible([None if size is None else count * size for count, size in _paired(x.shape, reps)], "reps")


def _lower(x: Spec, y: Spec, reps: tuple[int, ...]) -> Copy:
    added, tracks = len(y.sizes) - len(x.sizes), []
    for axis, (count, size) in enumerate(_paired(x.sizes, reps)):
        tracks.append(Track(count, NOWHERE, Line(axis, 0, size)))
        tracks.append(Track(size, NOWHERE if axis < added else Line(axis - added), Line(axis)))
    return one_box(x, y, tracks)


def _gradient(grad: Any, reps: tuple[int, ...], call: Call) -> Any:
    sizes = call.arguments["x"].sizes
    pairs = _paired(sizes, reps)
    copies = grad.reshape(tuple(each for pair in pairs for each in pair))
    return sum_to(copies, shape=tuple(each for _, size in pairs for each in (1, size))).reshape(sizes)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=lambda x, reps: np.tile(x, reps),
    gradients={"x": _gradient},
    cases=[
        example([1, 2], reps=(2, 2), gives=[[1, 2, 1, 2], [1, 2, 1, 2]]),
        case((2, 3, 5), reps=(2, 3)),
        refused([1, 2], reps=(-1,), raises=ShapeError),
    ],
)
def tile(x: ArrayLike, *, reps: NonNegative | tuple[NonNegative, ...], out: Array | None = None) -> Array:
    """Repeat the whole of x `reps[i]` times along axis i. The shorter of `reps` and x's shape gains leading 1s."""
