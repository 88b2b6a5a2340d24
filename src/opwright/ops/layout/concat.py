from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.operator import Call
from opwright.core.pairing import other_axes
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops.layout import Concat

T = DTypeVar("all")


def _shape(xs: tuple[Spec, ...], axis: int) -> Shape:
    across: Shape = None
    for x in xs:
        x.matching(across, f"the shape of the tensors before it, but for axis {axis}")
        across = Spec(x.replacing(axis, None), x.dtype).matching(across, "")
    lengths = [length for x in xs if (length := x.length(axis)) is not None]
    return Spec(across, xs[0].dtype).replacing(axis, sum(lengths) if len(lengths) == len(xs) else None)


def _gradient(grad: Any, axis: int, call: Call) -> Any:
    return ow.split(grad, sizes=tuple(x.sizes[axis] for x in call.arguments["xs"]), axis=axis)


@operator(
    inputs={"xs": Input(T, presence="dynamic", pairing=other_axes)},
    outputs={"y": T},
    shape=_shape,
    lower=lambda xs, y, axis: Concat(xs, y, axis),
    oracle=lambda xs, axis: np.concatenate(xs, axis),
    gradients={"xs": _gradient},
    batched=["xs"],
    cases=[
        example([[[1], [4]], [[2, 3], [5, 6]]], axis=1, gives=[[1, 2, 3], [4, 5, 6]]),
        case([(3, 2, 5), (3, 1, 5), (3, 16, 5)], axis=1),
        refused([[[1]], [[1, 2]]], raises=ShapeError),
        refused([1, 2], raises=ShapeError),
        refused([np.ones(1, "int8"), np.ones(1, "uint8")], raises=DTypeError),
    ],
)
def concat(xs: Sequence[ArrayLike], *, axis: int = 0, out: Array | None = None) -> Array:
    """Join tensors of one dtype end to end along `axis`. Their other sizes must agree."""
