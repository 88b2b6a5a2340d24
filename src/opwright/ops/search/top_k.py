from math import nan
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.results import TopKResult
from opwright.core.spec import Shape, Spec
from opwright.loops.search import TopK
from opwright.ops.gradients import Zeros

T = DTypeVar("floats integers bool")


def _shape(x: Spec, k: int, axis: int) -> tuple[Shape, Shape]:
    length = x.length(axis)
    if length is not None and k > length:
        raise ShapeError("k", f"is {k}", f"at most the length of x along axis {axis}, {length}")
    return x.replacing(axis, k), x.replacing(axis, k)


def _lower(x: Spec, k: int, axis: int, largest: bool) -> TopK:
    return TopK(x, k, axis, largest)


def _oracle(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, Array]:
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    order = (-ranks if largest else ranks).argsort(axis, kind="stable").take(np.arange(k), axis)
    return np.take_along_axis(x, order, axis), order


def _gradient(grad: Any, indices: Any, axis: int, call: Call, zeros: Zeros) -> Any:
    return ow.put_along_axis(zeros(call.arguments["x"]), indices, grad[0], axis=axis)


@operator(
    inputs={"x": T},
    outputs={"values": T, "indices": DTypeVar("int64")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"x": _gradient},
    batched=["x"],
    cases=[
        example([1, 5, nan, 5], k=3, gives=([nan, 5, 5], [2, 1, 3])),
        example([0.0, nan, -0.0, -1], k=3, largest=False, gives=([-1, 0.0, -0.0], [3, 0, 2])),
        case((2, 0), k=0),
        case((2, 5, 3), k=5, axis=1, largest=False),
        case((3, 150), k=4),
        refused([1, 2], k=3, raises=ShapeError),
        refused([1j], k=1, raises=DTypeError),
    ],
)
def top_k(x: ArrayLike, *, k: NonNegative, axis: int = -1, largest: bool = True) -> TopKResult:
    """The `k` largest or smallest elements along `axis`, and where they lie. Returns (values, indices).

    The best comes first, and ties go to the lower index. NaN counts as greater than any number.
    """
