from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import Positive
from opwright.core.cases import case, example, refused
from opwright.core.errors import ShapeError
from opwright.core.function import operator
from opwright.core.parameters import Array, DTypeVar, Output
from opwright.core.spec import Shape, Spec
from opwright.loops.layout import Split
from opwright.ops.layout.concat import concat

T = DTypeVar("all")

# Each output is planned for in Python.
_MOST_OUTPUTS = 1 << 20


def _lengths(length: int | None, num: int | None, sizes: tuple[int, ...] | None) -> Sequence[int | None]:
    if (num is None) == (sizes is None):
        raise ShapeError("num", f"and sizes are both {'None' if num is None else 'given'}", "one of them")
    count = num or len(sizes or ())
    if not 0 < count <= _MOST_OUTPUTS:
        raise ShapeError("num" if num else "sizes", f"asks for {count} outputs", f"1 to {_MOST_OUTPUTS}")
    if sizes is None:
        if length is not None and length % count:
            raise ShapeError("num", f"is {num}", f"a divisor of the axis length, {length}; unequal parts need sizes")
        return [None if length is None else length // count] * count
    if any(size < -1 for size in sizes) or sizes.count(-1) > 1:
        raise ShapeError("sizes", f"holds {min(sizes)}", "sizes of 0 or more, and at most one -1")
    given = sum(size for size in sizes if size >= 0)
    if length is not None and (given > length or (given < length and -1 not in sizes)):
        raise ShapeError("sizes", f"adds up to {given}", f"the axis length, {length}")
    return [size if size >= 0 else None if length is None else length - given for size in sizes]


def _shape(x: Spec, num: int | None, sizes: tuple[int, ...] | None, axis: int) -> list[Shape]:
    lengths = _lengths(x.length(axis), num, sizes)
    return [x.replacing(axis, lengths[0])] * num if num else [x.replacing(axis, length) for length in lengths]


def _oracle(x: Array, num: int, sizes: tuple[int, ...] | None, axis: int) -> tuple[Array, ...]:
    if sizes is None:
        return tuple(np.split(x, num, axis))
    ends = np.cumsum([x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes])
    return tuple(np.split(x, ends[:-1], axis))


@operator(
    inputs={"x": T},
    outputs={"y": Output(T, presence="dynamic")},
    shape=_shape,
    lower=lambda x, y, axis: Split(y, x, axis),
    oracle=_oracle,
    gradients={"x": lambda grad, axis: concat(grad, axis=axis)},
    batched=["x"],
    cases=[
        example([1, 2, 3, 4], num=2, gives=([1, 2], [3, 4])),
        example([1, 2, 3, 4], sizes=(1, -1), gives=([1], [2, 3, 4])),
        case((3, 19, 5), sizes=(2, 1, -1), axis=1),
        refused([1, 2, 3], raises=ShapeError),
        refused([1, 2, 3], num=2, raises=ShapeError),
        refused([1, 2, 3], sizes=(1, 1), raises=ShapeError),
    ],
)
def split(
    x: ArrayLike, *, num: Positive | None = None, sizes: tuple[int, ...] | None = None, axis: int = 0
) -> tuple[Array, ...]:
    """Cut x along `axis` into `num` equal parts, or into parts of these `sizes`, each a contiguous copy.

    One size may be -1, for whatever is left. There may be up to 2**20 parts.
    """
