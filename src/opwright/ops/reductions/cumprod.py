from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.dtypes import DType
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.parameters import Array
from opwright.core.registry import ow
from opwright.core.transforms import Widened
from opwright.ops.gradients import over, signed_root, times
from opwright.ops.reductions.shared import REAL, SUMMED, accumulated, running_shape, scanning


def _oracle(x: Array, axis: int | None, exclusive: bool, reverse: bool) -> Any:
    if x.dtype.kind != "f":
        return accumulated(np.multiply, x, axis, exclusive, reverse)
    # Taking out the powers of 2 that the logarithms foretell keeps each product near 1.
    given = axis, exclusive, reverse
    logarithms = np.log2(abs(x), out=np.zeros_like(x), where=np.isfinite(x) & (x != 0))
    after, before = (np.rint(accumulated(np.add, logarithms, axis, each, reverse)) for each in (False, True))
    products = accumulated(np.multiply, np.ldexp(x.reshape(after.shape), (before - after).astype(int)), *given)
    return np.ldexp(products, (before if exclusive else after).astype(int))


def _error_scale(x: Array, axis: int | None, exclusive: bool, reverse: bool) -> Any:
    return abs(_oracle(x, axis, exclusive, reverse)) * (x.size if axis is None else x.shape[axis])


def _over_factors(weighted: Callable[[Any], Any], x: Any, y: Any, running: Callable[[Any], Any], dtype: DType) -> Any:
    """`weighted(y) / x`, though y may have left the range.

    Products far from 1 are made again from their square roots. They are summed in bands of like size, each in its own
    unit. The bands follow from x alone, which keeps the rule linear in the cotangent.
    """
    roots, step = signed_root(x), 3 * (dtype.max_exponent + 1) // 8
    products = running(roots)
    powers = ow.log2(ow.abs(products))
    bands = ow.where(ow.isfinite(powers), ow.clip(ow.round(ow.divide(powers, step)), -2, 2), 0)
    total = over(weighted(ow.where(ow.equal(bands, 0), y, 0)), ow.where(ow.isinf(x), ow.sign(x), x))
    for band in (-2, -1, 1, 2):
        unit = 2.0 ** (band * step)
        near_1, back = ow.where(ow.equal(bands, band), times(products, 1 / unit), 0), over(unit, roots)
        total = ow.add(total, times(times(weighted(times(near_1, ow.abs(near_1))), back), ow.abs(back)))
    return total


def _gradient(grad: Any, x: Any, y: Any, axis: int | None, exclusive: bool, reverse: bool, call: Call) -> Any:
    def weighted(products: Any) -> Any:
        """For each factor, the sum over the products that hold it."""
        return ow.cumsum(times(grad, products), axis=axis, exclusive=exclusive, reverse=not reverse)

    x, running = x.reshape(call.outputs[0].sizes), partial(cumprod, axis=axis, exclusive=exclusive, reverse=reverse)
    is_irregular = ow.logical_or(ow.equal(x, 0), ow.logical_not(ow.isfinite(x)))
    gradient = _over_factors(weighted, x, y, running, call.outputs[0].dtype)
    so_far = ow.cumsum(is_irregular, axis=axis, reverse=reverse)
    # A zero, an infinity or a NaN cannot be divided out. A third zero does not show even in second derivatives.
    for rank in (1, 2):
        is_left_out = ow.logical_and(is_irregular, ow.equal(so_far, rank))
        gradient = ow.where(is_left_out, weighted(running(ow.where(is_left_out, 1, x))), gradient)
    return gradient.reshape(call.arguments["x"].sizes)


@operator(
    inputs={"x": REAL},
    outputs={"y": SUMMED},
    shape=running_shape,
    lower=scanning("multiply"),
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x": Widened(_gradient)},
    batched=["x"],
    cases=[
        example([[1, 2], [3, 4]], gives=[1, 2, 6, 24]),
        example([2.0**600, 2.0**600, 2.0**-600], gives=[2.0**600, np.inf, 2.0**600]),
        case((9, 5), axis=0, exclusive=True, reverse=True).only("float32 float64"),
        case((3, 21), axis=-1).only("floats uint8 bool"),
        refused([1, 2], axis=1, raises=ShapeError),
    ],
)
def cumprod(
    x: ArrayLike, *, axis: int | None = None, exclusive: bool = False, reverse: bool = False, out: Array | None = None
) -> Array:
    """Running products of x, which run as the sums of `cumsum` do. With `exclusive`, the first is 1.

    Dtypes are those of `prod`, and integers wrap. A float product that is out of range does not spoil later ones.
    """
