from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call
from opwright.core.pairing import unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.loops.products import GroupProduct
from opwright.ops.indexing.shared import draw_below

T = DTypeVar("floats")
_ROWS = Input(T, pairing=lambda rank: ["rows", *[None] * rank][:rank])


def _shape(x: Spec, weights: Spec, ids: Spec, transpose: bool) -> Shape:
    (count, terms), (size, *sides) = x.with_rank(2), weights.with_rank(3)
    columns = sides[0 if transpose else 1]
    form = "(groups, out, in)" if transpose else "(groups, in, out)"
    weights.matching((size, columns, terms) if transpose else (size, terms, columns), f"{form}, for rows of x")
    return *(ids.matching((count,), "an id for each row of x") or (count,)), columns


def _terms(a: Array, b: Array, absorbing: bool) -> Array:
    return np.where(absorbing & ((a == 0) | (b == 0)), 0, a * b)


def _oracle(x: Array, weights: Array, ids: Array, transpose: bool, absorbing: bool) -> Array:
    matrices = weights.mT if transpose else weights
    rows = [_terms(row[:, None], matrices[group], absorbing).sum(0) for row, group in zip(x, ids, strict=True)]
    return np.reshape(rows, (len(x), matrices.shape[2]))


def _x_gradient(grad: Any, weights: Any, ids: Any, transpose: bool) -> Any:
    return group_matmul(grad, weights, ids, transpose=not transpose, absorbing=True)


def _weights_gradient(grad: Any, x: Any, ids: Any, transpose: bool, call: Call) -> Any:
    return _group_outer(*((grad, x) if transpose else (x, grad)), ids, size=call.arguments["weights"].sizes[0])


_X, _WEIGHTS = [[1.0, 2.0], [3.0, 4.0]], [[[1.0], [1.0]], [[0.0], [0.0]], [[10.0], [100.0]]]


@operator(
    inputs={
        "x": _ROWS,
        "weights": Input(T, pairing=unpaired),
        "ids": Input(
            DTypeVar("integers"),
            draw=lambda rng, weights, ids: draw_below(rng, weights.sizes[0], ids),
            groups=lambda weights: weights.length(0),
            pairing=_ROWS.pairing,
        ),
    },
    outputs={"y": T},
    shape=_shape,
    lower=lambda x, weights, ids, y, transpose, absorbing: GroupProduct(x, weights, ids, y, transpose, absorbing),
    oracle=_oracle,
    error_scale=lambda x, weights, ids, transpose: x.shape[1] * _oracle(abs(x), abs(weights), ids, transpose, True),
    gradients={"x": _x_gradient, "weights": _weights_gradient},
    cases=[
        example(_X, _WEIGHTS, [2, 0], gives=[[210], [7]]),
        example([[0.0, 2.0]], [[[inf, 3.0]]], [0], transpose=True, absorbing=True, gives=[[6]]),
        case((9, 5), (4, 3, 5), (9,), transpose=True),
        refused(_X, _WEIGHTS, [0, 3], raises=IndexRangeError),
        refused(_X, _WEIGHTS, [0], raises=ShapeError),
        refused(_X, _WEIGHTS, [0, 0], transpose=True, raises=ShapeError),
        refused([[1]], [[[1]]], [0], raises=DTypeError),
    ],
)
def group_matmul(
    x: ArrayLike,
    weights: ArrayLike,
    ids: ArrayLike | SortedIds,
    *,
    transpose: bool = False,
    absorbing: bool = False,
    out: Array | None = None,
) -> Array:
    """Each row of x times its group's matrix: row j of the result is `x[j] @ weights[ids[j]]`.

    x is (rows, in), and `weights` is (groups, in, out), or (groups, out, in) with `transpose`. `ids` come in any order,
    and may be a `Groups` of size `len(weights)`; one that is in order saves moving the rows.
    With `absorbing`, a term with a factor of 0 is 0, even beside a NaN or an infinity.
    """


def _outer_shape(x1: Spec, x2: Spec, ids: Spec, size: int) -> Shape:
    (count,) = ids.with_rank(1)
    for rows in x1, x2:
        rows.matching((count, rows.with_rank(2)[1]), "a row for each id")
    return size, x1.length(1), x2.length(1)


def _outer_oracle(x1: Array, x2: Array, ids: Array, size: int) -> Array:
    sums = np.zeros((size, x1.shape[1], x2.shape[1]))
    np.add.at(sums, ids.astype(np.int64), _terms(x1[:, :, None], x2[:, None], True))
    return sums


@operator(
    inputs={
        "x1": T,
        "x2": T,
        "ids": Input(
            DTypeVar("integers"), draw=lambda rng, ids, size: draw_below(rng, size, ids), groups=lambda size: size
        ),
    },
    outputs={"y": T},
    shape=_outer_shape,
    lower=lambda x1, x2, ids, y: GroupProduct(x1, x2, ids, y, absorbing=True),
    oracle=_outer_oracle,
    error_scale=lambda x1, x2, ids, size: len(ids) * _outer_oracle(abs(x1), abs(x2), ids, size),
    gradients={
        "x1": lambda grad, x2, ids: group_matmul(x2, grad, ids, transpose=True, absorbing=True),
        "x2": lambda grad, x1, ids: group_matmul(x1, grad, ids, absorbing=True),
    },
    cases=[case((9, 5), (9, 3), (9,), size=12)],
)
def _group_outer(x1: ArrayLike, x2: ArrayLike, ids: ArrayLike | SortedIds, *, size: NonNegative) -> Array:
    """For each group, the sum of the outer products of its rows of x1 and x2. Zeros absorb."""
