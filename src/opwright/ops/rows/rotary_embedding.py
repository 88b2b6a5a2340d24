from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.composite import composite
from opwright.core.errors import ShapeError
from opwright.core.open_sizes import expected
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec

T = DTypeVar("floats")


def _shape(x: Spec, cos: Spec, sin: Spec) -> Shape:
    length = x.length(-1)
    if length is not None and not expected(length % 2 == 0):
        raise ShapeError("x", f"has shape {x.shape}", "rows of an even length")
    cos.length(-1)
    if x.shape is not None and cos.shape is not None:
        leading = zip(cos.shape[-2::-1], x.shape[-2::-1], strict=False)
        fits = [own if own == 1 else full for own, full in leading]
        cos.matching((*fits[::-1], length and length // 2), "an angle for each pair, broadcast over x's other axes")
    sin.matching(cos.shape, "cos's")
    return x.shape


def _terms(x: Array, cos: Array, sin: Array, interleaved: bool) -> tuple[Any, Any]:
    half = x.shape[-1] // 2
    first, second = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :half], np.s_[..., half:])
    own, other = np.empty_like(x), np.empty_like(x)
    own[first], other[first] = x[first] * cos, -x[second] * sin
    own[second], other[second] = x[second] * cos, x[first] * sin
    return own, other


def _rotated_halves(x: Any, cos: Any, sin: Any) -> Any:
    a, b = ow.split(x, num=2, axis=-1)
    return ow.concat([a * cos - b * sin, a * sin + b * cos], axis=-1)


def _rotated_neighbours(x: Any, cos: Any, sin: Any) -> Any:
    pairs = x.reshape((*x.sizes[:-1], cos.sizes[-1], 2))
    cos, sin = (each.reshape((*each.sizes, 1)) for each in (cos, sin))
    signs = np.array([-1, 1], x.dtype.numpy)
    return (pairs * cos + ow.flip(pairs, axis=-1) * (sin * signs)).reshape(x.sizes)


@composite(
    inputs={
        "x": Input(T, pairing=lambda rank, greatest: [*range(greatest - rank, greatest - 1), None]),
        "cos": T,
        "sin": T,
    },
    outputs={"y": T},
    shape=_shape,
    oracle=lambda x, cos, sin, interleaved: np.add(*_terms(x, cos, sin, interleaved)),
    error_scale=lambda x, cos, sin, interleaved: 3 * np.add(*map(abs, _terms(x, cos, sin, interleaved))),
    cases=[
        example([1.0, 2.0, 3.0, 4.0], [0.0, 1.0], [1.0, 0.0], gives=[-3.0, 2.0, 1.0, 4.0]),
        example([1.0, 2.0, 3.0, 4.0], [0.0, 1.0], [1.0, 0.0], interleaved=True, gives=[-2.0, 1.0, 3.0, 4.0]),
        case((2, 5, 12), (5, 6), (5, 6)),
        case((5, 3, 8), (5, 1, 4), (5, 1, 4), interleaved=True).only("float32 float64"),
        refused([1.0, 2.0, 3.0], [1.0], [1.0], raises=ShapeError),
        refused([1.0, 2.0], [1.0, 1.0], [0.0, 0.0], raises=ShapeError),
        refused([1.0, 2.0], [[1.0]], [[0.0]], raises=ShapeError),
    ],
)
def rotary_embedding(
    x: ArrayLike, cos: ArrayLike, sin: ArrayLike, *, interleaved: bool = False, out: Array | None = None
) -> Array:
    """Turn each pair (a, b) of a row into (a * cos - b * sin, a * sin + b * cos).

    An element of the row's first half pairs with its place in the second, or, if `interleaved`, with its neighbour.
    The rows of `cos` and `sin` are half as long as x's, and their other axes broadcast to x's.
    """
    return (_rotated_neighbours if interleaved else _rotated_halves)(x, cos, sin)
