"""Copies of boxes: a launch for each box, with one variant for each element width and rank."""

import math
from collections.abc import Sequence

import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.layout.stack import prepare_stack, prepare_unstack, tile_size
from opwright.backends.cuda.runtime.launch import Launch, ceil_div, compiled_in, fitted, tiles_in, within
from opwright.backends.cuda.runtime.strides import bits_model, reach_of, strides_of
from opwright.backends.cuda.runtime.tensors import Tensor, as_bits
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.core.symbols import greater
from opwright.loops.layout import (
    NOWHERE,
    Box,
    Concat,
    Copy,
    CopyLoop,
    Line,
    Reshape,
    Split,
    Stride,
    Track,
    dense_strides,
    in_memory,
)

_LEAST_SQUARE = 64


@triton.jit(do_not_specialize=["even", "odd"])
def _copy_box(
    source: tl.tensor,
    target: tl.tensor,
    even: tl.tensor,
    odd: tl.tensor,
    starts: tl.tuple,
    axes: tl.tuple,
    size: tl.tensor,
    rows: tl.tuple,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Copy ROWS positions along the axis `rows` for each of BLOCK along the other `axes`, which hold `size`.

    An axis is a size and two strides. With no source, the fill is `even` and `odd` in turn.
    """
    program, groups = tl.program_id(0).to(INDEX), tiles_in(rows[0], ROWS)
    row, start = program % groups * ROWS, program // groups * BLOCK
    places, across = start + tl.arange(0, BLOCK), row + tl.arange(0, ROWS)
    if (start + BLOCK <= size) & (row + ROWS <= rows[0]):
        _copy_tile(source, target, even, odd, starts, axes, size, rows, places, across, True)
    else:
        _copy_tile(source, target, even, odd, starts, axes, size, rows, places, across, False)


@triton.jit
def _copy_tile(
    source: tl.tensor,
    target: tl.tensor,
    even: tl.tensor,
    odd: tl.tensor,
    starts: tl.tuple,
    axes: tl.tuple,
    size: tl.tensor,
    rows: tl.tuple,
    places: tl.tensor,
    across: tl.tensor,
    WHOLE: tl.constexpr,
) -> None:
    rest, read, written = places, places * 0, places * 0
    for axis in tl.static_range(len(axes) // 3):
        place = rest if 3 * axis + 3 == len(axes) else rest % axes[3 * axis]
        read, written = read + place * axes[3 * axis + 1], written + place * axes[3 * axis + 2]
        rest = rest // axes[3 * axis]
    inside = within(across, rows[0], WHOLE)[:, None] & within(places, size, WHOLE)[None, :]
    if source is None:
        values = tl.where(places % 2 == 0, even.to(tl.int64), odd.to(tl.int64)).to(target.dtype.element_ty)[None, :]
    else:
        values = tl.load(source + starts[0] + (across * rows[1])[:, None] + read[None, :], inside)
    tl.store(target + starts[1] + (across * rows[2])[:, None] + written[None, :], values, inside)


def _launch(copy: Copy, box: Box, sources: Sequence[Meta]) -> Launch:
    """`sources` are bits, in which an element of 16 bytes is a last axis of two."""
    sizes, tracks = copy.results[box.target].sizes, box.tracks
    source = None if box.source is None else sources[box.source]
    if copy.results[0].dtype.size == 16:
        halves = NOWHERE if source is None else Line(source.ndim - 1)
        sizes, tracks = (*sizes, 2), (*tracks, Track(2, halves, Line(len(sizes))))
    *starts, axes = in_memory(tracks, () if source is None else strides_of(source), dense_strides(sizes, 1))
    axes = axes or [Stride(1, 0, 0)]
    # Where the source runs along another axis than the target, a tile spans both, and Triton transposes it.
    nearest = min(axes, key=lambda axis: abs(axis.source) or math.inf) if axes[0].source else axes[0]
    rows, most_rows, vectors = Stride(1, 0, 0), tile("copy.rows"), "copy.vectors"
    if nearest is not axes[0]:
        rows = axes.pop(axes.index(nearest))
        vectors = "copy.transposed vectors" if min(rows.size, axes[0].size) >= _LEAST_SQUARE else vectors
    elif len(axes) > 1 and axes[0].size >= _LEAST_SQUARE and any(each % 16 for each in (axes[0].size, *starts)):
        # Without vectors each element has its own divisions, which the rows of a tile then share.
        rows, most_rows = axes.pop(1), tile("copy.unaligned rows")
    size, height = math.prod(axis.size for axis in axes), fitted(rows.size, most_rows)
    block = tile_size(sources[0], vectors) // height
    arguments = (
        tuple(starts),
        tuple(compiled_in(word) for axis in axes for word in axis),
        size,
        tuple(map(compiled_in, rows)),
    )
    programs, reach = (
        ceil_div(rows.size, height) * ceil_div(size, block),
        greater(math.prod(sizes), reach_of(*sources[box.source or 0 :][:1])),
    )
    return Launch(_copy_box, programs, *arguments, reach=reach, ROWS=height, BLOCK=block)


def prepare_copy(loop: CopyLoop, *inputs: Meta) -> Step:
    copy, sources = loop.as_copy(), list(map(bits_model, inputs))
    launches = [(box, _launch(copy, box, sources)) for box in copy.filled_boxes()]
    fill = [int.from_bytes(half, "little", signed=True) for half in (copy.fill[:8], copy.fill[-8:])]

    def step(*tensors: Tensor) -> None:
        bits = list(map(as_bits, tensors))
        for box, launch in launches:
            launch(None if box.source is None else bits[box.source], bits[len(inputs) + box.target], *fill)

    return step


def _has_equal_parts(loop: Concat | Split) -> bool:
    return all(each == loop.parts[0] for each in loop.parts)


def prepare_concat(loop: Concat, *parts: Meta) -> Step:
    """Equal parts share launches."""
    return prepare_stack(loop.as_stack(), *parts) if _has_equal_parts(loop) else prepare_copy(loop, *parts)


def prepare_split(loop: Split, whole: Meta) -> Step:
    if not _has_equal_parts(loop):
        return prepare_copy(loop, whole)
    stack, strides = loop.as_stack(), [*whole.strides]
    strides.insert(stack.axis, strides[stack.axis] * stack.source.sizes[stack.axis + 1])
    return prepare_unstack(stack, Meta(stack.source.sizes, whole.dtype, None if whole.is_dense else strides))


LOOPS = {Concat: prepare_concat, Copy: prepare_copy, Reshape: prepare_copy, Split: prepare_split}
