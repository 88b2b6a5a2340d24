from typing import Any

from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops.pooling import WindowTake
from opwright.ops.gradients import flat
from opwright.ops.pooling import oracles
from opwright.ops.pooling.shared import Pads, PerAxis, along_any

T = DTypeVar("floats")


def _shape(values: Spec, x: Spec, **given: Any) -> Shape:
    return along_any(**given).pooled(Spec(values.matching(x.shape, "the shape of x"), x.dtype, x.name))


def _gradient(grad: Any, x: Any, **attributes: Any) -> Any:
    return ow.max_pool_backward(grad, x, **attributes)


@operator(
    inputs={"values": T, "x": T},
    outputs={"y": T},
    shape=_shape,
    lower=lambda values, x, y, **given: WindowTake(x, *along_any(**given).over(x), values),
    oracle=lambda values, x, call, **given: oracles.taken(values, x, along_any(**given)),
    gradients={"values": _gradient, "x": flat("x")},
    batched=["values", "x"],
    cases=[
        example([1.0, 2.0, 3.0, 4.0], [9.0, 5.0, 5.0, 7.0], ksize=2, gives=[1, 4]),
        case((2, 9, 8), (2, 9, 8), ksize=(3, 3), strides=1, pads=1),
        refused([1.0, 2.0], [0.0] * 4, ksize=2, raises=ShapeError),
    ],
)
def max_pool_take(
    values: ArrayLike,
    x: ArrayLike,
    *,
    ksize: PerAxis,
    strides: PerAxis | None = None,
    pads: Pads = 0,
    dilations: PerAxis = 1,
    ceil_mode: bool = False,
    axis: int = -1,
    out: Array | None = None,
) -> Array:
    """Pool `values` as x decides: each window gives the value at the place where x has its maximum.

    The attributes are those of `max_pool_indices`. This is the gradient of `max_pool_backward`.
    """
