"""`softmax` and its logarithm."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Widened
from opwright.loops import Loop, Map
from opwright.loops.rowwise import Stages
from opwright.ops.gradients import by_precision, over, times
from opwright.ops.reductions.shared import summing_error
from opwright.ops.reductions.sum import sum
from opwright.scalar import cast, element, where
from opwright.scalar.exponential import exp
from opwright.scalar.logarithm import log1p

T = DTypeVar("floats")

# For each exponential and the quotient.
_ROUNDINGS = 8


def _shape(x: Spec, axis: int) -> Shape:
    x.length(axis)
    return x.shape


def _lower(x: Spec, axis: int) -> Loop:
    if not x.size or x.sizes[axis] == 1:
        return Map(element(x) - element(x) + 1, x)
    stages = Stages(x, axis % len(x.sizes))
    powers = stages.mapped(exp(element(x) - stages.folded(x, "maximum")))
    return stages.giving(element(powers) * element(stages.mapped(1 / stages.folded(powers, "add"), "row")))


def _log_lower(x: Spec, axis: int) -> Loop:
    """The maximum's terms of 1 are counted apart, since they would swamp the others. A result near 0 needs those."""
    if not x.size or x.sizes[axis] == 1:
        return Map(element(x) - element(x), x)
    stages = Stages(x, axis % len(x.sizes))
    shifted = element(x) - stages.folded(x, "maximum")
    rest, ones = (
        stages.folded(stages.mapped(terms), "add")
        for terms in (where(shifted >= 0, 0, exp(shifted)), cast(shifted >= 0, shifted.dtype))
    )
    return stages.giving(shifted - element(stages.mapped(log1p(rest + (ones - 1)), "row")))


def _shifted(x: Array, axis: int) -> Any:
    return x - np.max(x, axis, keepdims=True, initial=-np.inf)


def _oracle(x: Array, axis: int) -> Any:
    powers = np.exp(_shifted(x, axis))
    return powers / powers.sum(axis, keepdims=True)


def _log_oracle(x: Array, axis: int) -> Any:
    ascending = np.sort(_shifted(x, axis), axis)
    others = np.exp(np.delete(ascending, np.s_[-1:], axis)).sum(axis, keepdims=True)
    return _shifted(x, axis) - np.log1p(np.where(np.isnan(ascending).any(axis, keepdims=True), np.nan, others))


def _relative_error(x: Array, axis: int) -> Any:
    """Rounding x - max(x) changes its exponential by as many units as it is large, until that underflows."""
    distances = np.nan_to_num(abs(_shifted(x, axis)), posinf=0).clip(max=750)
    return distances.max(axis, keepdims=True, initial=0) + summing_error(1, x.shape[axis]) + _ROUNDINGS


def _gradient(grad: Any, y: Any, axis: int) -> Any:
    return times(y, ow.subtract(grad, sum(times(grad, y), axis=axis, keepdims=True)))


def _log_gradient(grad: Any, y: Any, axis: int) -> Any:
    return ow.subtract(grad, times(ow.exp(y), sum(grad, axis=axis, keepdims=True)))


def _log_gradient_from_x(grad: Any, x: Any, axis: int) -> Any:
    if not x.shape[axis]:
        return grad
    powers = ow.exp(ow.subtract(x, ow.max(x, axis=axis, keepdims=True)))
    grad_sum, power_sum = (sum(each, axis=axis, keepdims=True) for each in (grad, powers))
    return ow.subtract(grad, times(powers, over(grad_sum, power_sum)))


_REFUSALS = refused([1, 2], raises=DTypeError), refused([1.0], axis=1, raises=ShapeError)


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=lambda x, axis: _oracle(x, axis) * _relative_error(x, axis),
    gradients={"x": Widened(_gradient)},
    batched=["x"],
    cases=[
        example([1000.0, 1000.0, -np.inf], gives=[0.5, 0.5, 0.0]),
        example([[-np.inf, -np.inf], [np.inf, 0.0], [np.nan, 0.0]], gives=[[np.nan] * 2] * 3),
        case((2, 0)).only("float32 float64"),
        case((3, 5, 7), axis=1).only("float32 float64"),
        case((9, 11)),
        *_REFUSALS,
    ],
)
def softmax(x: ArrayLike, *, axis: int = -1, out: Array | None = None) -> Array:
    """exp(x) over its sum along `axis`, computed so that no finite x overflows.

    An element of -inf gives 0. A line that holds NaN or +inf, or nothing but -inf, is NaN throughout.
    """


@operator(
    inputs={"x": T},
    outputs={"y": T},
    shape=_shape,
    lower=_log_lower,
    oracle=_log_oracle,
    error_scale=lambda x, axis: abs(_log_oracle(x, axis)) * _relative_error(x, axis),
    gradients={"x": by_precision(of_halves=_log_gradient_from_x, otherwise=_log_gradient)},
    batched=["x"],
    cases=[example([0.0, -1000.0, -np.inf], gives=[0.0, -1000.0, -np.inf]), case((9, 11)), *_REFUSALS],
)
def log_softmax(x: ArrayLike, *, axis: int = -1, out: Array | None = None) -> Array:
    """The logarithm of `softmax`. It stays finite where that underflows, and keeps its digits where that nears 1."""
