"""The exact answers of the group operators, and their error scales."""

import math
from collections.abc import Callable
from fractions import Fraction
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
    if entries.dtype.kind in "mM":
        return _of_times(entries, ids, size, reduce, fill, skip_nan, ddof)
    ids, present = ids.astype(np.int64), (entries == entries) | (not skip_nan)
    exact_type = np.float64 if dtype.kind == "float" else dtype.numpy
    entries = entries.astype(np.uint8) if entries.dtype == bool else entries
    entries = entries.astype(exact_type) if reduce in ("sum", "prod", "mean", "var", "std", "logsumexp") else entries
    limits = np.iinfo(entries.dtype) if entries.dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
    missing = math.nan if skip_nan and dtype.kind == "float" else 0

    def over(ufunc: np.ufunc, neutral: Any, terms: Array = entries) -> Array:
        return by_group(ufunc, neutral, np.where(present, terms, np.array(neutral, terms.dtype)), ids, size)

    places = np.arange(len(ids)).reshape(-1, *[1] * (entries.ndim - 1))

    def taken(chosen: Array) -> Array:
        padded = np.concatenate([entries, np.zeros((1, *entries.shape[1:]), entries.dtype)])
        return np.take_along_axis(padded, chosen, 0)

    def first(extremes: Array) -> Array:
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
        "std": (lambda: np.sqrt(variance()), missing),
        "first": (lambda: taken(over(np.minimum, len(ids), places)), missing),
        "last": (lambda: taken(over(np.maximum, -1, places)), missing),
        "any": (lambda: over(np.logical_or, False, entries != 0), 0),
        "all": (lambda: over(np.logical_and, True, entries != 0), 1),
    }
    formula, empty = formulas[reduce]
    result = formula().astype(exact_type)
    result[counts == 0] = empty if fill is None else fill
    return result


def _of_times(
    entries: Array, ids: Array, size: int, reduce: str, fill: float | None, skip_nan: bool, ddof: int
) -> Array:
    """In Python's integers, a group at a time."""
    nat, gives_integers = np.iinfo(np.int64).min, reduce in ("count", "argmin", "argmax")
    empty = {"sum": 0, "count": 0, "argmin": -1, "argmax": -1}.get(reduce, nat) if fill is None else fill

    def of(ticks: dict[int, int]) -> Any:
        found = list(ticks.values())
        if reduce in ("count", "first", "last"):
            return {"count": len(found), "first": found[0], "last": found[-1]}[reduce]
        if reduce in ("argmin", "argmax"):
            wanted = nat if nat in found else (min if reduce == "argmin" else max)(found)
            return list(ticks)[found.index(wanted)]
        if nat in found or (reduce == "std" and len(found) <= ddof):
            return nat
        mean = Fraction(sum(found), len(found))
        if reduce == "std":
            return math.isqrt(int(sum((each - mean) ** 2 for each in found) / (len(found) - ddof)))
        return {"sum": (sum(found) - nat) % (1 << 64) + nat, "mean": int(mean), "min": min(found), "max": max(found)}[
            reduce
        ]

    result = np.empty((size, *entries.shape[1:]), np.int64)
    for group, *column in np.ndindex(result.shape):
        ticks = {int(place): int(entries[place, *column].astype(np.int64)) for place in np.flatnonzero(ids == group)}
        ticks = {place: each for place, each in ticks.items() if each != nat or not skip_nan}
        result[group, *column] = of(ticks) if ticks else empty
    return result if gives_integers else result.view(entries.dtype)


def error_scale(entries: Array, ids: Array, size: int, reduce: str, skip_nan: bool, ddof: int) -> Array:
    def of(reduce: str, terms: Array = entries) -> Array:
        return exact(terms.astype(np.float64), ids, size, reduce, 0, skip_nan, 0, float64)

    counts = of("count")
    scale: Array
    if reduce == "std":
        # A root halves the relative error of the variance.
        roots = of("std") * np.sqrt(counts / np.maximum(counts - ddof, 1))
        scale = error_scale(entries, ids, size, "var", skip_nan, ddof) / np.where(roots > 0, roots, np.inf) + roots
    elif reduce == "var":
        # The oracle's mean is off by a rounding of the values' own size, which counts where they nearly agree.
        spread = of("max") - of("min") + 2.0**-26 * of("max", abs(entries.astype(np.float64)))
        scale = (counts + 8) * spread**2 * counts / np.maximum(counts - ddof, 1)
    elif reduce == "logsumexp":
        scale = 4 * counts + 2 * abs(of("logsumexp"))
    else:
        scale = (counts + 1) * of(reduce, abs(entries.astype(np.float64))) * (reduce in ("sum", "mean", "prod"))
    return np.where(np.isnan(scale), 0, scale)
