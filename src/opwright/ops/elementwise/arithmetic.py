import builtins
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.dtypes import DType, float64
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.parameters import Array
from opwright.core.promotion import promoted
from opwright.core.registry import ow
from opwright.ops.elementwise.absorbing import divisor_gradient
from opwright.ops.elementwise.declaring import LENGTH, REAL, Operand, arithmetic, elementwise, real_function
from opwright.ops.gradients import flat, over, times
from opwright.scalar import cast, division, where
from opwright.scalar.floats import isnan
from opwright.scalar.floats import sqrt as _sqrt

_NUMBERS = "floats integers"
_POSITIVE = 0.1, 9.0


@elementwise(
    REAL,
    lambda a, b: a | b if a.dtype.kind == "bool" else a + b,
    np.add,
    lambda grad: grad,
    lambda grad: grad,
    selects=True,
    cases=[
        example([[1, 2], [3, 4]], [10, 20], gives=[[11, 22], [13, 24]]),
        example(np.array([127], "int8"), 1, gives=[-128]),
        case((), (0, 3)).only("float32 float64"),
        case((2, 1, 3), (7, 1)).only("floats uint8"),
        case(LENGTH, LENGTH),
        refused(np.zeros(3), np.zeros(2), raises=ShapeError),
        refused(np.zeros(3, "uint8"), 256, raises=ShapeError),
        refused([1j], 1, raises=DTypeError),
    ],
)
def add(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 + x2. Integers wrap, and for two bools it is their logical or."""


@elementwise(
    _NUMBERS,
    lambda a, b: a - b,
    np.subtract,
    lambda grad: grad,
    lambda grad: ow.negative(grad),
    selects=True,
    cases=[example(1, [0.25, 3.0], gives=[0.75, -2]), refused([True], [False], raises=DTypeError)],
)
def subtract(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 - x2. Integers wrap."""


@elementwise(
    REAL,
    lambda a, b: a & b if a.dtype.kind == "bool" else a * b,
    np.multiply,
    lambda grad, x2: times(grad, x2),
    lambda grad, x1: times(grad, x1),
    cases=[case(3, (5,)).only("floats int8"), case(LENGTH, LENGTH)],
)
def multiply(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 * x2. Integers wrap, and for two bools it is their logical and."""


def _quotient_dtype(*operands: Operand) -> DType:
    dtype = promoted(*operands)
    return dtype if dtype.kind == "float" else float64


@elementwise(
    REAL,
    lambda a, b: a / b,
    np.divide,
    lambda grad, x2: over(grad, x2),
    divisor_gradient,
    works_in=_quotient_dtype,
    domains={"x2": (0.5, 9)},
    cases=[example([1, 1, 0], [2, 0, 0], gives=[0.5, inf, nan])],
)
def divide(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 / x2. Integers give float64."""


@elementwise(
    REAL,
    division.floor_divide,
    np.floor_divide,
    flat("x1"),
    flat("x2"),
    works_in=arithmetic,
    cases=[example([7, -7, 7], [2, 2, 0], gives=[3, -4, 0]), example([1.0], 0.1, gives=[9])],
)
def floor_divide(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """The floor of the exact quotient, Python's `//`. An integer divided by 0 gives 0."""


@elementwise(
    REAL,
    division.remainder,
    np.remainder,
    lambda grad: grad,
    lambda grad, x1, x2: times(grad, ow.negative(ow.floor_divide(x1, x2))),
    works_in=arithmetic,
    cases=[example([7, -7, 7], [-3, 3, 0], gives=[-2, 2, 0])],
)
def remainder(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """What `floor_divide` leaves, with the sign of x2: Python's `%`. An integer divided by 0 leaves 0."""


def _fmod_gradient(grad: Any, x1: Any, x2: Any) -> Any:
    """Truncating a rounded quotient would be off by one where that rounds up, as 1 / 0.1 does."""
    return times(grad, ow.round(ow.divide(ow.subtract(ow.fmod(x1, x2), x1), x2)))


@elementwise(
    REAL,
    division.fmod,
    np.fmod,
    lambda grad: grad,
    _fmod_gradient,
    works_in=arithmetic,
    cases=[example([7, -7, 7], [-3, 3, 0], gives=[1, -1, 0])],
)
def fmod(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """What a truncated quotient leaves, with the sign of x1: C's `%`. An integer divided by 0 leaves 0."""


@elementwise(_NUMBERS, lambda x: -x, np.negative, lambda grad: ow.negative(grad), selects=True)
def negative(x: ArrayLike, *, out: Array | None = None) -> Array:
    """-x. Integers wrap."""


@elementwise(REAL, builtins.abs, np.abs, lambda grad, x: times(grad, ow.sign(x)), selects=True)
def abs(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The absolute value. That of the least integer wraps to itself."""


@elementwise(
    _NUMBERS,
    lambda x: where(isnan(x), x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype)),
    np.sign,
    flat("x"),
    cases=[example([-3.0, 0.0, 2.0, nan], gives=[-1, 0, 1, nan])],
)
def sign(x: ArrayLike, *, out: Array | None = None) -> Array:
    """-1, 0 or 1, and NaN for NaN."""


@elementwise(REAL, lambda x: x * x, np.square, lambda grad, x: times(grad, x * 2), works_in=arithmetic)
def square(x: ArrayLike, *, out: Array | None = None) -> Array:
    """x * x. Integers wrap."""


@elementwise(
    "floats bool",
    lambda x: 1 / x if x.dtype.kind == "float" else x,
    lambda x: np.reciprocal(x) if x.dtype.kind == "f" else np.floor_divide(np.int8(1), x),
    lambda grad, y: times(grad, ow.negative(ow.square(y))),
    works_in=arithmetic,
    domains={"x": _POSITIVE},
)
def reciprocal(x: ArrayLike, *, out: Array | None = None) -> Array:
    """1 / x, of floats. Bools give int8, in which 1 divided by 0 is 0."""


@real_function(_sqrt, np.sqrt, lambda grad, y: over(grad, y * 2), ulps=0, domain=_POSITIVE)
def sqrt(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The square root, correctly rounded, and so within 0.5 ULP of the exact answer."""


@real_function(
    division.rsqrt,
    lambda x: 1 / np.sqrt(x),
    lambda grad, y: times(grad, times(ow.square(y), y * -0.5)),
    ulps=1.5,
    domain=_POSITIVE,
)
def rsqrt(x: ArrayLike, *, out: Array | None = None) -> Array:
    """1 / sqrt(x)."""
