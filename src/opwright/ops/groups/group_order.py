import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.dtypes import DType
from opwright.core.errors import DTypeError, IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.open_sizes import surely
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.loops.groups import GroupOrder
from opwright.ops.groups.shared import draw_ids

POSITIONS = DTypeVar("int32 int64", attribute="y_dtype")


def _shape(ids: Spec, size: int, y_dtype: DType) -> tuple[Shape, Shape]:
    (count,) = ids.with_rank(1)
    if count is not None and surely(count > y_dtype.limits[1]):
        raise DTypeError("y_dtype", f"is {y_dtype}", f"int64, for {count} ids")
    return (count,), (size + 1,)


def _oracle(ids: Array, size: int) -> tuple[Array, Array]:
    counts = np.bincount(ids.astype(np.int64), minlength=size)
    return np.lexsort((np.arange(len(ids)), ids)), np.concatenate([[0], counts.cumsum()])


@operator(
    inputs={"ids": Input(DTypeVar("integers bool"), draw=draw_ids, categorical=True)},
    outputs={"order": POSITIONS, "offsets": POSITIONS},
    shape=_shape,
    lower=lambda ids, size, y_dtype: GroupOrder(ids, size, y_dtype),
    oracle=_oracle,
    cases=[
        example([2, 0, 2, 0, 3], size=4, gives=([1, 3, 0, 2, 4], [0, 2, 2, 4, 5])),
        example([], size=1, gives=([], [0, 0])),
        case((40,), size=13),
        refused([0, 2], size=2, raises=IndexRangeError),
        refused([[0]], size=2, raises=ShapeError),
    ],
)
def group_order(ids: ArrayLike, *, size: NonNegative, y_dtype: str = "int32") -> tuple[Array, Array]:
    """Sort positions by their ids, which are 1-D and each in [0, size). Returns (order, offsets).

    Group g has the positions `order[offsets[g]:offsets[g + 1]]`, rising. So `order` is a stable argsort, and
    `offsets` a CSR row pointer. A `Groups` holds both.
    """
