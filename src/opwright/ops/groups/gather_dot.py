from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call
from opwright.core.pairing import leading, other_axes
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import MOST_AXES, Shape, Spec
from opwright.loops.groups import GatherDot, dot_dtype
from opwright.ops.gradients import Zeros, counting
from opwright.ops.groups.gather_reduce import gather_reduce
from opwright.ops.indexing.shared import draw_below

T = DTypeVar("floats int8 uint8 int16", promotes=True)


def _shape(x1: Spec, rows1: Spec, x2: Spec, rows2: Spec, keep: int) -> Shape:
    edges = rows2.matching(rows1.with_rank(1), "rows1's")
    shape = x2.matching(x1.replacing(0, x2.length(0)), "rows like those of x1")
    if shape is None or edges is None:
        return (None,) * min(1 + keep, MOST_AXES)
    if keep >= len(shape):
        raise ShapeError("keep", f"is {keep}", f"at most the rank of a row, {len(shape) - 1}")
    return *edges, *shape[1 : 1 + keep]


def _oracle(x1: Array, rows1: Array, x2: Array, rows2: Array, keep: int, absorbing: bool) -> Array:
    a, b = (each * np.int64(1) for each in (x1[rows1], x2[rows2]))
    return np.asarray(np.where(absorbing & ((a == 0) | (b == 0)), 0, a * b).sum(tuple(range(1 + keep, x1.ndim))))


def _error_scale(x1: Array, rows1: Array, x2: Array, rows2: Array, keep: int, absorbing: bool) -> Array:
    roundings = np.prod(x1.shape[1 + keep :]) * ("f" in (x1.dtype.kind, x2.dtype.kind))
    return np.asarray(roundings * _oracle(abs(x1 * 1.0), rows1, abs(x2 * 1.0), rows2, keep, absorbing))


def _spread(grad: Any, x: Any, sources: Any, ids: Any, of: Spec, call: Call, zeros: Zeros) -> Any:
    """The gradient of one table, from the other, x. Only the rows that were read are converted."""
    (y,) = call.outputs
    if x.dtype != grad.dtype:
        x, sources = ow.astype(ow.gather(x, sources), dtype=y.dtype.name), counting(y.sizes[0], zeros)
    return gather_reduce(x, sources, ids, grad, size=of.sizes[0], absorbing=True)


def _x1_gradient(grad: Any, rows1: Any, x2: Any, rows2: Any, call: Call, zeros: Zeros) -> Any:
    return _spread(grad, x2, rows2, rows1, call.arguments["x1"], call, zeros)


def _x2_gradient(grad: Any, x1: Any, rows1: Any, rows2: Any, call: Call, zeros: Zeros) -> Any:
    return _spread(grad, x1, rows1, rows2, call.arguments["x2"], call, zeros)


def _rows_of(table: str, name: str) -> Input:
    return Input(
        DTypeVar("integers"),
        draw=lambda rng, **specs: draw_below(rng, specs[table].sizes[0], specs[name]),
        groups=lambda **specs: specs[table].length(0),
        pairing=leading,
    )


_TABLE = Input(T, pairing=other_axes)
_X = [[1.0, 2.0], [3.0, 4.0]]


@operator(
    inputs={"x1": _TABLE, "rows1": _rows_of("x1", "rows1"), "x2": _TABLE, "rows2": _rows_of("x2", "rows2")},
    outputs={"y": DTypeVar("floats int64", rule=dot_dtype)},
    shape=_shape,
    lower=lambda x1, rows1, x2, rows2, keep, absorbing: GatherDot(x1, rows1, x2, rows2, keep, absorbing),
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={"x1": _x1_gradient, "x2": _x2_gradient},
    cases=[
        example(_X, [0, 1, 1], [[10.0, 1.0]], [0, 0, 0], gives=[12, 34, 34]),
        example([[0.0, 2.0]], [0], [[np.inf, 3.0]], [0], absorbing=True, gives=[6]),
        case((5, 2, 11), (9,), (4, 2, 11), (9,), keep=1).only("float16 float32 float64 int8"),
        refused(_X, [0], _X, [2], raises=IndexRangeError),
        refused(_X, [0], [[1.0]], [0], raises=ShapeError),
        refused(_X, [0], _X, [0], keep=2, raises=ShapeError),
    ],
)
def gather_dot(
    x1: ArrayLike,
    rows1: ArrayLike | SortedIds,
    x2: ArrayLike,
    rows2: ArrayLike | SortedIds,
    *,
    keep: NonNegative = 0,
    absorbing: bool = False,
    out: Array | None = None,
) -> Array:
    """For each j, the dot product of row `rows1[j]` of x1 and row `rows2[j]` of x2, with no temporary rows.

    The first `keep` axes of a row, such as attention heads, are not summed over. `rows1` and `rows2` are 1-D,
    and may be `Groups` of sizes `len(x1)` and `len(x2)`. With `absorbing`, a product with a factor of 0 is 0,
    even if the other is NaN or infinite.

    The dtypes of x1 and x2 may differ, as for float queries and an int8 table, and neither is converted in memory.
    The result has the dtype that they promote to, or is an exact int64 if both hold integers.
    """
