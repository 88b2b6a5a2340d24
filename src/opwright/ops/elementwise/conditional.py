from math import nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright import scalar
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.promotion import promoted
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import BROADCASTING
from opwright.loops import Map
from opwright.ops.elementwise.declaring import (
    LENGTH,
    REAL,
    Operand,
    as_oracle_operand,
    broadcast_shape,
    check_fit,
    elementwise,
    typed,
)
from opwright.ops.gradients import summed_back
from opwright.scalar import Expr
from opwright.scalar.floats import at_least, at_most, isnan

T = DTypeVar(REAL, promotes=True)


def _larger(a: Expr, b: Expr) -> Expr:
    return scalar.where(isnan(b), b, at_least(a, b))


def _smaller(a: Expr, b: Expr) -> Expr:
    return scalar.where(isnan(b), b, at_most(a, b))


def _share(grad: Any, wins: Any, x1: Any, x2: Any) -> Any:
    """A tie gives half to each."""
    return ow.where(wins, grad, ow.where(ow.equal(x1, x2), grad * 0.5, 0))


@elementwise(
    REAL,
    _larger,
    np.maximum,
    lambda grad, x1, x2: _share(grad, ow.greater(x1, x2), x1, x2),
    lambda grad, x1, x2: _share(grad, ow.less(x1, x2), x1, x2),
    selects=True,
    cases=[example([1.0, 5.0, nan], 2, gives=[2, 5, nan])],
)
def maximum(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """The greater of each pair, or NaN if either is. Of two equal values, such as 0.0 and -0.0, it is x1."""


@elementwise(
    REAL,
    _smaller,
    np.minimum,
    lambda grad, x1, x2: _share(grad, ow.less(x1, x2), x1, x2),
    lambda grad, x1, x2: _share(grad, ow.greater(x1, x2), x1, x2),
    selects=True,
    cases=[example(2, [1.0, 5.0, nan], gives=[1, 2, nan])],
)
def minimum(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """The lesser of each pair, or NaN if either is. Of two equal values, it is x1."""


def _where_shape(condition: Spec, x1: Operand, x2: Operand) -> Shape:
    check_fit(promoted(x1, x2), x1=x1, x2=x2)
    return broadcast_shape(condition, x1, x2)


def _where_oracle(condition: Array, x1: Any, x2: Any, call: Call) -> Any:
    return np.where(condition, *(as_oracle_operand(each, call.outputs[0].dtype) for each in (x1, x2)))


@operator(
    inputs={"condition": DTypeVar("bool"), **dict.fromkeys(["x1", "x2"], Input(T, number=True, as_tensor=True))},
    outputs={"y": T},
    shape=_where_shape,
    lower=lambda condition, x1, x2, y: Map(
        scalar.where(scalar.element(condition), typed(x1, y.dtype), typed(x2, y.dtype)), y
    ),
    oracle=_where_oracle,
    batched=BROADCASTING,
    gradients={
        "x1": summed_back("x1", lambda grad, condition: ow.where(condition, grad, 0)),
        "x2": summed_back("x2", lambda grad, condition: ow.where(condition, 0, grad)),
    },
    cases=[
        example([True, False], [1, 2], -1, gives=[1, -1]),
        case((5, 1), (5, 9), (9,)),
        refused([1.0], 1, 2, raises=DTypeError),
    ],
)
def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 where the bool `condition` holds, and x2 elsewhere."""


def _in_force(x: Spec, low: Operand | None, high: Operand | None) -> tuple[Operand | None, Operand | None]:
    """An integer bound beyond the dtype's range on its own side limits nothing."""
    dtype = promoted(x, low, high)
    if dtype.is_integer:
        low = None if isinstance(low, int) and low < dtype.limits[0] else low
        high = None if isinstance(high, int) and high > dtype.limits[1] else high
    return low, high


def _clip_shape(x: Spec, low: Operand | None, high: Operand | None) -> Shape:
    check_fit(promoted(x, low, high), **dict(zip(("low", "high"), _in_force(x, low, high), strict=True)))
    return broadcast_shape(x, low, high)


def _clip_lower(x: Spec, low: Operand | None, high: Operand | None, y: Spec) -> Map:
    value = typed(x, y.dtype)
    for limit, bound in zip((_larger, _smaller), _in_force(x, low, high), strict=True):
        value = value if bound is None else limit(value, typed(bound, y.dtype))
    return Map(value, y)


def _clip_oracle(x: Array, low: Any, high: Any, call: Call) -> Any:
    x, low, high = (as_oracle_operand(each, call.outputs[0].dtype) for each in (x, low, high))
    return x if low is None and high is None else np.clip(x, low, high)


def _unless(grad: Any, relation: Any, x: Any, bound: Any) -> Any:
    return grad if bound is None else ow.where(relation(x, bound), 0, grad)


def _low_gradient(grad: Any, x: Any, low: Any, high: Any) -> Any:
    raised = ow.where(ow.less(x, low), grad, 0)
    return _unless(raised, ow.greater, low, high)


def _high_gradient(grad: Any, x: Any, low: Any, high: Any) -> Any:
    return ow.where(ow.greater(ow.clip(x, low), high), grad, 0)


@operator(
    inputs={"x": T, **dict.fromkeys(["low", "high"], Input(T, presence="optional", number=True, as_tensor=True))},
    outputs={"y": T},
    shape=_clip_shape,
    lower=_clip_lower,
    oracle=_clip_oracle,
    batched=BROADCASTING,
    gradients={
        "x": summed_back("x", lambda grad, x, low, high: _unless(_unless(grad, ow.less, x, low), ow.greater, x, high)),
        "low": summed_back("low", _low_gradient),
        "high": summed_back("high", _high_gradient),
    },
    cases=[
        example([-5.0, 0.5, 5.0, nan], 0, 1, gives=[0, 0.5, 1, nan]),
        example(np.array([3, 200], "uint8"), None, 1000, gives=[3, 200]),
        case(LENGTH, (), LENGTH).only("floats int32"),
        case(LENGTH, 1, 3),
    ],
)
def clip(
    x: ArrayLike, low: ArrayLike | None = None, high: ArrayLike | None = None, *, out: Array | None = None
) -> Array:
    """`minimum(maximum(x, low), high)`. A bound of None limits nothing."""
