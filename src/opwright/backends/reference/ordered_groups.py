"""Groups in order, in plain NumPy. It reads the ids alone, whatever sort comes with them."""

from collections.abc import Callable

import numpy as np

from opwright.backends import reference
from opwright.backends.reference.elementwise import evaluate
from opwright.core.dtypes import as_dtype
from opwright.core.parameters import Array
from opwright.loops.ordered_groups import RANK_WEIGHTS, GroupScan, GroupSort, InGroups
from opwright.scalar import Expr


def _lines(loop: InGroups, values: Array) -> Array:
    """As (axis, columns)."""
    outer, count, inner = loop.values.around(loop.axis)
    return values.reshape(outer, count, inner).swapaxes(0, 1).reshape(count, outer * inner)


def _write(loop: InGroups, out: Array, lines: Array) -> None:
    """The lines may have a leading axis."""
    outer, _, inner = loop.values.around(loop.axis)
    out[...] = lines.reshape(*lines.shape[:-1], outer, inner).swapaxes(-3, -2).reshape(out.shape)


def _applied(formula: Callable[..., Expr], *operands: Array) -> Array:
    def leaf(node: Expr) -> Array:
        return np.asarray(node.payload, node.dtype.numpy) if node.kind == "constant" else operands[node.payload]

    value = formula(*(Expr("operand", as_dtype(each.dtype), payload=place) for place, each in enumerate(operands)))
    return evaluate([value], leaf)[0]


def _numbers(array: Array) -> Array:
    dtype = as_dtype(array.dtype)
    return array.view(np.int64) if dtype.is_time else array.astype(dtype.compute.numpy)


class _Sorted:
    """Each column in order of group and then of value, with the entries that are left out at their groups' ends."""

    def __init__(self, loop: GroupSort, lines: Array, ids: Array) -> None:
        exact = lines if loop.values.dtype.is_time else _numbers(lines)
        codes = np.unique(exact, return_inverse=True)[1].reshape(lines.shape)
        missing, groups = exact != exact, np.broadcast_to(ids[:, None], lines.shape)
        self.order = np.lexsort((-codes if loop.descending else codes, missing & loop.skips, groups), axis=0)
        self.values, self.missing, codes = (np.take_along_axis(each, self.order, 0) for each in (lines, missing, codes))
        self.groups, self.shape = np.sort(ids), (loop.size, lines.shape[1])
        self.starts = np.searchsorted(self.groups, np.arange(loop.size))
        self.places = np.arange(len(ids)) - self.starts[self.groups]
        self.kept = ~(self.missing & loop.skips)
        self.starts_run = (codes != np.roll(codes, 1, 0)) | (self.places == 0)[:, None]

    def counted(self, flags: Array) -> Array:
        counts = np.zeros(self.shape, np.int64)
        np.add.at(counts, self.groups, flags)
        return counts


def _quantiles(loop: GroupSort, entries: _Sorted) -> list[Array]:
    counts, dtype = entries.counted(entries.kept), loop.values.dtype
    is_spoiled = entries.counted(entries.missing & entries.kept) > 0
    ranks = np.where(is_spoiled, counts - 1, np.multiply.outer(loop.levels, counts - 1))
    padded = np.pad(entries.values.astype(dtype.as_number.numpy), ((0, 1), (0, 0)))
    lower, upper = (
        padded[entries.starts[:, None] + rounded(ranks).astype(int), np.arange(entries.shape[1])]
        for rounded in (np.floor, np.ceil)
    )
    known, last = {"lower": lower, "upper": upper, "fraction": np.where(counts > 0, ranks % 1, -1)}, loop.interpolation
    inputs, flat = [known[each.name].ravel() for each in last.inputs], np.empty(ranks.size, last.result.dtype.numpy)
    reference.prepare(last, inputs)(*inputs, flat)
    return [flat.view(loop.dtype.numpy).reshape(ranks.shape)]


def _distinct(loop: GroupSort, entries: _Sorted) -> list[Array]:
    counts = entries.counted(entries.starts_run & entries.kept)
    return [np.where(counts > 0, counts, loop.filler)]


def _first_k(loop: GroupSort, entries: _Sorted) -> list[Array]:
    shape = loop.size * loop.k, entries.shape[1]
    values, positions = np.full(shape, loop.filler), np.full(shape, -1)
    rows, columns = np.nonzero(entries.kept & (entries.places < loop.k)[:, None])
    targets = entries.groups[rows] * loop.k + entries.places[rows], columns
    values[targets], positions[targets] = entries.values[rows, columns], entries.order[rows, columns]
    return [values, positions]


def _ranks(loop: GroupSort, entries: _Sorted) -> list[Array]:
    rows, starts = np.arange(len(entries.groups))[:, None], entries.starts[entries.groups]
    firsts = np.maximum.accumulate(np.where(entries.starts_run, rows, 0))
    lasts = np.minimum.accumulate(np.where(np.roll(entries.starts_run, -1, 0), rows, len(rows))[::-1])[::-1]
    runs, before = entries.starts_run.cumsum(0), starts[:, None] - 1
    terms = firsts - before, lasts - before, runs - runs[starts] + 1, rows - before
    doubled = sum(weight * term for weight, term in zip(RANK_WEIGHTS[loop.ties], terms, strict=True))
    ranks = np.empty(entries.order.shape)
    np.put_along_axis(ranks, entries.order, np.where(entries.kept, doubled / 2, loop.filler), 0)
    return [ranks]


_STATISTICS = {"quantiles": _quantiles, "distinct": _distinct, "first k": _first_k, "ranks": _ranks}


def _sort(loop: GroupSort, values: Array, ids: Array, *rest: Array) -> None:
    loop.check_indices(ids)
    found = _STATISTICS[loop.statistic](loop, _Sorted(loop, _lines(loop, values), ids.astype(np.int64)))
    for out, lines in zip(rest[-len(found) :], found, strict=True):
        _write(loop, out, lines)


def _scan(loop: GroupScan, values: Array, ids: Array, *rest: Array) -> None:
    loop.check_indices(ids)
    order, running = np.argsort(ids, kind="stable")[:: -1 if loop.reverse else 1], loop.running
    terms, groups, distance = _numbers(_lines(loop, values))[order], ids[order], 1
    totals = _applied(running.stepped, np.zeros(terms.shape, running.dtype.numpy), terms)
    while len(later := np.flatnonzero(groups[distance:] == groups[:-distance]) + distance):
        totals[later] = _applied(running.merged, totals[later - distance], totals[later])
        distance *= 2
    totals[order] = _applied(running.finished, totals.copy(), terms, _numbers(loop.filler))
    _write(loop, rest[-1], totals.view(loop.dtype.numpy) if running.is_time else totals)


LOOPS = {GroupScan: _scan, GroupSort: _sort}
