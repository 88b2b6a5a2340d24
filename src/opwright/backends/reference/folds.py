"""A fold's states as NumPy arrays, one for each field."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwright.backends.reference.elementwise import evaluate
from opwright.core.dtypes import as_dtype
from opwright.core.parameters import Array
from opwright.loops.groups import GroupReduce
from opwright.scalar import Expr
from opwright.scalar.folds import Fold, State, bindings, share_of


def _evaluated(roots: State, a: Sequence[Array], b: Sequence[Array] = (), **variables: Any) -> list[Array]:
    known = bindings(a, b) | variables

    def leaf(node: Expr) -> Array:
        value = node.payload if node.kind == "constant" else known[node.payload]
        return np.broadcast_to(np.asarray(value, node.dtype.numpy), a[0].shape)

    with np.errstate(all="ignore"):
        return [np.array(each) for each in evaluate(roots, leaf)]


def start(fold: Fold, shape: tuple[int, ...]) -> list[Array]:
    return [np.full(shape, field.payload, field.dtype.numpy) for field in fold.start]


def step(fold: Fold, state: Sequence[Array], values: Array, positions: Array) -> list[Array]:
    return _evaluated(fold.stepped, state, value=values, position=positions)


def merge(fold: Fold, a: Sequence[Array], b: Sequence[Array]) -> list[Array]:
    return _evaluated(fold.merged, a, b)


def finish(loop: GroupReduce, state: Sequence[Array]) -> Array:
    """The result, before it is rounded to its dtype."""
    return _evaluated(loop.fold().finished, state, fill=loop.filler.payload, ddof=loop.ddof)[0]


def shares(values: Array, peaks: Array, sums: Array) -> Array:
    """The softmax of values, given the fields of their groups' "logsumexp" states."""
    return _evaluated((share_of(as_dtype(peaks.dtype)),), [peaks, sums], value=values)[0]
