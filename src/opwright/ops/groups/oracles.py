"""The exact answers of the group operators, and their error scales."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from opwright.core.dtypes import DType, float64
from opwright.core.parameters import Array


def by_group(ufunc: np.ufunc, initial: Any, entries: Array, ids: Array, size: int) -> Array:
    """Here and below, entries and groups lie along the first axis."""
    result = np.full((size, *entries.shape[1:]), initial, entries.dtype)
    ufunc.at(result, ids.astype(np.int64), entries)
    return result


def exact(
    entries: Array, ids: Array, size: int, reduce: str, fill: float | None, skip_nan: bool, ddof: int, dtype: DType
) -> Array:
    """In `dtype`, or in float64 if that is a float."""
    ids, present = ids.astype(np.int64), (entries == entries) | (not skip_nan)
    exact_type = np.float64 if dtype.kind == "float" else dtype.numpy
    entries = entries.astype(np.uint8) if entries.dtype == bool else entries
    entries = entries.astype(exact_type) if reduce in ("sum", "prod", "mean", "var", "logsumexp") else entries
    limits = np.iinfo(entries.dtype) if entries.dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
    missing = math.nan if skip_nan and dtype.kind == "float" else 0

    def over(ufunc: np.ufunc, neutral: Any, terms: Array = entries) -> Array:
        return by_group(ufunc, neutral, np.where(present, terms, np.array(neutral, terms.dtype)), ids, size)

    def first(extremes: Array) -> Array:
        places = np.arange(len(ids)).reshape(-1, *[1] * (entries.ndim - 1))
        return over(np.minimum, len(ids), np.where((entries == extremes[ids]) | (entries != entries), places, len(ids)))

    def logsumexp() -> Array:
        shift = np.nan_to_num(over(np.maximum, low), posinf=0, neginf=0)
        return np.asarray(shift + np.log(over(np.add, 0, np.exp(entries - shift[ids]))))

    def variance() -> Array:
        squares = over(np.add, 0, (entries - (over(np.add, 0) / counts)[ids]) ** 2)
        return np.where(counts > ddof, squares / (counts - ddof), np.nan)

    counts = over(np.add, 0, np.ones(entries.shape, np.int64))
    formulas: dict[str, tuple[Callable[[], Array], float]] = {
        "sum": (lambda: over(np.add, 0), 0),
        "mean": (lambda: over(np.add, 0) / counts, missing),
        "min": (lambda: over(np.minimum, high), missing),
        "max": (lambda: over(np.maximum, low), missing),
        "prod": (lambda: over(np.multiply, 1), 1),
        "var": (variance, missing),
        "count": (lambda: counts, 0),
        "argmin": (lambda: first(over(np.minimum, high)), -1),
        "argmax": (lambda: first(over(np.maximum, low)), -1),
        "logsumexp": (logsumexp, -math.inf),
    }
    formula, empty = formulas[reduce]
    result = formula().astype(exact_type)
    result[counts == 0] = empty if fill is None else fill
    return result


def error_scale(entries: Array, ids: Array, size: int, reduce: str, skip_nan: bool, ddof: int) -> Array:
    def of(reduce: str, terms: Array = entries) -> Array:
        return exact(terms.astype(np.float64), ids, size, reduce, 0, skip_nan, 0, float64)

    counts = of("count")
    scale: Array
    if reduce == "var":
        # The oracle's mean is off by a rounding of the values' own size, which counts where they nearly agree.
        spread = of("max") - of("min") + 2.0**-26 * of("max", abs(entries.astype(np.float64)))
        scale = (counts + 8) * spread**2 * counts / np.maximum(counts - ddof, 1)
    elif reduce == "logsumexp":
        scale = 4 * counts + 2 * abs(of("logsumexp"))
    else:
        scale = (counts + 1) * of(reduce, abs(entries.astype(np.float64))) * (reduce in ("sum", "mean", "prod"))
    return np.where(np.isnan(scale), 0, scale)
