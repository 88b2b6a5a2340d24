import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar, Output
from opwright.core.spec import Shape, Spec
from opwright.loops import Unstack
from opwright.ops.layout.pack import pack

T = DTypeVar("all")

# Each output is a Python object of 100 bytes or more, however little it holds.
_MOST_OUTPUTS = 1 << 24


def _shape(x: Spec, axis: int, num: int | None) -> list[Shape]:
    length = x.length(axis)
    count = num if length is None else length
    if count is None:
        raise ShapeError("num", "is None", f"the number of outputs, since x's size along axis {axis} is unknown")
    if num not in (None, count):
        raise ShapeError("num", f"is {num}", f"{count}, the length of x along axis {axis}")
    if count > _MOST_OUTPUTS:
        raise ShapeError("x", f"has length {count} along axis {axis}", f"at most {_MOST_OUTPUTS} outputs")
    return [x.replacing(axis)] * count


def _lower(x: Spec, axis: int) -> Unstack:
    return Unstack(x, axis)


def _oracle(x: Array, axis: int) -> tuple[Array, ...]:
    return tuple(np.squeeze(part, axis) for part in np.split(x, x.shape[axis], axis)) if x.shape[axis] else ()


@operator(
    inputs={"x": T},
    outputs={"y": Output(T, presence="dynamic")},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"x": lambda grad, axis: pack(grad, axis=axis)},
    batched=["x"],
    cases=[
        example([[1, 2, 3], [4, 5, 6]], axis=1, gives=([1, 4], [2, 5], [3, 6])),
        example([7, 8], num=2, gives=(7, 8)),
        case((3,)),
        case((0, 2)),
        case((2, 0)),
        case((70, 3), axis=-1),
        case((37, 19), axis=1, num=19),
        case((5, 3, 41), axis=1),
        refused([1, 2], num=3, raises=ShapeError),
        refused([1, 2], axis=1, raises=ShapeError),
        refused(1, raises=ShapeError),
        refused([None], raises=DTypeError),
    ],
)
def unpack(x: ArrayLike, *, axis: int = 0, num: NonNegative | None = None) -> tuple[Array, ...]:
    """Split x into one contiguous array for each position along `axis`, with that axis removed.

    Rank 1 gives 0-d arrays. `num`, if given, must equal the axis length, which may be at most 2**24.
    Only bits are moved, so NaN payloads survive.
    """
