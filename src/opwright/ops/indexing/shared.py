"""What the operators that take indices share."""

import numpy as np

from opwright.core.parameters import Array
from opwright.core.spec import Shape, Spec


def shape_of_updated(x: Spec, indices: Spec, updates: Spec, axis: int) -> Shape:
    """All that is known of the shape of x, given a slice of `updates` for each index."""
    expected = (updates if x.shape is None else x).replacing(axis, *indices.with_rank(1))
    known = updates.matching(expected, f"x's shape, with len(indices) along axis {axis}")
    return Spec(known, x.dtype, updates.name).replacing(axis, x.length(axis))


def axis_length(x: Spec, axis: int) -> int | None:
    return x.length(axis)


def draw_below(rng: np.random.Generator, bound: int, indices: Spec) -> Array:
    bound = min(bound, indices.dtype.limits[1] + 1)
    return np.asarray(rng.integers(0, max(bound, 1), indices.sizes), indices.dtype.numpy)


def draw_indices(rng: np.random.Generator, x: Spec, indices: Spec, axis: int) -> Array:
    return draw_below(rng, x.sizes[axis], indices)
