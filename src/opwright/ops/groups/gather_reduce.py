from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import NonNegative
from opwright.core.cases import case, example, refused
from opwright.core.dtypes import DType, float64
from opwright.core.errors import IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds
from opwright.core.operator import Call
from opwright.core.pairing import leading, unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.spec import Shape, Spec
from opwright.core.transforms import Chosen
from opwright.loops.groups import GroupReduce
from opwright.ops.groups import bags, oracles, shared
from opwright.ops.groups.gather_reduce_gradients import rule_for
from opwright.ops.indexing.shared import draw_below
from opwright.scalar.folds import Reduction

T = DTypeVar("floats bool")


def _shape(
    x: Spec,
    sources: Spec,
    ids: Spec,
    weights: Spec | None,
    size: int | None,
    reduce: Reduction,
    fill: float | None,
    dtype: DType | None,
) -> Shape:
    edges = ids.matching(sources.with_rank(1), "an id for each source")
    shape = x.replacing(0, shared.given_size(size))
    shared.check_result(x, ids, reduce, dtype, fill)
    if weights is not None and weights.shape is not None and edges is not None:
        heads = weights.shape[1:] if shape is None else shape[1 : len(weights.shape)]
        weights.matching((*edges, *heads), "len(sources), then any leading axes of a row of x")
    return shape


def _lower(
    x: Spec,
    sources: Spec,
    ids: Spec,
    weights: Spec | None,
    y: Spec,
    size: int,
    reduce: Reduction,
    fill: float | None,
    absorbing: bool,
) -> GroupReduce:
    return GroupReduce(
        x, ids, size, 0, reduce, fill, sources=sources, weights=weights, dtype=y.dtype, absorbing=absorbing
    )


def _messages(x: Array, sources: Array, weights: Array | None, call: Call) -> Array:
    """A product is rounded before it is reduced, which may make a tie."""
    rows: Array = x[sources.astype(np.int64)]
    if weights is None:
        return rows
    rounded = float64 if call.outputs[0].dtype == float64 else call.arguments["x"].dtype.compute
    vanishes = call.arguments["absorbing"] & ((rows.T == 0) | (weights.T == 0))
    return np.asarray(np.where(vanishes, 0, rows.T * weights.T).T, rounded.numpy).astype(rows.dtype)


def _oracle(
    x: Array, sources: Array, ids: Array, weights: Array | None, size: int, reduce: str, fill: float | None, call: Call
) -> Array:
    return oracles.exact(_messages(x, sources, weights, call), ids, size, reduce, fill, False, 0, call.outputs[0].dtype)


def _error_scale(
    x: Array, sources: Array, ids: Array, weights: Array | None, size: int, reduce: str, call: Call
) -> Array:
    return oracles.error_scale(_messages(x, sources, weights, call), ids, size, reduce, False, 0)


def _gradient(name: str) -> Chosen:
    return Chosen(lambda reduce, weights: rule_for(name, reduce, weights is not None))


def _draw_sources(rng: np.random.Generator, x: Spec, sources: Spec) -> Any:
    return draw_below(rng, x.sizes[0], sources)


_X, _SOURCES, _IDS = [[1.0, 2.0], [30.0, 40.0]], [0, 1, 1], [2, 2, 0]


@operator(
    inputs={
        "x": Input(T, pairing=unpaired),
        "sources": Input(DTypeVar("integers"), draw=_draw_sources, groups=lambda x: x.length(0), pairing=leading),
        "ids": replace(shared.ids_input(), pairing=leading),
        "weights": Input(T, presence="optional", pairing=leading),
    },
    outputs={
        "y": DTypeVar(
            "floats integers bool",
            attribute="dtype",
            rule=lambda x, reduce, dtype: shared.result_dtype(x, reduce, dtype),
        )
    },
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    error_scale=_error_scale,
    gradients={name: _gradient(name) for name in ("x", "weights")},
    front=bags.FRONT,
    cases=[
        example(_X, _SOURCES, _IDS, None, size=3, gives=[[30, 40], [0, 0], [31, 42]]),
        example(_X, _SOURCES, _IDS, [25.0, 1.0, -1.0], size=3, reduce="max", gives=[[-30, -40], [0, 0], [30, 50]]),
        example([np.inf, 3.0], [0, 1], [0, 0], [0.0, 2.0], size=1, absorbing=True, gives=[6]),
        case((5,), (12,), (12,), (12,), size=4, reduce="max").only("float16 float64 bool"),
        case((5, 2, 17), (12,), (12,), (12, 2), size=4, reduce="mean").only("bfloat16 float32 float64"),
        refused(_X, [2], [0], None, size=1, raises=IndexRangeError),
        refused(_X, [0], [1], None, size=1, raises=IndexRangeError),
        refused(_X, [0, 1], [0], None, size=1, raises=ShapeError),
        refused(_X, [0], [0], [[1.0, 2.0, 3.0]], size=1, raises=ShapeError),
    ],
)
def gather_reduce(
    x: ArrayLike,
    sources: ArrayLike | SortedIds,
    ids: ArrayLike | SortedIds,
    weights: ArrayLike | None = None,
    *,
    size: NonNegative | None = None,
    reduce: Reduction = "sum",
    fill: float | None = None,
    dtype: str | None = None,
    absorbing: bool = False,
    skip_id: int | None = None,
    padding_idx: int | None = None,
    sparse_grad: bool = False,
    out: Array | None = None,
) -> Array:
    """Reduce row `sources[j]` of x, times `weights[j]`, into group `ids[j]`, with no temporary row for each j.

    The result is `group_reduce`'s for those products, under the same `size`, `skip_id`, `reduce`, `fill` and
    `dtype`. A skipped entry's source must be in range too. `weights` has
    shape `(len(sources),)`, or that followed by leading axes of a row, such as attention heads. `ids` may be a
    `Groups`, which implies `size`; so may `sources`, of size `len(x)`, which saves the backward pass a sort.
    With `absorbing`, a product with a factor of 0 is 0, even if the other is NaN or infinite.

    Entries whose source is `padding_idx` are left out, also of a mean's count. With `sparse_grad`, which is for
    PyTorch tensors, the gradient of x is a sparse tensor of the rows that were read.

    The gradient of min and max goes to the first of any ties. Those of prod, var, std, logsumexp, first and last
    do make a row for each j.
    """
