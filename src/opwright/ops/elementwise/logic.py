from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.dtypes import bool_
from opwright.core.errors import DTypeError
from opwright.core.function import Function
from opwright.core.parameters import Array
from opwright.ops.elementwise.declaring import LENGTH, REAL, arithmetic, elementwise
from opwright.scalar import Expr, apply, cast, integers

_BITS = "integers bool"
_COUNTS = {"x2": (-2, 70)}


def _logical(formula: Callable[..., Expr], oracle: Any) -> Callable[[Function], Function]:
    return elementwise(
        REAL,
        formula,
        oracle,
        works_in=lambda *operands: bool_,
        gives="bool",
        cases=[case(*[LENGTH] * oracle.nin).only("bool uint8 int32 floats")],
    )


@_logical(lambda a, b: a & b, np.logical_and)
def logical_and(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """Whether both are true. Anything but zero is true, NaN included."""


@_logical(lambda a, b: a | b, np.logical_or)
def logical_or(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """Whether either is true."""


@_logical(lambda a, b: a ^ b, np.logical_xor)
def logical_xor(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """Whether just one is true."""


@_logical(lambda x: ~x, np.logical_not)
def logical_not(x: ArrayLike, *, out: Array | None = None) -> Array:
    """Whether each element is zero."""


@elementwise(_BITS, lambda a, b: a & b, np.bitwise_and, cases=[refused([1.0], 1, raises=DTypeError)])
def bitwise_and(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 & x2."""


@elementwise(_BITS, lambda a, b: a | b, np.bitwise_or)
def bitwise_or(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 | x2."""


@elementwise(_BITS, lambda a, b: a ^ b, np.bitwise_xor)
def bitwise_xor(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 ^ x2."""


@elementwise(_BITS, lambda x: ~x, np.invert)
def invert(x: ArrayLike, *, out: Array | None = None) -> Array:
    """~x: every bit flipped, and for a bool its negation."""


@elementwise(
    _BITS,
    integers.left_shift,
    np.left_shift,
    works_in=arithmetic,
    domains=_COUNTS,
    cases=[example(1, [3, 64, -1], gives=[8, 0, 0])],
)
def left_shift(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 << x2. A count that is negative, or the width or more, gives 0."""


@elementwise(
    _BITS,
    integers.right_shift,
    np.right_shift,
    works_in=arithmetic,
    domains=_COUNTS,
    cases=[example(-8, [1, 64], gives=[-4, -1])],
)
def right_shift(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 >> x2, which keeps the sign. A count that is negative, or the width or more, leaves only that: 0 or -1."""


def _ones(x: Expr) -> Expr:
    return cast(apply("bitwise_count", integers.unsigned(abs(x))), "uint8")


@elementwise(_BITS, _ones, np.bitwise_count, gives="uint8", cases=[example([0, 7, 255, -7], gives=[0, 3, 8, 3])])
def popcount(x: ArrayLike, *, out: Array | None = None) -> Array:
    """How many bits of each element's absolute value are set, as uint8. This is NumPy's `bitwise_count`."""
