import math
from math import inf, nan
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Spec
from opwright.core.transforms import Widened
from opwright.loops import Map
from opwright.ops.elementwise.declaring import LENGTH, REAL, elementwise, floating, real_function, typed, within_ulps
from opwright.ops.gradients import by_precision, times
from opwright.scalar import exponential, gaussian, logarithm
from opwright.scalar.floats import at_least, fma

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR


@elementwise(
    "floats integers",
    lambda x: at_least(x, 0),
    lambda x: np.maximum(x, 0),
    lambda grad, y: ow.where(ow.less_equal(y, 0), 0, grad),
    selects=True,
    cases=[example([-1.0, 2.0, nan], gives=[0, 2, nan])],
)
def relu(x: ArrayLike, *, out: Array | None = None) -> Array:
    """`maximum(x, 0)`, whose gradient at 0 is 0."""


def _logistic(x: Array) -> Any:
    return np.exp(-np.logaddexp(0, -x.astype(np.longdouble)))


def _times_logistic(x: Array, gate: Array) -> Array:
    return np.asarray(np.where(gate == -inf, 0, x * _logistic(gate)), np.float64)


def _gated_slope(gate: Any, lever: Any) -> Any:
    """Of x * sigmoid(gate), where `lever` is x times the gate's own slope."""
    is_low = ow.less(gate, 0)
    lesser = ow.sigmoid(ow.where(is_low, gate, ow.negative(gate)))  # Of the gate's two shares, it alone could cancel.
    greater = ow.subtract(1, lesser)
    return ow.add(ow.where(is_low, lesser, greater), lever * (lesser * greater))


@real_function(
    exponential.sigmoid,
    lambda x: np.float64(_logistic(x)),
    by_precision(
        of_halves=lambda grad, x: times(grad, times(ow.sigmoid(x), ow.sigmoid(ow.negative(x)))),
        otherwise=lambda grad, y: times(grad, times(y, ow.subtract(1, y))),
    ),
    ulps=3,
)
def sigmoid(x: ArrayLike, *, out: Array | None = None) -> Array:
    """1 / (1 + exp(-x))."""


@real_function(logarithm.softplus, lambda x: np.logaddexp(x, 0), lambda grad, x: times(grad, ow.sigmoid(x)), ulps=3)
def softplus(x: ArrayLike, *, out: Array | None = None) -> Array:
    """log(1 + exp(x)), which does not overflow."""


def _silu_gradient(grad: Any, x: Any) -> Any:
    # Past 800 the slope is 0 or 1, and an infinity would make it NaN.
    return times(grad, _gated_slope(x, ow.clip(x, -800, 800)))


@real_function(lambda x: exponential.gated(x, x), lambda x: _times_logistic(x, x), _silu_gradient, ulps=4)
def silu(x: ArrayLike, *, out: Array | None = None) -> Array:
    """x * sigmoid(x), and 0 at -inf."""


@real_function(
    gaussian.erf,
    np.vectorize(math.erf, "d"),
    lambda grad, x: times(grad, ow.exp(ow.negative(ow.square(x))) * _ERF_SLOPE),
    ulps=3,
)
def erf(x: ArrayLike, *, out: Array | None = None) -> Array:
    """The error function."""


@real_function(
    gaussian.erfc,
    np.vectorize(math.erfc, "d"),
    lambda grad, x: times(grad, ow.exp(ow.negative(ow.square(x))) * -_ERF_SLOPE),
    ulps=4,
)
def erfc(x: ArrayLike, *, out: Array | None = None) -> Array:
    """1 - erf(x), with all its digits for a large x."""


def _gelu_lower(x: Spec, y: Spec, approximate: str) -> Map:
    value = typed(x, y.dtype)
    if approximate == "none":
        return Map(gaussian.gelu(value), y)
    return Map(exponential.gated(value, value * fma(value * value, _CUBIC, _LINEAR)), y)


def _gate(x: Array) -> Any:
    return x * (_LINEAR + _CUBIC * x * x)


def _gelu_oracle(x: Array, approximate: str) -> Any:
    x = x.astype(np.float64)
    if approximate == "tanh":
        return _times_logistic(x, _gate(x))
    return np.where(x == -inf, 0, x / 2 * np.vectorize(math.erfc, "d")(-x / math.sqrt(2)))


def _gelu_error(x: Array, approximate: str, call: Call) -> Any:
    """In the left tail, a rounding of the gate is magnified; so is that of erfc's argument in the float64 oracle."""
    left, dtype = np.clip(-x.astype(np.float64), 0, 40), call.outputs[0].dtype
    growth = 4 * _gate(left) if approximate == "tanh" else left * left * (dtype.size == 8)
    return within_ulps(5 + growth, _gelu_oracle(x, approximate), dtype)


def _gelu_gradient(grad: Any, x: Any, approximate: str) -> Any:
    # Past 40 the slope is 0 or 1, and the powers of x could overflow.
    x = ow.clip(x, -40, 40)
    square = ow.square(x)
    if approximate == "tanh":
        gate, lever = (times(x, ow.add(square * factor, _LINEAR)) for factor in (_CUBIC, 3 * _CUBIC))
        return times(grad, _gated_slope(gate, lever))
    density = ow.exp(square * -0.5) * (2 * math.pi) ** -0.5
    return times(grad, ow.add(ow.erfc(x * -math.sqrt(0.5)) * 0.5, times(x, density)))


@operator(
    inputs={"x": DTypeVar(REAL)},
    outputs={"y": DTypeVar("floats", rule=lambda x: floating(x))},
    shape=lambda x: x.shape,
    lower=_gelu_lower,
    oracle=_gelu_oracle,
    error_scale=_gelu_error,
    gradients={"x": Widened(_gelu_gradient)},
    batched=["x"],
    cases=[case(LENGTH, approximate="tanh").only("floats"), case(LENGTH).only("floats int16")],
)
def gelu(x: ArrayLike, *, approximate: Literal["none", "tanh"] = "none", out: Array | None = None) -> Array:
    """x times the chance that a standard normal value is below x, and 0 at -inf.

    With `approximate="tanh"` that chance is (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2.

    It is within 5 ULP of the exact answer. The tanh form is `x * sigmoid(z)` for a cubic z, and adds 4|z| ULP where
    z is negative.
    """
