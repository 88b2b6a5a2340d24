from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops.reductions import Reduce
from opwright.ops.reductions.shared import REAL, SUMMED, summing_error


def _shape(x: Spec, shape: tuple[int, ...]) -> Shape:
    if x.shape is not None:
        pairs = zip(shape[::-1], x.shape[::-1], strict=False)
        if len(shape) > len(x.shape) or any(size != 1 and full not in (size, None) for size, full in pairs):
            raise ShapeError("shape", f"is {shape}", f"one that broadcasts to x's, {x.shape}")
    return shape


def _lower(x: Spec, y: Spec) -> Reduce:
    padded = (1,) * (len(x.sizes) - len(y.sizes)) + y.sizes
    return Reduce(x, y, tuple(axis for axis, size in enumerate(padded) if size != x.sizes[axis]), "add")


def _oracle(x: Array, shape: tuple[int, ...]) -> Any:
    x = np.sum(x, tuple(range(x.ndim - len(shape))))
    return np.sum(x, tuple(axis for axis, size in enumerate(shape) if size == 1)).reshape(shape)


def _error_scale(x: Array, shape: tuple[int, ...], call: Call) -> Any:
    return summing_error(_oracle(abs(x), shape), x.size // max(call.outputs[0].size, 1))


def _gradient(grad: Any, call: Call) -> Any:
    return ow.broadcast_to(grad, shape=call.arguments["x"].sizes)


@operator(
    inputs={"x": REAL},
    outputs={"y": SUMMED},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x": _gradient},
    cases=[
        example([[1, 2, 3], [4, 5, 6]], shape=(3,), gives=[5, 7, 9]),
        example([[1, 2, 3], [4, 5, 6]], shape=(2, 1), gives=[[6], [15]]),
        case((3, 4, 5), shape=(4, 1)).only("floats uint8"),
        refused([[1, 2, 3]], shape=(2,), raises=ShapeError),
        refused([1, 2, 3], shape=(1, 3), raises=ShapeError),
    ],
)
def sum_to(x: ArrayLike, *, shape: tuple[NonNegative, ...], out: Array | None = None) -> Array:
    """Undo a broadcast: sum x over the axes that broadcasting `shape` to x's shape adds or stretches.

    Dtypes and accuracy are those of `sum`.
    """
