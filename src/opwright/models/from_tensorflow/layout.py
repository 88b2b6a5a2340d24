"""TensorFlow's operators that reshape, join, cut and pad."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from opwright.core.errors import ShapeError
from opwright.graph.building.value import Value
from opwright.models.compose import blocks, indexing
from opwright.models.compose.shapes import (
    axes_of,
    axis_of,
    broadcast,
    dims,
    expand_dims,
    length,
    numbers,
    ow,
    padded,
    permuted,
    reshaped,
    scalar,
    sliced,
    squeeze,
)
from opwright.models.translation import Table, Translation, moving


def _for_each_axis(given: Value, x: Value) -> tuple[int, ...]:
    given.spec.matching((None if x.shape is None else x.ndim,), "one element for each axis")
    return numbers(given)


def _reverse(x: Value, axes: Sequence[int]) -> Value:
    return ow.flip(x, axis=axes_of(axes, x.ndim)) if axes else x


def _roll(x: Value, shifts: Value, axes: Value, /) -> Value:
    for shift, axis in zip(numbers(shifts), numbers(axes), strict=True):
        x = indexing.roll(x, shift, axis)
    return x


def _slice(x: Value, begin: Value, size: Value, /) -> Value:
    slices = {}
    for axis, (start, count) in enumerate(zip(_for_each_axis(begin, x), _for_each_axis(size, x), strict=True)):
        if (start, count) != (0, -1):
            stop = length(x, axis) if count == -1 else start + count
            if not 0 <= start <= stop <= length(x, axis):
                raise ShapeError("the slice", f"is {start}:{stop} of axis {axis}", f"one within shape {x.shape}")
            slices[axis] = slice(start, stop)
    return sliced(x, slices)


def _strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    /,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    entries = list(zip(numbers(begin), numbers(end), numbers(strides), strict=True))
    within = (1 << len(entries)) - 1
    spare = x.ndim - len(entries) + ((ellipsis_mask | new_axis_mask) & within).bit_count()
    if spare < 0 or ellipsis_mask.bit_count() > 1:
        raise ShapeError(
            "the slice", f"has {len(entries)} entries", f"those of rank {x.ndim}, and one ellipsis at most"
        )
    slices, axis = {}, 0
    kept: list[int | None] = []  # The axes of the result, with None for a new one.
    for place, (start, stop, step) in enumerate(entries):
        bit = 1 << place
        if ellipsis_mask & bit:
            kept += range(axis, axis := axis + spare)
            continue
        if new_axis_mask & bit:
            kept.append(None)
            continue
        if shrink_axis_mask & bit:
            if step <= 0 or not -length(x, axis) <= start < length(x, axis):
                raise ShapeError(
                    "an index", f"is {start}, by {step}", f"one in axis {axis} of {x.shape}, going forwards"
                )
            slices[axis] = slice(start, start + 1 or None)
        else:
            slices[axis] = slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            kept.append(axis)
        axis += 1
    y = sliced(x, {axis: each for axis, each in slices.items() if each != slice(None, None, 1)})
    return reshaped(y, [1 if each is None else dims(y)[each] for each in (*kept, *range(axis, x.ndim))])


def _pairs(given: Value, count: int) -> list[tuple[int, int]]:
    given.spec.matching((count, 2), "a pair for each axis")
    if min(sizes := numbers(given), default=0) < 0:
        raise ShapeError("the paddings", f"are {sizes}", "sizes of 0 or more")
    return list(zip(sizes[::2], sizes[1::2], strict=True))


def _mirror_pad(x: Value, paddings: Value, /, *, mode: Literal["REFLECT", "SYMMETRIC"]) -> Value:
    pairs = _pairs(paddings, x.ndim)
    for axis, pair in enumerate(pairs):
        if any(pair) and max(pair) > length(x, axis) - (mode == "REFLECT"):
            raise ShapeError("the paddings", f"are {pair} for axis {axis}", f"no more than shape {x.shape} can mirror")
    return padded(x, pairs, mode.lower())


def _split(x: Value, sizes: Value, axis: Value, /, *, num_split: int) -> Value:
    sizes.spec.matching((num_split,), "one for each part")
    return ow.split(x, sizes=numbers(sizes), axis=scalar(axis))


def _in_blocks(function: Callable[..., Value]) -> Callable[..., Value]:
    def translate(x: Value, /, *, block_size: int, data_format: Literal["NHWC", "NCHW"] = "NHWC") -> Value:
        return function(x, block_size, data_format)

    return translate


def _space_to_batch(x: Value, block: Sequence[int], paddings: Value) -> Value:
    count = len(block)
    x = padded(x, [(0, 0), *_pairs(paddings, count), *[(0, 0)] * (x.ndim - count - 1)])
    batch, image, rest = x.sizes[0], x.sizes[1 : count + 1], x.sizes[count + 1 :]
    coarse = [size // each for size, each in zip(image, block, strict=True)]
    x = reshaped(x, [batch, *(size for pair in zip(coarse, block, strict=True) for size in pair), math.prod(rest)])
    x = permuted(x, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)])
    return reshaped(x, [batch * math.prod(block), *coarse, *rest])


def _batch_to_space(x: Value, block: Sequence[int], crops: Value) -> Value:
    count = len(block)
    batch, image, rest = x.sizes[0] // math.prod(block), x.sizes[1 : count + 1], x.sizes[count + 1 :]
    x = reshaped(x, [*block, batch, *image, math.prod(rest)])
    x = permuted(x, [count, *(axis for each in range(count) for axis in (count + 1 + each, each)), 2 * count + 1])
    x = reshaped(x, [batch, *(size * each for size, each in zip(image, block, strict=True)), *rest])
    return padded(x, [(0, 0), *((-a, -b) for a, b in _pairs(crops, count)), *[(0, 0)] * len(rest)])


def _band_part(x: Value, below: Value, above: Value, /) -> Value:
    lower, upper = scalar(below), scalar(above)
    return indexing.band(x, None if lower < 0 else -lower, None if upper < 0 else upper)


TABLE: Table = {
    **moving(
        {
            "BatchToSpace": lambda x, crops, /, *, block_size: _batch_to_space(x, [block_size] * 2, crops),
            "BatchToSpaceND": lambda x, block, crops, /: _batch_to_space(x, numbers(block), crops),
            "BroadcastTo": lambda x, shape, /: broadcast(x, numbers(shape)),
            "ConcatV2": lambda *xs: ow.concat(xs[:-1], axis=scalar(xs[-1])),
            "DepthToSpace": _in_blocks(blocks.depth_to_space),
            "ExpandDims": lambda x, axis, /: expand_dims(x, [scalar(axis)]),
            "MirrorPad": _mirror_pad,
            "Pack": lambda *xs, axis=0: ow.pack(xs, axis=axis),
            "Pad": lambda x, paddings, /: padded(x, _pairs(paddings, x.ndim)),
            "Reshape": lambda x, shape, /: ow.reshape(x, shape=numbers(shape)),
            "Reverse": lambda x, flags, /: _reverse(x, [a for a, flag in enumerate(_for_each_axis(flags, x)) if flag]),
            "ReverseSequence": lambda x, lengths, /, *, seq_dim, batch_dim=0: indexing.reverse_sequences(
                x, lengths, batch_dim, seq_dim
            ),
            "ReverseV2": lambda x, axes, /: _reverse(x, numbers(axes)),
            "Roll": _roll,
            "Slice": _slice,
            "SpaceToBatch": lambda x, paddings, /, *, block_size: _space_to_batch(x, [block_size] * 2, paddings),
            "SpaceToBatchND": lambda x, block, paddings, /: _space_to_batch(x, numbers(block), paddings),
            "SpaceToDepth": _in_blocks(blocks.space_to_depth),
            "Squeeze": lambda x, /, *, squeeze_dims=(): squeeze(
                x, [*{axis_of(a, x.ndim) for a in squeeze_dims}] or None
            ),
            "StridedSlice": _strided_slice,
            "Tile": lambda x, multiples, /: ow.tile(x, reps=_for_each_axis(multiples, x)),
            "Transpose": lambda x, order, /: ow.transpose(x, axes=numbers(order)),
        }
    ),
    "Concat": Translation(lambda axis, /, *xs: ow.concat(xs, axis=scalar(axis)), moves=True, gives=(1,)),
    "ConjugateTranspose": lambda x, order, /: ow.transpose(x, axes=numbers(order)),
    "MatrixBandPart": _band_part,
    "PadV2": lambda x, paddings, value, /: padded(x, _pairs(paddings, x.ndim), value=value),
    "Split": Translation(
        lambda axis, x, /, *, num_split: ow.split(x, num=num_split, axis=scalar(axis)), True, (1,), "num_split"
    ),
    "SplitV": Translation(_split, moves=True, repeats="num_split"),
    "Unpack": Translation(lambda x, /, *, num, axis=0: ow.unpack(x, axis=axis, num=num), moves=True, repeats="num"),
}
