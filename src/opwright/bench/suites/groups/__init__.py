"""Reductions by group, with plain ids and with a reused `Groups`. No group is empty, so no peer has to fill one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.arrays.groups import Groups
from opwright.bench.workloads import Draw, Problem
from opwright.core.parameters import Array
from opwright.core.spec import Spec
from opwright.loops.groups import reduced_dtype


@dataclass(frozen=True)
class Presorted(Problem):
    """We get a `Groups` for the ids, and each peer whatever it likes to compute from the indices beforehand."""

    def ours(self, inputs: list[Any]) -> list[Any]:
        if len(inputs) == 2:
            return [inputs[0], Groups(inputs[1], size=self.attributes["size"])]
        x, sources, ids, weights = inputs
        return [x, Groups(sources, size=len(x)), Groups(ids, size=self.attributes["size"]), weights]


@dataclass(frozen=True)
class Statistic(Problem):
    """The job of a dataframe or of labelled arrays, which has their libraries for peers."""

    @property
    def skips(self) -> bool:
        return bool(self.attributes.get("skip_nan"))

    def by_id(self, ids: Any, results: Any) -> Array:
        """A table's results, which come in any order, in ours."""
        ordered = np.empty(self.attributes["size"], self.dtype)
        ordered[np.asarray(ids)] = np.asarray(results)
        return ordered

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of the result."""
        return reduced_dtype(Spec(None, self.inputs[0].dtype), self.attributes["reduce"]).numpy


def host(ids: Any) -> Array:
    return ids if isinstance(ids, np.ndarray) else np.asarray(ids.cpu())


def in_order(ids: Any) -> bool:
    return bool((ids[1:] >= ids[:-1]).all())


def sorting(ids: Any, size: int) -> tuple[Array, Array]:
    """The order and the offsets."""
    ids = host(ids)
    return np.argsort(ids, kind="stable"), np.concatenate([[0], np.bincount(ids, minlength=size).cumsum()])


def ids_for(draw: Draw, count: int, per_group: float, words: str) -> tuple[Array, int]:
    size = min(count, draw.near(count / per_group) if per_group else draw.near(64))
    ids = draw.rng.integers(size, size=count)
    if "Zipf" in words:
        ids = draw.rng.permutation(size)[(draw.rng.zipf(1.3, count) - 1) % size]
    ids[draw.rng.choice(count, size, replace=False, shuffle=False)] = draw.rng.permutation(size)
    return np.sort(ids) if "sorted" in words else ids, size


def _problem(words: str, inputs: tuple[Any, ...], **attributes: Any) -> Problem:
    return (Presorted if "Groups" in words else Problem)(inputs, attributes)


def _rows(
    draw: Draw, reduce: str, dtype: str, width: int, per_group: float, words: str = "", large: int = 0
) -> Problem:
    width = width if width <= 16 else draw.width(width)
    count = draw.rows(width + 2, dtype, large)
    ids, size = ids_for(draw, count, per_group, words)
    values = draw.values((count, width) if width > 1 else (count,), dtype)
    return _problem(words, (values, ids), size=size, **({"reduce": reduce} if reduce else {}))


def _inside(draw: Draw, inner: int) -> Problem:
    count = draw.width(2000)
    ids, size = ids_for(draw, count, 4, "")
    values = draw.values((draw.rows(count * inner, "float32"), count, *[inner] * (inner > 1)), "float32")
    return Problem((values, ids), {"size": size, "reduce": "sum", "axis": 1})


def _column(draw: Draw, reduce: str, dtype: str, groups: int, words: str = "") -> Problem:
    """A large one has 10M rows, or two for each group. Ids take the narrowest dtype, as a categorical's codes do."""
    count = draw.rows(1, dtype, max(10_000_000, 2 * groups))
    ids, size = ids_for(draw, count, max(2, count / groups, (10_000_000 / groups) ** 0.5), words)
    values, gaps = draw.values((count,), dtype), "NaNs" in words
    if gaps:
        missing = draw.rng.random(count) < 0.1
        missing[np.unique(ids, return_index=True)[1]] = False
        values[missing] = np.nan
    inputs = values, ids.astype(np.min_scalar_type(-size))
    return Statistic(inputs, {"size": size, "reduce": reduce, "skip_nan": gaps})


def _cube(draw: Draw, reduce: str, axis: int) -> Problem:
    """Days by places, with gaps: by month along the days, or by region along the places."""
    days = draw.width(730)
    values = draw.values((days, draw.rows(days, "float32")), "float32")
    length = values.shape[axis]
    ids = np.arange(length) // max(3, length // (2000 if axis else 24)) % min(length // 3, 40 if axis else 12)
    missing = np.resize(draw.rng.random(100_003) < 0.2, values.shape)
    missing.swapaxes(0, axis)[np.unique(ids, return_index=True)[1]] = False
    values[missing] = np.nan
    return Statistic((values, ids), {"size": int(ids.max()) + 1, "reduce": reduce, "axis": axis, "skip_nan": True})


def _edges(draw: Draw, reduce: str, dtype: str, width: int, degree: int, words: str, heads: int = 0) -> Problem:
    """A mid case has 4 MiB of rows to reduce for each edge of a node, and a large one the edges of a citation graph."""
    width = width if width <= 16 else draw.width(width)
    row = (heads, width) if heads else (width,) * (width > 1)
    elements = width * max(heads, 1)
    count = draw.rows(elements + 4, dtype, min(16_000_000, 1_200_000 * 128 // elements)) * (
        4 if draw.size == "mid" else 1
    )
    ids, size = ids_for(draw, count, degree, words)
    inputs = draw.values((size, *row), dtype), draw.rng.integers(size, size=count), ids
    weights = draw.values((count, heads) if heads else (count,), dtype) if "weighted" in words else None
    return _problem(words, (*inputs, weights), size=size, reduce=reduce)


REGIMES: dict[str, dict[str, tuple[Any, ...]]] = {
    "group_reduce": {
        "sum, graph edges": (_rows, "sum", "float32", 128, 7),
        "sum, graph edges, Groups": (_rows, "sum", "float32", 128, 7, "Groups"),
        "mean, graph edges, float16": (_rows, "mean", "float16", 128, 7),
        "max, graph edges": (_rows, "max", "float32", 128, 7),
        "sum, experts, bfloat16, Groups": (_rows, "sum", "bfloat16", 4096, 2, "Groups", 8192),
        "sum, Zipf ids": (_rows, "sum", "float32", 768, 2, "Zipf"),
        "sum, rows of 1": (_rows, "sum", "float32", 1, 10),
        "sum, rows of 1, Groups": (_rows, "sum", "float32", 1, 10, "Groups"),
        "max, rows of 1": (_rows, "max", "float32", 1, 10),
        "var, rows of 1": (_rows, "var", "float32", 1, 10),
        "argmax, rows of 1": (_rows, "argmax", "float32", 1, 10),
        "mean, rows of 3": (_rows, "mean", "float32", 3, 10),
        "sum, rows of 16, Groups": (_rows, "sum", "float32", 16, 10, "Groups"),
        "logsumexp, rows of 16": (_rows, "logsumexp", "float32", 16, 10),
        "mean, few bins": (_rows, "mean", "float32", 1, 0),
        "sum, few bins, rows of 64": (_rows, "sum", "float32", 64, 0),
        "sum, sorted ids": (_rows, "sum", "float32", 1, 20, "sorted"),
        "min, offsets": (_rows, "min", "float32", 1, 20, "sorted Groups"),
        "mean, offsets, rows of 64": (_rows, "mean", "float32", 64, 20, "sorted Groups"),
        "sum, middle axis": (_inside, 16),
        "sum, last axis": (_inside, 1),
        "statistics, sum, 100 groups, int32": (_column, "sum", "int32", 100),
        "statistics, mean, 100 groups, NaNs": (_column, "mean", "float64", 100, "NaNs"),
        "statistics, std, 10K groups": (_column, "std", "float64", 10_000),
        "statistics, max, 100K groups, Zipf": (_column, "max", "int64", 100_000, "Zipf"),
        "statistics, last, 1M groups, NaNs": (_column, "last", "float32", 1_000_000, "NaNs"),
        "statistics, mean, 1M groups, Zipf": (_column, "mean", "float64", 1_000_000, "Zipf"),
        "statistics, sum, 10M groups": (_column, "sum", "float64", 10_000_000),
        "statistics, mean, cube by month": (_cube, "mean", 0),
        "statistics, std, cube by month": (_cube, "std", 0),
        "statistics, mean, cube by region": (_cube, "mean", 1),
    },
    "group_softmax": {
        "one head": (_rows, "", "float32", 1, 10),
        "8 heads, Groups": (_rows, "", "float32", 8, 10, "Groups"),
        "4 heads, offsets, bfloat16": (_rows, "", "bfloat16", 4, 10, "sorted Groups"),
    },
    "gather_reduce": {
        "edge list, weighted": (_edges, "sum", "float32", 128, 7, "weighted"),
        "edge list, mean, Groups": (_edges, "mean", "float32", 64, 7, "Groups"),
        "CSR, weighted": (_edges, "sum", "float32", 128, 7, "weighted sorted Groups"),
        "CSR, max": (_edges, "max", "float32", 64, 15, "sorted Groups"),
        "CSR, one column": (_edges, "sum", "float32", 1, 15, "weighted sorted Groups"),
        "CSR, bfloat16": (_edges, "sum", "bfloat16", 256, 15, "weighted sorted Groups"),
        "8 heads of 16, Groups": (_edges, "sum", "float32", 16, 7, "weighted Groups", 8),
    },
}
