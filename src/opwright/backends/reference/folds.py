"""A fold's states as NumPy arrays, one for each field."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opwright.backends.reference.elementwise import evaluate
from opwright.core.dtypes import as_dtype
from opwright.core.parameters import Array
from opwright.loops.groups import GroupReduce, GroupStatistics
from opwright.scalar import Expr
from opwright.scalar.folds import Fold, State, bindings, share_of


def _evaluated(roots: State, a: Sequence[Array], b: Sequence[Array] = (), **variables: Any) -> list[Array]:
    known = bindings(a, b) | variables
    shape = np.broadcast_shapes(*map(np.shape, known.values()))

    def leaf(node: Expr) -> Array:
        value = node.payload if node.kind == "constant" else known[node.payload]
        return np.broadcast_to(np.asarray(value, node.dtype.numpy), shape)

    with np.errstate(all="ignore"):
        return [np.array(each) for each in evaluate(roots, leaf)]


def start(fold: Fold, shape: tuple[int, ...]) -> list[Array]:
    return [np.full(shape, field.payload, field.dtype.numpy) for field in fold.start]


def single(fold: Fold, values: Array, positions: Any = 0) -> list[Array]:
    """A state for each value."""
    return _evaluated(fold.single, (), value=values, position=positions)


def step(fold: Fold, state: Sequence[Array], values: Array, positions: Array) -> list[Array]:
    return _evaluated(fold.stepped, state, value=values, position=positions)


def merge(fold: Fold, a: Sequence[Array], b: Sequence[Array]) -> list[Array]:
    return _evaluated(fold.merged, a, b)


def total(fold: Fold, states: Sequence[Array]) -> list[Array]:
    """The states along the first axis as one. Neighbours meet in pairs."""
    nothing = start(fold, (1, *states[0].shape[1:]))
    while True:
        if len(states[0]) % 2 or not len(states[0]):
            states = [np.concatenate(pair) for pair in zip(states, nothing, strict=True)]
        else:
            states = merge(fold, [field[::2] for field in states], [field[1::2] for field in states])
            if len(states[0]) == 1:
                return [field[0] for field in states]


def running(fold: Fold, states: Sequence[Array], *, exclusive: bool = False) -> list[Array]:
    """Each state along the first axis merged with those before it, over distances that double."""
    fields, distance = [field.copy() for field in states], 1
    while distance < len(fields[0]):
        merged = merge(fold, [field[:-distance] for field in fields], [field[distance:] for field in fields])
        for field, new in zip(fields, merged, strict=True):
            field[distance:] = new
        distance *= 2
    if exclusive:
        for field, first in zip(fields, fold.start, strict=True):
            field[1:], field[:1] = field[:-1], first.payload
    return fields


def result(fold: Fold, state: Sequence[Array], count: int = 1, ddof: float = 0) -> Array:
    """Of a reduction along axes, before it is rounded to its dtype."""
    return _evaluated(fold.results, state, count=count, ddof=ddof)[0]


def finish(loop: GroupReduce, state: Sequence[Array]) -> Array:
    """The result, before it is rounded to its dtype."""
    return _evaluated(loop.fold().finished, state, fill=loop.filler.payload, ddof=loop.ddof)[0]


def finish_part(loop: GroupStatistics, part: GroupReduce, state: Sequence[Array]) -> Array:
    """The same for one of several statistics, given their joint state."""
    joint, fold = loop.finishing(part)
    return _evaluated((joint.result_of(fold),), state, fill=part.filler.payload, ddof=part.ddof)[0]


def shares(values: Array, peaks: Array, sums: Array) -> Array:
    """The softmax of values, given the fields of their groups' "logsumexp" states."""
    return _evaluated((share_of(as_dtype(peaks.dtype)),), [peaks, sums], value=values)[0]
