"""Columns of one length after another: sorting, keys and groups, beside NumPy, numbagg and pandas."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import opwright as ow
from opwright.bench.changing import Job
from opwright.core.parameters import Array

Call = tuple[str, Callable[[int], Any], Job, dict[str, Job]]
"""A name, what draws the arguments, our job and the peers'."""

_GROUP_LENGTH, _K = 20, 2
_STATISTICS = "mean", "std", "max"


def grouped(rng: np.random.Generator, size: int) -> tuple[Array, Array, int]:
    """No group is empty, and no two values tie, so that every peer gives the same answer."""
    groups = size // _GROUP_LENGTH
    return (rng.permutation(size) / size - 0.5).astype(np.float32), rng.permutation(size) % groups, groups


def _added_at(x: Array, ids: Array, size: int) -> Array:
    np.add.at(total := np.zeros(size, x.dtype), ids, x)
    return total


def _greatest(x: Array, ids: Array, size: int) -> Array:
    np.maximum.at(greatest := np.full(size, -np.inf, x.dtype), ids, x)
    return greatest


def _mean(x: Array, ids: Array, size: int) -> Array:
    return np.bincount(ids, x, size) / np.maximum(np.bincount(ids, minlength=size), 1)


def _variance(x: Array, ids: Array, size: int) -> Array:
    return _mean(np.square(x - _mean(x, ids, size)[ids]), ids, size)


def _statistics(*arguments: Any) -> tuple[Array, ...]:
    return _mean(*arguments), np.sqrt(_variance(*arguments)), _greatest(*arguments)


def _by_group(order: Array, ids: Array) -> tuple[Array, Array, Array]:
    """Positions, group by group and otherwise in this order; and where each group starts and ends among them."""
    counts = np.bincount(ids)
    ends = counts.cumsum()
    # NumPy sorts 16-bit keys by radix.
    return order[ids.astype(np.uint16)[order].argsort(kind="stable")], ends - counts, ends


def _median(x: Array, ids: Array, size: int) -> Array:
    order, starts, ends = _by_group(x.argsort(), ids)
    return np.asarray((x[order[(starts + ends - 1) // 2]] + x[order[(starts + ends) // 2]]) / 2)


def _ranks(x: Array, ids: Array, size: int) -> Array:
    (order, starts, ends), ranks = _by_group(x.argsort(), ids), np.empty(len(x))
    ranks[order] = np.arange(1, len(x) + 1) - starts.repeat(ends - starts)
    return ranks


def _running_sums(x: Array, ids: Array, size: int) -> Array:
    (order, starts, ends), sums = _by_group(np.arange(len(x)), ids), np.empty_like(x)
    running = np.concatenate(([0], x[order].cumsum(dtype=np.float64)))
    sums[order] = running[1:] - running[starts].repeat(ends - starts)
    return sums


def _top(x: Array, ids: Array, size: int) -> tuple[Array, Array]:
    order, _, ends = _by_group(x.argsort(), ids)
    positions = order[ends[:, None] - 1 - np.arange(_K)]
    return x[positions], positions


def _factorized(keys: Array) -> tuple[Array, Array]:
    _, firsts, ids = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[ids], keys[np.sort(firsts)]


def _numbagg() -> dict[str, Job]:
    import numbagg

    def reduction(name: str, **options: int) -> Job:
        function = getattr(numbagg, f"group_nan{name}")
        return lambda x, ids, size: function(x, ids, num_labels=size, **options)

    several = reduction("mean"), reduction("std", ddof=0), reduction("max")
    return {
        "group sum": reduction("sum"),
        "group sum without size": lambda x, ids, _: numbagg.group_nansum(x, ids),
        "group mean": reduction("mean"),
        "group variance": reduction("var", ddof=0),
        "group statistics": lambda *arguments: tuple([each(*arguments) for each in several]),
    }


def _pandas() -> dict[str, Job]:
    import pandas as pd

    def method(name: str) -> Job:
        def run(x: Array, ids: Array, size: int) -> Any:
            # A categorical spares it factorizing the ids.
            keys = pd.Categorical.from_codes(ids, pd.RangeIndex(size), validate=False)
            return getattr(pd.Series(x, copy=False).groupby(keys, observed=False), name)()

        return run

    def unique(keys: Array) -> tuple[Array, ...]:
        ids, values = pd.factorize(keys, sort=True)
        return values, ids, np.bincount(ids)

    ordered = {"group median": method("median"), "group_rank": method("rank"), "group_cumsum": method("cumsum")}
    return ordered | {"factorize": pd.factorize, "unique": unique}


def calls(rng: np.random.Generator) -> Iterator[Call]:
    groups = partial(grouped, rng)

    def column(size: int) -> tuple[Array]:
        return groups(size)[:1]

    def among(size: int) -> tuple[Array, Array]:
        return np.sort(*column(size // _GROUP_LENGTH)), *column(size)

    def keys(size: int) -> tuple[Array]:
        return (rng.choice(rng.integers(1 << 40, size=size // _GROUP_LENGTH), size),)

    def reduction(reduce: Any) -> Job:
        return lambda x, ids, size: ow.group_reduce(x, ids, size=size, reduce=reduce)

    sums: dict[str, Job] = {"NumPy add.at": _added_at, "NumPy bincount": lambda x, ids, size: np.bincount(ids, x, size)}
    table: list[tuple[str, Callable[[int], Any], Job, Job | dict[str, Job]]] = [
        ("sort", column, ow.sort, np.sort),
        ("argsort", column, ow.argsort, np.argsort),
        ("median", column, ow.median, np.median),
        ("searchsorted", among, ow.searchsorted, np.searchsorted),
        ("factorize", keys, ow.factorize, _factorized),
        ("unique", keys, ow.unique, partial(np.unique, return_inverse=True, return_counts=True)),
        ("group sum", groups, reduction("sum"), sums),
        (
            "group sum without size",
            groups,
            lambda x, ids, _: ow.group_reduce(x, ids),
            lambda x, ids, _: np.bincount(ids, x),
        ),
        ("group mean", groups, reduction("mean"), _mean),
        ("group variance", groups, reduction("var"), _variance),
        ("group statistics", groups, reduction(_STATISTICS), _statistics),
        ("group median", groups, reduction("median"), _median),
        ("group_rank", groups, lambda x, ids, size: ow.group_rank(x, ids, size=size), _ranks),
        ("group_cumsum", groups, lambda x, ids, size: ow.group_cumsum(x, ids, size=size), _running_sums),
        ("group_top_k", groups, lambda x, ids, size: ow.group_top_k(x, ids, k=_K, size=size), _top),
    ]
    others = {package: jobs() for package, jobs in [("numbagg", _numbagg), ("pandas", _pandas)] if find_spec(package)}
    for name, draw, ours, numpy in table:
        peers = numpy if isinstance(numpy, dict) else {"NumPy": numpy}
        yield name, draw, ours, peers | {package: jobs[name] for package, jobs in others.items() if name in jobs}
