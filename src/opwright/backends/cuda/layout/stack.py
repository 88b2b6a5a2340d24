"""Stacking and unstacking, with one variant for each element width."""

from collections.abc import Iterator
from itertools import groupby

import triton
import triton.language as tl

from opwright.backends import Step
from opwright.backends.cuda.runtime.launch import (
    THREADS,
    VECTOR_BYTES,
    Launch,
    ceil_div,
    compiled_in,
    do_nothing,
    fitted,
    within,
)
from opwright.backends.cuda.runtime.strides import (
    Layout,
    bits_model,
    layout_of,
    offset,
    reach_of,
    slice_layout,
    strides_of,
)
from opwright.backends.cuda.runtime.tensors import Tensor, movable, replayed
from opwright.backends.cuda.runtime.tuning import tile
from opwright.backends.meta import Meta
from opwright.loops import Stack, Unstack

# The parts' addresses are kernel arguments. A table of them would need a copy to the card for every call.
_MOST_PARTS = 32
_LINE_BYTES = 128


@triton.jit
def _move_parts(
    whole: tl.tensor,
    parts: tl.tuple,
    ALIGNED: tl.constexpr,
    whole_layout: tl.tuple,
    part_layout: tl.tuple,
    first: tl.tensor,
    stride: tl.tensor,
    size: tl.tensor,
    STACKS: tl.constexpr,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Copy BLOCK elements of PARTS parts from the whole, or into it. The parts start at its position `first`."""
    program = tl.program_id(0).to(INDEX)
    groups: tl.constexpr = (len(parts) + PARTS - 1) // PARTS
    which = program % groups * PARTS + tl.arange(0, PARTS)
    part = tl.broadcast_to(parts[0], (PARTS,))
    for each in tl.static_range(1, len(parts)):
        part = tl.where(which == each, parts[each], part)
    if ALIGNED:
        part = tl.multiple_of(part, 16)  # Triton forgets that in a choice between pointers.
    rows = part[:, None], (whole + (first + which) * stride)[:, None], (which < len(parts))[:, None]
    start = program // groups * BLOCK
    if start + BLOCK <= size:
        _move_tile(rows, whole_layout, part_layout, start + tl.arange(0, BLOCK), size, STACKS, True)
    else:
        _move_tile(rows, whole_layout, part_layout, start + tl.arange(0, BLOCK), size, STACKS, False)


@triton.jit
def _move_tile(
    rows: tl.tuple,
    whole_layout: tl.tuple,
    part_layout: tl.tuple,
    places: tl.tensor,
    size: tl.tensor,
    STACKS: tl.constexpr,
    WHOLE: tl.constexpr,
) -> None:
    in_part = rows[0] + offset(places, part_layout)[None, :]
    in_whole = rows[1] + offset(places, whole_layout)[None, :]
    inside = rows[2] & within(places, size, WHOLE)[None, :]
    if STACKS:
        tl.store(in_whole, tl.load(in_part, inside), inside)
    else:
        tl.store(in_part, tl.load(in_whole, inside), inside)


def tile_size(bits: Meta, vectors: str = "copy.vectors") -> int:
    return tile(vectors) * THREADS * VECTOR_BYTES // max(2, bits.itemsize)


def _launches(
    whole: Meta, axis: int, layouts: list[Layout], reach: int, *, stacks: bool
) -> Iterator[tuple[slice, Launch]]:
    """A launch for each run of parts that have the same layout."""
    size, stride, end = whole.size // len(layouts), strides_of(whole)[axis], 0
    whole_layout = slice_layout(whole, axis)
    # Parts that share cache lines move together, as a tile that Triton transposes.
    interleaved = stride * whole.itemsize < _LINE_BYTES
    for layout, run in groupby(layouts):
        start, end = end, end + len(list(run))
        for first in range(start, end, _MOST_PARTS):
            count = min(_MOST_PARTS, end - first)
            parts_in_tile = fitted(count, _MOST_PARTS) if interleaved else 1
            block = tile_size(whole) // parts_in_tile
            programs = ceil_div(count, parts_in_tile) * ceil_div(size, block)
            arguments = whole_layout, layout, first, compiled_in(stride), size
            constants = {"STACKS": stacks, "PARTS": parts_in_tile, "BLOCK": block}
            yield slice(first, first + count), Launch(_move_parts, programs, *arguments, reach=reach, **constants)


@replayed
def _are_aligned(parts: tuple[Tensor, ...]) -> bool:
    return not any(part.data_ptr() % VECTOR_BYTES for part in parts)


def _move(launches: list[tuple[slice, Launch]], whole: Tensor, parts: tuple[Tensor, ...]) -> None:
    whole = movable(whole)
    for chosen, launch in launches:
        group = tuple(map(movable, parts[chosen]))
        launch(whole, group, _are_aligned(group))


def prepare_unstack(loop: Unstack, source: Meta) -> Step:
    if not loop.source.size:
        return do_nothing
    axis, bits = loop.axis % source.ndim, bits_model(source)
    launches = list(_launches(bits, axis, [(1,)] * int(source.shape[axis]), reach_of(bits), stacks=False))
    return lambda source, *outputs: _move(launches, source, outputs)


def prepare_stack(loop: Stack, *sources: Meta) -> Step:
    if not loop.result.size:
        return do_nothing
    result, parts = bits_model(Meta(loop.result.sizes, sources[0].dtype)), list(map(bits_model, sources))
    axis, layouts = loop.axis % len(loop.result.sizes), list(map(layout_of, parts))
    launches = list(_launches(result, axis, layouts, reach_of(result, *parts), stacks=True))
    return lambda *tensors: _move(launches, tensors[-1], tensors[:-1])


LOOPS = {Stack: prepare_stack, Unstack: prepare_unstack}
