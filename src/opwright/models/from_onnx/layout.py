"""ONNX's operators that make, reshape, cut and index tensors."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from onnx import TensorProto

from opwright.core.dtypes import as_dtype, int64
from opwright.core.errors import ShapeError
from opwright.graph.building.node import NotYetKnownError
from opwright.graph.building.value import Value
from opwright.models.compose import blocks, indexing
from opwright.models.compose.shapes import (
    Integers,
    along,
    arange,
    axes_of,
    axis_of,
    broadcast,
    broadcast_sizes,
    cast,
    constant,
    dims,
    expand_dims,
    filled,
    known,
    length,
    numbers,
    ow,
    padded,
    product,
    reshaped,
    scalar,
    sliced,
    squeeze,
)
from opwright.models.from_onnx.specs import our_dtype
from opwright.models.from_onnx.tensors import array_of
from opwright.models.translation import Table, moving

Scattering = Literal["none", "add", "mul", "max", "min", "mean"]
_REDUCTIONS = {"none": "last", "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "mean"}


def _shape(x: Value, /, *, start: int = 0, end: int | None = None) -> Value:
    if None in (sizes := dims(x)[start:end]):
        raise NotYetKnownError(x, "shape")
    return constant(x, sizes, int64)


def _constant_of_shape(shape: Value, /, *, value: bytes | None = None) -> Value:
    element = np.zeros(1, np.float32) if value is None else array_of(TensorProto.FromString(value))
    return filled(shape, numbers(shape), element.reshape(()), as_dtype(element.dtype))


def _eye_like(x: Value, /, *, k: int, dtype: int = 0) -> Value:
    return indexing.band(filled(x, x.sizes, 1, our_dtype(dtype) if dtype else x.dtype), k, k)


def _reshape(x: Value, shape: Value, /, *, allowzero: int = 0) -> Value:
    sizes = [dims(x)[axis] if size == 0 and not allowzero else size for axis, size in enumerate(numbers(shape))]
    if None in sizes and -1 in sizes:
        raise NotYetKnownError(x, "shape")
    return reshaped(x, sizes)


def _flatten(x: Value, /, *, axis: int) -> Value:
    return reshaped(x, [product(dims(x)[:axis]), product(dims(x)[axis:])])


def _squeeze(x: Value, /, axes: Integers | None = None) -> Value:
    return squeeze(x, None if axes is None else numbers(axes))


def _tile(x: Value, repeats: Value, /) -> Value:
    repeats.spec.matching((x.ndim,), "one for each axis")
    return ow.tile(x, reps=numbers(repeats))


def _split(
    x: Value, /, split: Integers | None = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> list[Value]:
    if split is not None and (sizes := numbers(split)):
        return list(ow.split(x, sizes=sizes, axis=axis))
    if num_outputs is None:
        return list(ow.split(x, num=outputs, axis=axis))
    total = length(x, axis)
    part = -(-total // num_outputs)
    return list(ow.split(x, sizes=tuple(max(min(part, total - j * part), 0) for j in range(outputs)), axis=axis))


def _slice(
    x: Value, /, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Value | None = None
) -> Value:
    firsts, lasts = numbers(starts), numbers(ends)
    chosen = axes_of(range(len(firsts)) if axes is None else numbers(axes), x.ndim)
    strides = [1] * len(firsts) if steps is None else numbers(steps)
    slices = {}
    for axis, start, stop, step in zip(chosen, firsts, lasts, strides, strict=True):
        # Going backwards, a start before the first element means that element. To Python it means none.
        slices[axis] = slice(max(start, -length(x, axis)) if step < 0 and start < -1 else start, stop, step)
    return sliced(x, slices)


def _pad(
    x: Value,
    /,
    pads: Integers,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Value:
    sizes, chosen = numbers(pads), range(x.ndim) if axes is None else axes_of(numbers(axes), x.ndim)
    pairs = dict(zip(chosen, zip(sizes[: len(chosen)], sizes[len(chosen) :], strict=True), strict=True))
    widths = [pairs.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode != "constant":
        return padded(x, widths, mode)
    # A crop may reach into the pad at the other end.
    x = padded(x, [(max(a, 0), max(b, 0)) for a, b in widths], value=0 if value is None else value)
    return padded(x, [(min(a, 0), min(b, 0)) for a, b in widths])


def _center_crop_pad(x: Value, shape: Value, /, *, axes: Sequence[int] = ()) -> Value:
    targets = zip(axes_of(axes or range(x.ndim), x.ndim), numbers(shape), strict=True)
    pairs = [(0, 0)] * x.ndim
    for axis, size in targets:
        growth = size - length(x, axis)
        before = growth // 2 if growth > 0 else -(-growth // 2)
        pairs[axis] = before, growth - before
    return padded(x, pairs)


def _gather(x: Value, indices: Value, /, *, axis: int) -> Value:
    if not indices.node.is_folded or (known(indices) < 0).any():
        indices = indexing.from_the_end(indices, length(x, axis))
    return ow.gather(x, indices, axis=axis)


def _gather_elements(x: Value, indices: Value, /, *, axis: int) -> Value:
    indexing.check_element_indices(x, indices, axis := axis_of(axis, x.ndim))
    x = sliced(x, {a: slice(size) for a, size in enumerate(indices.sizes) if a != axis and size < x.sizes[a]})
    return ow.take_along_axis(x, indexing.from_the_end(indices, length(x, axis)), axis=axis)


def _gather_nd(x: Value, indices: Value, /, *, batch_dims: int = 0) -> Value:
    return ow.gather(*indexing.rows_named(x, indices, batch_dims, negative=True))


def _scatter_elements(
    x: Value, indices: Value, updates: Value, /, *, axis: int, reduction: Scattering = "none"
) -> Value:
    places = indexing.elements_named(x, indices, axis)
    return reshaped(indexing.scatter(reshaped(x, [x.size]), places, updates, _REDUCTIONS[reduction]), x.sizes)


def _scatter_nd(x: Value, indices: Value, updates: Value, /, *, reduction: Scattering = "none") -> Value:
    merged, rows = indexing.rows_named(x, indices, negative=True)
    return reshaped(indexing.scatter(merged, rows, updates, _REDUCTIONS[reduction]), x.sizes)


def _tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, /, *, axis: int, mode: Literal["linear", "circular"]
) -> Value:
    places = indexing.positions(update, axis) + filled(cache, update.sizes, 0, int64)
    if starts is not None:
        places += along(starts, 0, cache.ndim)
    return _scatter_elements(cache, places % length(cache, axis) if mode == "circular" else places, update, axis=axis)


def _one_hot(indices: Value, depth: Value, values: Value, /, *, axis: int, version: int) -> Value:
    count, (off, on) = int(scalar(depth)), ow.unpack(values, num=2)
    return indexing.one_hot(indexing.from_the_end(indices, count) if version >= 11 else indices, count, on, off, axis)


def _trilu(x: Value, k: Value | None = None, /, *, upper: int) -> Value:
    diagonal = 0 if k is None else scalar(k)
    return indexing.band(x, diagonal, None) if upper else indexing.band(x, None, diagonal)


def _compress(x: Value, condition: Value, /, *, axis: int | None = None) -> Value:
    x, axis = (reshaped(x, [x.size]), 0) if axis is None else (x, axis_of(axis, x.ndim))
    if (missing := length(x, axis) - length(condition, 0)) < 0:
        raise ShapeError("condition", f"has shape {condition.shape}", f"at most {length(x, axis)} elements")
    return ow.compress(x, padded(condition, [(0, missing)]), axis=axis)


def _in_blocks(function: Callable[..., Value]) -> Callable[..., Value]:
    def translate(x: Value, /, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Value:
        return function(x, blocksize, "NCHW", mode)

    return translate


def _reverse_sequence(x: Value, lengths: Value, /, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]) -> Value:
    return indexing.reverse_sequences(x, cast(lengths, int64), batch_axis, time_axis)


TABLE: Table = {
    **moving(
        {
            "CenterCropPad": _center_crop_pad,
            "Compress": _compress,
            "Concat": lambda *xs, axis: ow.concat(xs, axis=axis),
            "DepthToSpace": _in_blocks(blocks.depth_to_space),
            "Expand": lambda x, shape, /: broadcast(x, broadcast_sizes(x.sizes, numbers(shape))),
            "Flatten": _flatten,
            "Gather": _gather,
            "GatherElements": _gather_elements,
            "GatherND": _gather_nd,
            "Identity": lambda x, /: x,
            "Reshape": _reshape,
            "ReverseSequence": _reverse_sequence,
            "Shape": _shape,
            "Size": lambda x, /: constant(x, x.size, int64),
            "Slice": _slice,
            "SpaceToDepth": _in_blocks(blocks.space_to_depth),
            "Split": _split,
            "Squeeze": _squeeze,
            "Tile": _tile,
            "Transpose": lambda x, /, *, perm=None: ow.transpose(x, axes=perm),
            "Unsqueeze": lambda x, /, axes: expand_dims(x, numbers(axes)),
        }
    ),
    "ConstantOfShape": _constant_of_shape,
    "EyeLike": _eye_like,
    "NonZero": lambda x, /: ow.transpose(ow.argwhere(x)),
    "OneHot": _one_hot,
    "Pad": _pad,
    "Range": lambda start, limit, delta, /: arange(start, limit, delta, start.dtype.compute),
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
    "Trilu": _trilu,
}
