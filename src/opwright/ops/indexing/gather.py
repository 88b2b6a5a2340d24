from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opwright.core.attributes import is_integer
from opwright.core.cases import case, example, refused
from opwright.core.errors import DTypeError, IndexRangeError, ShapeError
from opwright.core.function import operator
from opwright.core.groups import SortedIds, plain_ids
from opwright.core.operator import Call, Front, Operator, Operators
from opwright.core.pairing import unpaired
from opwright.core.parameters import Array, DTypeVar, Input
from opwright.core.registry import ow
from opwright.core.spec import Shape, Spec
from opwright.loops import Gather
from opwright.ops.gradients import Zeros
from opwright.ops.indexing import embeddings
from opwright.ops.indexing.shared import axis_length, draw_indices

T = DTypeVar("all")


def _shape(x: Spec, indices: Spec, axis: int) -> Shape:
    x.length(axis)
    return None if indices.shape is None else x.replacing(axis, *indices.shape)


def _lower(x: Spec, indices: Spec, axis: int) -> Gather:
    return Gather(x, indices, axis)


def _oracle(x: Array, indices: Array, axis: int) -> Any:
    place: Any = (*[slice(None)] * (axis % x.ndim), indices.astype(np.int64))
    return x[place]


def _gradient(grad: Any, indices: Any, axis: int, call: Call, zeros: Zeros) -> Any:
    x, named = call.arguments["x"], call.arguments["indices"]
    if len(named.sizes) != 1:
        indices, grad = indices.reshape((named.size,)), grad.reshape(x.replacing(axis, named.size))
    if x.dtype.kind == "float" and is_integer(x.sizes[axis]):  # It is quicker, as it has no zeros to copy.
        return ow.group_reduce(grad, indices, size=x.sizes[axis], axis=axis)
    return ow.index_add(zeros(x), indices, grad, axis=axis)


def _padded_shape(x: Spec, indices: Spec, axis: int, padding_idx: int) -> Shape:
    embeddings.from_front(padding_idx, x.length(axis))
    return _shape(x, indices, axis)


def _padded_gradient(grad: Any, indices: Any, axis: int, padding_idx: int, call: Call, zeros: Zeros) -> Any:
    x, named = call.arguments["x"], call.arguments["indices"]
    is_padding = ow.equal(plain_ids(indices), embeddings.from_front(padding_idx, x.sizes[axis]))
    trailing = (1,) * (len(x.sizes) - 1 - axis % len(x.sizes))
    return _gradient(ow.where(is_padding.reshape((*named.sizes, *trailing)), 0, grad), indices, axis, call, zeros)


_INPUTS = {
    "x": Input(T, pairing=unpaired),
    "indices": Input(DTypeVar("integers"), draw=draw_indices, groups=axis_length),
}


@operator(
    inputs=_INPUTS,
    outputs={"y": T},
    shape=_padded_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"x": _padded_gradient},
    batched=["x"],
    cases=[case((5, 3), (4, 2), padding_idx=-1)],
)
def _gather_padded(
    x: ArrayLike, indices: ArrayLike | SortedIds, *, axis: int = 0, padding_idx: int, out: Array | None = None
) -> Array:
    """`gather`, with no gradient for the slice `padding_idx`."""


def _as_embedding(operators: Operators, operator: Operator, arguments: dict[str, Any]) -> Any:
    padding = embeddings.PADDING_IDX.normalise(arguments.pop("padding_idx"))
    sparse_grad, run = arguments.pop("sparse_grad"), operators("gather")
    if padding is not None:
        run = partial(operators("_gather_padded"), padding_idx=padding)
        # A sparse gradient is along the first axis.
        padding += len(arguments["x"]) if sparse_grad and padding < 0 else 0
    return embeddings.run_with_gradient(run, operator, arguments, sparse_grad, padding)


@operator(
    inputs=_INPUTS,
    outputs={"y": T},
    shape=_shape,
    lower=_lower,
    oracle=_oracle,
    gradients={"x": _gradient},
    batched=["x"],
    front=Front(embeddings.is_asked_for, _as_embedding, embeddings.OPTIONS, {}),
    cases=[
        example([10, 20, 30], [2, 0, 2], gives=[30, 10, 30]),
        example([[1, 2], [3, 4]], [[1], [0]], axis=1, gives=[[[2], [1]], [[4], [3]]]),
        case((5,), (40,)),
        case((5, 3), ()),
        case((5, 3), (0,)),
        case((9, 37), (4, 5)),
        case((3, 6, 5), (4,), axis=-2),
        refused([1, 2, 3], [0, 3], raises=IndexRangeError),
        refused([1, 2, 3], [-1], raises=IndexRangeError),
        refused([1, 2, 3], [0.0], raises=DTypeError),
        refused([1, 2, 3], [0], axis=1, raises=ShapeError),
    ],
)
def gather(
    x: ArrayLike,
    indices: ArrayLike | SortedIds,
    *,
    axis: int = 0,
    padding_idx: int | None = None,
    sparse_grad: bool = False,
    out: Array | None = None,
) -> Array:
    """Take the slices of x that `indices` names along `axis`.

    `indices` has any rank, and its shape takes the place of that axis. Each is in [0, axis length); a
    negative one is an error, since it is usually padding. It may be a `Groups`. Only bits are moved.

    The slice `padding_idx` is read like any other, but gets no gradient. With `sparse_grad`, which is for PyTorch
    tensors and axis 0, the gradient of x is a sparse tensor of the rows that were read.
    """
