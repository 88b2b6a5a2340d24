"""What the layout operators share."""

import math
from collections.abc import Sequence

from opwright.core.attributes import INTEGER_LIMIT
from opwright.core.errors import ShapeError
from opwright.core.open_sizes import is_open
from opwright.core.spec import MOST_AXES, Shape, Spec
from opwright.loops.layout import Box, Copy, Track


def distinct_axes(x: Spec, axes: Sequence[int], name: str = "axes") -> tuple[int, ...]:
    """The axes counted from the front, if x's rank is known."""
    if x.shape is not None:
        rank = len(x.shape)
        if not all(-rank <= axis < rank for axis in axes):
            expected = f"{-rank} to {rank - 1}" if rank else "none"
            raise ShapeError(name, f"is {tuple(axes)}", f"{expected} for {x.name} of rank {rank}")
    counted = tuple(axis if x.shape is None else axis % len(x.shape) for axis in axes)
    if len(set(counted)) < len(counted):
        raise ShapeError(name, f"is {tuple(axes)}", "each axis at most once")
    return counted


def possible(shape: Sequence[int | None], cause: str) -> Shape:
    """The shape, if an array can have it. `cause` is the attribute that made it."""
    if len(shape) > MOST_AXES:
        raise ShapeError(cause, f"gives a result of rank {len(shape)}", f"at most {MOST_AXES} axes")
    if math.prod(size or 1 for size in shape if not is_open(size)) > INTEGER_LIMIT:
        raise ShapeError(cause, f"gives a result of shape {tuple(shape)}", "at most 2**56 elements")
    return tuple(shape)


def one_box(x: Spec, y: Spec, tracks: Sequence[Track]) -> Copy:
    return Copy((x,), (y,), (Box(tuple(tracks)),))
