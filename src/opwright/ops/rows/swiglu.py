from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.composite import composite
from opwright.core.errors import ShapeError
from opwright.core.open_sizes import expected
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec

T = DTypeVar("floats")

# For `silu` and the product.
_ROUNDINGS = 10


def _shape(x: Spec, up: Spec | None) -> Shape:
    if up is not None:
        return up.matching(x.shape, "x's")
    length = x.length(-1)
    if length is not None and not expected(length % 2 == 0):
        raise ShapeError("x", f"has shape {x.shape}", "rows of an even length, or `up`")
    return x.replacing(-1, length and length // 2)


def _operands(x: Array, up: Array | None) -> Any:
    return np.split(x, 2, -1) if up is None else (x, up)


def _oracle(x: Array, up: Array | None) -> Any:
    gate, up = _operands(x, up)
    logistic = np.exp(np.minimum(gate, 0)) / (1 + np.exp(-abs(gate)))
    return np.where(gate == -np.inf, -0.0, gate * logistic) * up


def _error_scale(x: Array, up: Array | None, call: Call) -> Any:
    """The gate may underflow before it is multiplied."""
    least = float(np.finfo(call.outputs[0].dtype.compute.numpy).smallest_normal)
    return _ROUNDINGS * (abs(_oracle(x, up)) + least * abs(_operands(x, up)[1]))


@composite(
    inputs={"x": T, "up": Input(T, presence="optional")},
    outputs={"y": T},
    shape=_shape,
    oracle=_oracle,
    error_scale=_error_scale,
    cases=[
        example([0.0, 100.0], [5.0, 2.0], gives=[0.0, 200.0]),
        example([0.0, 100.0, 5.0, 2.0], gives=[0.0, 200.0]),
        case((5, 37), (5, 37)),
        case((2, 3, 18)).only("float32 float64"),
        refused([1.0, 2.0, 3.0], raises=ShapeError),
        refused([1.0, 2.0], [1.0], raises=ShapeError),
    ],
)
def swiglu(x: ArrayLike, up: ArrayLike | None = None, *, out: Array | None = None) -> Array:
    """silu(x) * up. Without `up`, the first half of each row of x gates the second."""
    gate, factor = ow.split(x, num=2, axis=-1) if up is None else (x, up)
    return ow.multiply(ow.silu(gate), factor)
