"""The values that each element of an output may have, and which elements of a result have none of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opwright.arrays.by_oracle import widen as widen
from opwright.core.dtypes import UNSIGNED_BY_SIZE, DType, bfloat16
from opwright.core.parameters import Array

# Widening a signalling NaN may set this bit of the float64.
_QUIET = np.uint64(1 << 51)
# Where an infinite input makes the scale infinite but not the answer, the bound is this many roundings of the answer.
_ROUNDINGS_WITHOUT_SCALE = 1024


@dataclass(frozen=True)
class Expected:
    """One output's exact answer. Its bounds are functions, since a result equal to the answer needs none."""

    dtype: DType
    exact: Array
    """With floats widened to float64."""
    scale: Callable[[], Any] = lambda: 0
    """For each element, the number of roundings times the magnitude of the terms."""
    may_overflow: Callable[[], Any] = lambda: False
    """For each element, whether its finite terms can overflow if they are summed in some order."""
    leeway: Callable[[Array, Array], Any] = lambda exact, scale: 0
    """A further absolute error, given the exact values and the scales of some elements."""
    moved: bool = False
    """Whether the values are copies, so that the signs of zeros and the payloads of NaNs count too."""
    may_vanish: Callable[[], Any] = lambda: False
    """For each element, whether an infinite input is multiplied by what may underflow, which then gives NaN."""
    atol: float = 0
    """A further absolute error, which integers get too."""

    @property
    def rounded(self) -> Array:
        with np.errstate(all="ignore"):
            return _narrowed(self.exact, self.dtype)

    def reshaped(self, shape: tuple[int, ...]) -> "Expected":
        def fitted(rule: Callable[[], Any]) -> Callable[[], Array]:
            return lambda: np.broadcast_to(rule(), self.exact.shape).reshape(shape)

        exact = self.exact.reshape(shape)
        scale, may_overflow, may_vanish = map(fitted, (self.scale, self.may_overflow, self.may_vanish))
        return replace(self, exact=exact, scale=scale, may_overflow=may_overflow, may_vanish=may_vanish)


@dataclass(frozen=True)
class Deviations:
    """The elements of a result that are not the exact answer rounded. Each field has an item for each."""

    places: Array
    """Positions in C order."""
    got: Array
    exact: Array
    allowed: Array
    wrong: Array


def _narrowed(exact: Array, dtype: DType) -> Array:
    narrow = exact.astype(dtype.numpy, order="C")
    # ml_dtypes gives every NaN the same payload.
    if dtype is bfloat16 and (nans := exact != exact).any():
        narrow.view(np.uint16)[nans] = exact[nans].astype(np.float32).view(np.uint32) >> 16
    return narrow


def unit_in_last_place(dtype: DType, values: Array) -> Array:
    """The gap between neighbours of a float type, at each of these float64 values."""
    dtype = dtype.part
    smallest_normal = 2.0 ** (1 - dtype.bias)
    units: Array = np.ldexp(1.0, np.frexp(np.maximum(abs(values), smallest_normal))[1] - dtype.precision)
    return units


def deviations(expected: Expected, got: Array) -> Deviations:
    """Where `got`, which has the expected dtype and shape, deviates, and whether it may."""
    dtype, shape = expected.dtype, expected.exact.shape
    if dtype.kind == "complex":
        return _of_parts(expected, widen(got))
    got, exact = got.astype(dtype.numpy, copy=False).reshape(-1), expected.exact.reshape(-1)
    if dtype.kind == "float":
        exact, bits = exact.astype(np.float64, copy=False), UNSIGNED_BY_SIZE[dtype.size].numpy
        differs = got.view(bits) != _narrowed(exact, dtype).view(bits)
    else:
        got = widen(got)
        differs = (got != exact) & ~((got != got) & (exact != exact))
    places = np.flatnonzero(differs)
    got, exact = widen(got[places]), exact[places]
    if dtype.is_integer and expected.atol >= 1:
        # The difference wraps, and is right when it is read as unsigned.
        apart = (np.maximum(got, exact) - np.minimum(got, exact)).astype(UNSIGNED_BY_SIZE[dtype.size].numpy)
        return Deviations(places, got, exact, np.full(places.size, expected.atol), apart > expected.atol)
    if dtype.kind != "float" or not places.size:
        return Deviations(places, got, exact, np.zeros(places.size), np.ones(places.size, bool))
    if expected.moved:
        return Deviations(places, got, exact, np.zeros(places.size), _other_bits(got, exact))

    def at_places(values: Any) -> Array:
        return np.broadcast_to(values, shape).reshape(-1)[places]

    scale = at_places(expected.scale())
    right, allowed = _within_bound(dtype, got, exact, scale, expected.leeway(exact, scale) + expected.atol)
    # Terms that can overflow may give anything that is not finite, and have no bound if their scale overflows too.
    unbounded = np.isinf(scale) & np.isfinite(exact)
    doubtful = ~right & (scale > np.finfo(dtype.compute.numpy).max) & (unbounded | ~np.isfinite(got))
    if doubtful.any():
        right |= doubtful & at_places(expected.may_overflow())
    if (lost := ~right & np.isnan(got)).any():
        right |= lost & at_places(expected.may_vanish())
    return Deviations(places, got, exact, allowed, ~right)


def _of_parts(expected: Expected, got: Array) -> Deviations:
    """A complex result is right if both of its parts are."""
    exact, allowed, wrong = expected.exact.reshape(-1), np.zeros(got.size), np.zeros(got.size, bool)
    parts = [
        deviations(replace(expected, dtype=expected.dtype.part, exact=part(expected.exact)), part(got))
        for part in (np.real, np.imag)
    ]
    for found in parts:
        allowed[found.places] = np.maximum(allowed[found.places], found.allowed)
        wrong[found.places] |= found.wrong
    places = np.union1d(*(found.places for found in parts))
    return Deviations(places, got.reshape(-1)[places], exact[places], allowed[places], wrong[places])


def _other_bits(got: Array, exact: Array) -> Array:
    def bits(values: Array) -> Array:
        words = values.astype(np.float64).view(np.uint64)
        return np.where(np.isnan(values), words | _QUIET, words)

    differs: Array = bits(got) != bits(exact)
    return differs


def _within_bound(dtype: DType, got: Array, exact: Array, scale: Array, leeway: Any) -> tuple[Array, Array]:
    """A result is right if some value within the arithmetic's error of the exact one rounds to it."""
    compute = dtype.compute
    # The oracle's own float64 sums err as much as those of a float64 kernel.
    unit = 2.0**-compute.precision * (2 if compute.size == 8 else 1)
    underflow = np.where(scale > 0, np.finfo(compute.numpy).smallest_subnormal, 0)
    error = np.where(np.isinf(scale), _ROUNDINGS_WITHOUT_SCALE * unit * abs(exact), np.nan_to_num(unit * scale))
    slack = np.where(np.isfinite(exact), error + underflow + leeway, 0)
    low, high = ((exact + sign * slack).astype(dtype.numpy).astype(np.float64) for sign in (-1, 1))
    right = np.where(np.isnan(exact), np.isnan(got), (low <= got) & (got <= high))
    return right, np.nan_to_num(np.maximum(high - exact, exact - low))
