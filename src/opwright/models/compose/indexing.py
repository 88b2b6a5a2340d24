"""Reading and writing by coordinates, over `gather` and `group_reduce`."""

import math
from collections.abc import Sequence

import numpy as np

from opwright.core.dtypes import bool_, int64, uint8
from opwright.core.errors import ShapeError
from opwright.graph.building.value import Value
from opwright.models.compose.checks import checked
from opwright.models.compose.maths import integer_mean
from opwright.models.compose.shapes import (
    along,
    axis_of,
    cast,
    constant,
    counting,
    expand_dims,
    filled,
    length,
    ow,
    reshaped,
)


def from_the_end(indices: Value, size: int) -> Value:
    """With -1 as the last. An index that is out of range stays as it is, for the error to name."""
    indices = cast(indices, int64)
    return ow.where((indices < 0) & (indices >= -size), indices + size, indices)


def positions(x: Value, axis: int) -> Value:
    """Each element's coordinate along an axis, in a shape that broadcasts against x."""
    return along(counting(x, length(x, axis)), axis, x.ndim)


def flat_index(coordinates: Sequence[Value], sizes: Sequence[int]) -> Value:
    """Places in C order. Where a coordinate is out of range, so is the place."""
    place, *rest = (cast(each, int64) for each in coordinates)
    if not rest:
        return place
    inside = (place >= 0) & (place < sizes[0])
    for coordinate, size in zip(rest, sizes[1:], strict=True):
        place, inside = place * size + coordinate, inside & (coordinate >= 0) & (coordinate < size)
    return ow.where(inside, place, -1)


def rows_named(x: Value, indices: Value, batch_dims: int = 0, negative: bool = False) -> tuple[Value, Value]:
    """x with the axes that the last one of `indices` addresses merged into the first, and the rows addressed."""
    depth = batch_dims + length(indices, -1)
    if depth > x.ndim or not 0 <= batch_dims < indices.ndim or indices.sizes[:batch_dims] != x.sizes[:batch_dims]:
        raise ShapeError("indices", f"has shape {indices.shape}", f"coordinates into a tensor of shape {x.shape}")
    nowhere = filled(x, indices.sizes[:-1], 0, int64)
    coordinates = list(ow.unpack(indices, axis=-1))
    if negative:
        coordinates = list(map(from_the_end, coordinates, x.sizes[batch_dims:]))
    coordinates = [*(positions(nowhere, axis) + nowhere for axis in range(batch_dims)), *coordinates]
    rows = flat_index(coordinates, x.sizes[:depth]) if depth else nowhere
    return reshaped(x, [math.prod(x.sizes[:depth]), *x.sizes[depth:]]), rows


def check_element_indices(x: Value, indices: Value, axis: int) -> None:
    if indices.ndim != x.ndim or any(indices.sizes[a] > x.sizes[a] for a in range(x.ndim) if a != axis):
        raise ShapeError("indices", f"has shape {indices.shape}", f"one within {x.shape}, but along axis {axis}")


def elements_named(x: Value, indices: Value, axis: int) -> Value:
    """The places in C order of x's elements at `indices` along one axis, and at their own position along the others."""
    check_element_indices(x, indices, axis := axis_of(axis, x.ndim))
    coordinates = [from_the_end(indices, x.sizes[a]) if a == axis else positions(indices, a) for a in range(x.ndim)]
    return flat_index(coordinates, x.sizes)


def with_spare_row(x: Value, rows: Value) -> tuple[Value, Value]:
    """x with a last row of zeros, which takes the place of every row that is out of range."""
    count, rows = length(x, 0), cast(rows, int64)
    return ow.concat([x, filled(x, [1, *x.sizes[1:]], 0)]), ow.where((rows >= 0) & (rows < count), rows, count)


def scatter(x: Value, rows: Value, updates: Value, reduce: str) -> Value:
    """x with each update reduced into the row that it names. Under "last", the last update replaces the row."""
    updates.spec.matching((*rows.sizes, *x.sizes[1:]), "that of the indices, then that of a slice")
    count, rows = length(x, 0), reshaped(cast(rows, int64), [rows.size])
    updates = reshaped(updates, [rows.size, *x.sizes[1:]])
    if reduce == "last":
        return ow.index_copy(x, rows, updates)
    if x.dtype is bool_:
        as_logic = {"sum": "max", "prod": "min"}.get(reduce, reduce)
        return cast(scatter(cast(x, uint8), rows, cast(updates, uint8), as_logic), bool_)
    if reduce == "sum":
        return ow.index_add(x, rows, updates)
    values, ids = ow.concat([x, updates]), ow.concat([counting(x, count), rows])
    if reduce == "mean" and x.dtype.is_integer:
        return group_mean(values, ids, count, floors=True)
    return cast(ow.group_reduce(values, ids, size=count, reduce=reduce), x.dtype)


def group_sizes(ids: Value, count: int) -> Value:
    return ow.group_reduce(ids, ids, size=count, reduce="count")


def group_mean(x: Value, ids: Value, count: int, floors: bool = False) -> Value:
    """Of integers. An empty group gives 0."""
    sizes = along(ow.maximum(group_sizes(ids, count), 1), 0, x.ndim)
    return integer_mean(x, lambda terms: ow.group_reduce(terms, ids, size=count), sizes, floors)


def one_hot(indices: Value, depth: int, on: Value, off: Value, axis: int) -> Value:
    rank = indices.ndim + 1
    return ow.where(expand_dims(cast(indices, int64), [axis]) == along(counting(on, depth), axis, rank), on, off)


def band(x: Value, lowest: int | None, highest: int | None) -> Value:
    """x with zeros outside these diagonals of its last two axes. Those above the main one count as positive."""
    rows, columns = length(x, -2), length(x, -1)
    diagonal = counting(x, columns) - expand_dims(counting(x, rows), [1])
    kept = (diagonal >= (-rows if lowest is None else lowest)) & (diagonal <= (columns if highest is None else highest))
    return ow.where(kept, x, constant(x, 0))


def reverse_sequences(x: Value, lengths: Value, batch_axis: int, time_axis: int) -> Value:
    steps, time = length(x, time_axis), positions(x, time_axis)
    lengths.spec.matching((length(x, batch_axis),), "one for each sequence")
    lengths = cast(lengths, int64)
    lengths = checked(
        lengths, ow.all((lengths >= 0) & (lengths <= steps)), "each length is from 0 to the number of steps"
    )
    last = along(lengths, batch_axis, x.ndim) - 1
    return ow.take_along_axis(x, ow.where(time <= last, last - time, time), axis=time_axis)


def roll(x: Value, shift: int, axis: int) -> Value:
    size = length(x, axis)
    return ow.gather(x, constant(x, np.roll(np.arange(size), shift), int64), axis=axis)
