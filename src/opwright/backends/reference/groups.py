"""The groups family in plain NumPy. It reads the ids alone, whatever sort comes with them."""

from collections.abc import Sequence

import numpy as np

from opwright.backends.reference.folds import finish, merge, shares, start, step
from opwright.core.dtypes import float32, float64
from opwright.core.parameters import Array
from opwright.loops import Scatter
from opwright.loops.groups import GatherDot, GroupOrder, GroupReduce, GroupSoftmax, GroupStatistics
from opwright.scalar import constant
from opwright.scalar.folds import Fold


def _states(loop: GroupReduce, fold: Fold, values: Array, ids: Array, *rest: Array) -> Sequence[Array]:
    """With the groups along the first axis."""
    loop.check_indices(ids, rest[0] if loop.sources else None)
    entries = np.moveaxis(values, loop.axis, 0).astype(fold.dtype.numpy)
    if loop.sources:
        entries = entries[rest[0].astype(np.int64)]
    if loop.weights:
        entries = _product(entries, _leading(rest[1].astype(fold.dtype.numpy), entries), loop.absorbing)
    order = np.argsort(ids, kind="stable")
    ids, entries = ids[order].astype(np.int64), entries[order]
    states = step(fold, start(fold, entries.shape), entries, _leading(order, entries))
    # Neighbours within a group merge in pairs, until each group has one state.
    while (ranks := np.arange(len(ids)) - np.searchsorted(ids, ids)).any():
        odd, even = np.flatnonzero(ranks % 2), ranks % 2 == 0
        pairs = merge(fold, [field[odd - 1] for field in states], [field[odd] for field in states])
        for field, merged in zip(states, pairs, strict=True):
            field[odd - 1] = merged
        ids, states = ids[even], [field[even] for field in states]
    table = start(fold, (loop.size, *entries.shape[1:]))
    for whole, field in zip(table, states, strict=True):
        whole[ids] = field
    return table


def _product(a: Array, b: Array, absorbing: bool) -> Array:
    product: Array = a * b
    return np.where((a == 0) | (b == 0), 0, product) if absorbing else product


def _leading(array: Array, model: Array) -> Array:
    return array.reshape(array.shape + (1,) * (model.ndim - array.ndim))


def _reduce(loop: GroupReduce, *arrays: Array) -> None:
    (*inputs, out), loop = arrays, loop.without_overflow()
    np.moveaxis(out, loop.axis, 0)[...] = finish(loop, _states(loop, loop.fold(), *inputs))


def _statistics(loop: GroupStatistics, *arrays: Array) -> None:
    for part, out in zip(loop.parts, arrays[len(loop.inputs) :], strict=True):
        _reduce(part, *arrays[: len(loop.inputs)], out)


def _softmax(loop: GroupSoftmax, values: Array, ids: Array, *rest: Array) -> None:
    peaks, sums = _states(loop.normalisers, loop.normalisers.fold(), values, ids)
    entries, ids = np.moveaxis(values, loop.axis, 0).astype(peaks.dtype), ids.astype(np.int64)
    np.moveaxis(rest[-1], loop.axis, 0)[...] = shares(entries, peaks[ids], sums[ids])


def _order(loop: GroupOrder, ids: Array, order: Array, offsets: Array) -> None:
    loop.check_indices(ids)
    order[...] = np.argsort(ids, kind="stable")
    offsets[...] = np.searchsorted(ids[order].astype(np.int64), np.arange(loop.size + 1))


def _dot(loop: GatherDot, x1: Array, rows1: Array, x2: Array, rows2: Array, out: Array) -> None:
    loop.check_indices(rows1, rows2)
    a, b = (x[rows.astype(np.int64)].astype(loop.dtype.compute.numpy) for x, rows in ((x1, rows1), (x2, rows2)))
    wide = np.int64 if loop.dtype.is_integer else np.float64
    out[...] = _product(a, b, loop.absorbing).reshape(*out.shape, loop.width).sum(-1, wide).astype(a.dtype)


def _scatter(loop: Scatter, target: Array, indices: Array, updates: Array, *rest: Array) -> None:
    out = rest[-1]
    loop.check_indices(indices)
    compute = float64 if loop.compute == float32 else loop.compute
    named, groups = np.unique(indices.astype(np.int64), return_inverse=True)
    sums = np.moveaxis(target, loop.axis, 0)[named].astype(compute.numpy)
    scale = np.array(constant(loop.scale, compute).payload, compute.numpy)
    np.add.at(sums, groups, scale * np.moveaxis(updates, loop.axis, 0).astype(compute.numpy))
    if out is not target:
        out[...] = target
    np.moveaxis(out, loop.axis, 0)[named] = sums.astype(loop.compute.numpy).astype(loop.target.dtype.numpy)


LOOPS = {
    GatherDot: _dot,
    GroupOrder: _order,
    GroupReduce: _reduce,
    GroupSoftmax: _softmax,
    GroupStatistics: _statistics,
    Scatter: _scatter,
}
