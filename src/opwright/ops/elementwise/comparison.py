import math
import operator as python
from collections.abc import Callable, Sequence
from math import inf, nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import Case, case, example
from opwright.core.dtypes import uint8, uint64
from opwright.core.function import Function, operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.promotion import promoted
from opwright.core.spec import Spec
from opwright.core.transforms import BROADCASTING
from opwright.loops import Map
from opwright.ops.elementwise.declaring import (
    LENGTH,
    REAL,
    Operand,
    as_oracle_operand,
    broadcast_shape,
    elementwise,
    typed,
)
from opwright.scalar import Expr, apply, cast, constant, element, where
from opwright.scalar.floats import differs
from opwright.scalar.floats import equal as _equal

Relation = Callable[[Any, Any], Any]


def _with_number(name: str, holds: Relation, x1: Operand, x2: Operand) -> Expr:
    """An integer tensor against any number, exactly."""
    tensor, number = (x1, x2) if isinstance(x1, Spec) else (x2, x1)
    assert isinstance(tensor, Spec) and not isinstance(number, Spec)
    dtype = uint8 if tensor.dtype.kind == "bool" else tensor.dtype
    value, (low, high) = typed(tensor, dtype), dtype.limits
    if low <= number <= high and number == math.floor(number):
        return apply(name, *((value, number) if tensor is x1 else (number, value)))
    below, above = (holds(each, number) if tensor is x1 else holds(number, each) for each in (low, high))
    if below == above:
        return constant(below, "bool")
    return value <= math.floor(number) if below else value > math.floor(number)


def _compared(name: str, holds: Relation, x1: Operand, x2: Operand) -> Expr:
    tensors, dtype = [each for each in (x1, x2) if isinstance(each, Spec)], promoted(x1, x2)
    integers = all(tensor.dtype.kind != "float" for tensor in tensors)
    if integers and len(tensors) == 1:
        return _with_number(name, holds, x1, x2)
    if integers and dtype.kind == "float":
        # No type holds both uint64 and a signed type, but a negative value decides by itself.
        a, b = map(element, tensors)
        negative, verdict = (a < 0, holds(-1, 0)) if a.dtype.kind == "int" else (b < 0, holds(0, -1))
        return where(negative, verdict, apply(name, cast(a, uint64), cast(b, uint64)))
    return apply(name, typed(x1, dtype), typed(x2, dtype))


def _few_values(name: str) -> Callable[..., Array]:
    """So that some are equal."""
    return lambda rng, **specs: np.asarray(rng.integers(-2, 3, specs[name].sizes)).astype(specs[name].dtype.numpy)


def _comparison(holds: Relation, cases: Sequence[Case] = ()) -> Callable[[Function], Function]:
    def oracle(x1: Any, x2: Any, call: Call) -> Any:
        if any(isinstance(each, np.ndarray) and each.dtype.kind == "f" for each in (x1, x2)):
            return holds(*(as_oracle_operand(each, promoted(*call.arguments.values())) for each in (x1, x2)))
        return np.asarray(holds(np.asarray(x1, object), np.asarray(x2, object)), bool)

    variable = DTypeVar(REAL, promotes=True)
    return lambda template: operator(
        inputs={name: Input(variable, number=True, as_tensor=True, draw=_few_values(name)) for name in ("x1", "x2")},
        outputs={"y": DTypeVar("bool")},
        shape=lambda x1, x2: broadcast_shape(x1, x2),
        lower=lambda x1, x2, y: Map(_compared(template.__name__, holds, x1, x2), y),
        oracle=oracle,
        batched=BROADCASTING,
        cases=[*cases, case(LENGTH, LENGTH)],
    )(template)


@_comparison(python.eq, [example([0.0, nan], [-0.0, nan], gives=[True, False])])
def equal(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 == x2. NaN equals nothing, and 0.0 equals -0.0."""


@_comparison(python.ne)
def not_equal(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 != x2. NaN differs from everything."""


@_comparison(
    python.lt, [example(np.array([255], "uint8"), 300, gives=[True]), example([0, 1], 0.5, gives=[True, False])]
)
def less(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 < x2.

    In all comparisons, integers compare exactly with one another and with any Python number. Beside a floating
    tensor, a number is first rounded to its dtype.
    """


@_comparison(python.le)
def less_equal(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 <= x2."""


@_comparison(python.gt)
def greater(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 > x2."""


@_comparison(python.ge)
def greater_equal(x1: ArrayLike, x2: ArrayLike, *, out: Array | None = None) -> Array:
    """x1 >= x2."""


def _classifying(
    test: Callable[[Expr], Expr], oracle: Callable[..., Any], *gives: bool
) -> Callable[[Function], Function]:
    """`gives` has the answers for 0, which hold for every integer too, for an infinity and for NaN."""
    return elementwise(
        REAL,
        lambda x: test(x) if x.dtype.kind == "float" else constant(gives[0], "bool"),
        oracle,
        gives="bool",
        cases=[example([0.0, -inf, nan], gives=list(gives))],
    )


@_classifying(lambda x: differs(x, x), np.isnan, False, False, True)
def isnan(x: ArrayLike, *, out: Array | None = None) -> Array:
    """Whether each element is NaN."""


@_classifying(lambda x: _equal(abs(x), inf), np.isinf, False, True, False)
def isinf(x: ArrayLike, *, out: Array | None = None) -> Array:
    """Whether each element is infinite."""


@_classifying(lambda x: abs(x) < inf, np.isfinite, True, False, False)
def isfinite(x: ArrayLike, *, out: Array | None = None) -> Array:
    """Whether each element is neither infinite nor NaN."""
